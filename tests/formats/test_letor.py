"""`read_letor_for_scoring` accepts any slate structure, but no invalid item."""

from unittest.mock import Mock

import pytest

from clicktide.core.errors import InputError
from clicktide.formats import letor
from clicktide.formats.letor import MAX_SLATE_SIZE, read_letor, read_letor_for_scoring


def write_letor(directory, text, query_text=None):
    path = directory / "items.txt"
    path.write_text(text)
    if query_text is not None:
        (directory / "items.txt.query").write_text(query_text)
    return path


@pytest.mark.parametrize(
    ("text", "query_text"),
    [("2 qid:a 1:0.5\n0 qid:a 2:1\n1 qid:b 1:3\n", None), ("2 1:0.5\n0 2:1\n1 1:3\n", "2\n1\n")],
    ids=["qids", "query file"],
)
def test_valid_slates_are_returned(tmp_path, text, query_text):
    path = write_letor(tmp_path, text, query_text)
    slates, has_slates = read_letor_for_scoring(path)
    assert has_slates
    assert slates.slate_starts.tolist() == [0, 2, 3]
    assert [array.tolist() for array in slates] == [array.tolist() for array in read_letor(path)]


@pytest.mark.parametrize(
    ("text", "query_text"),
    [
        pytest.param("1 1:1\n0 1:2\n", None, id="no qid"),
        pytest.param("1 1:1\n0 1:2\n", "3\n", id="wrong query file"),
        pytest.param("1 qid:a 1:1\n0 1:2\n", None, id="one qid missing"),
        pytest.param("1 qid:a 1:1\n0 qid:b 1:2\n" * 2, None, id="interleaved qids"),
        pytest.param("1 qid:a 1:1\n" * (MAX_SLATE_SIZE + 1), None, id="slate too large"),
    ],
)
def test_invalid_slates_become_one_slate(tmp_path, text, query_text):
    path = write_letor(tmp_path, text, query_text)
    with pytest.raises(InputError):
        read_letor(path)
    slates, has_slates = read_letor_for_scoring(path)
    assert not has_slates
    assert slates.slate_starts.tolist() == [0, text.count("\n")]
    assert slates.labels.tolist() == [int(line[0]) for line in text.splitlines()]


@pytest.mark.parametrize(("text", "expected_message"), [("", "no rows"), ("1 1:1\n0 1:nan\n", "line 2: '1:nan'")])
def test_invalid_items_are_rejected(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_letor_for_scoring(write_letor(tmp_path, text))


def test_file_without_slates_is_read_once(tmp_path, monkeypatch):
    read_blocks = Mock(wraps=letor._read_blocks)
    monkeypatch.setattr(letor, "_read_blocks", read_blocks)
    read_letor_for_scoring(write_letor(tmp_path, "1 1:1\n0 1:2\n"))
    read_blocks.assert_called_once()
