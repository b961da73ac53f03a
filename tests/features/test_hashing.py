"""Compare the column hashes with a plain implementation of docs/formats.md."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clicktide.features.column_hashing import hash_lists, hash_values
from reference_hash import compute_reference_hash

FRAGMENTS = st.sampled_from([" ", "7", "-", ".0", "NULL", "True", "nan", "\\N", "a", "広告", "0123456789"])
TEXTS = st.lists(FRAGMENTS, max_size=5).map("".join)


@given(st.lists(TEXTS, min_size=1))
def test_value_hashes_equal_the_reference(values):
    assert hash_values(pl.Series(values)).tolist() == [compute_reference_hash(value) for value in values]


@given(st.lists(TEXTS, max_size=5))
def test_list_item_hashes_equal_the_reference(items):
    expected = [item_hash for item in items if (item_hash := compute_reference_hash(item))] or [0]
    assert hash_lists(pl.Series([",".join(items)])).values.tolist() == expected
    assert hash_lists(pl.Series([items], dtype=pl.List(pl.String))).values.tolist() == expected


@pytest.mark.parametrize(
    ("column", "text"),
    [([7], "7"), ([7.0], "7"), ([0.5], "0.5"), ([True], "TRUE"), ([None], ""), ([2**64 - 1], "18446744073709551615")],
)
def test_typed_values_hash_as_their_text(column, text):
    assert hash_values(pl.Series(column)).tolist() == [compute_reference_hash(text)]
