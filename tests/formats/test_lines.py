"""The vectorized line index agrees with Python's string methods."""

from hypothesis import given
from hypothesis import strategies as st

from clicktide.formats.lines import LineIndex


@given(st.text('a,"\né', max_size=400))
def test_line_index_equals_splitlines(text):
    lines = LineIndex(text.encode(), ",")
    expected_lines = text.splitlines()
    assert [lines.get_text(index) for index in range(len(lines))] == expected_lines
    assert lines.separator_counts.tolist() == [line.count(",") for line in expected_lines]
    assert lines.has_quotes == ('"' in text)
