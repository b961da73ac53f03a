"""The canonical order against Python's `sorted`."""

import numpy as np
import pytest

from clicktide.core.arrays import RaggedArray
from clicktide.core.ordering import sort_canonically
from clicktide.core.record_batch import RecordBatch

ROW_COUNT = 3000


def convert_to_tuples(rows):
    """Return the second, key, millisecond, field and list item of each row."""
    columns = (rows["second"], rows["key"], rows["milli"], rows["fields"][:, 0], rows.items.values[:, 0])
    return list(zip(*columns, strict=True))


@pytest.mark.parametrize("distinct_key_count", [1, 50, 10_000])
def test_canonical_order_equals_the_reference_for_any_input_order(distinct_key_count):
    random = np.random.default_rng(0)
    items = random.integers(0, 9, (ROW_COUNT, 2), np.uint32)
    rows = RecordBatch(
        second=random.integers(0, 4, ROW_COUNT, np.uint32),
        key=random.choice(random.integers(0, 2**64, distinct_key_count, np.uint64), ROW_COUNT),
        milli=random.integers(0, 3, ROW_COUNT, np.uint16),
        fields=random.integers(0, 3, (ROW_COUNT, 1), np.uint32),
        items=RaggedArray(np.arange(ROW_COUNT + 1), items),
    )
    shuffled_rows = rows.take(random.permutation(ROW_COUNT))

    actual = convert_to_tuples(sort_canonically(rows))
    expected = sorted(convert_to_tuples(rows))
    assert [row[:3] for row in actual] == [row[:3] for row in expected]
    assert sorted(actual) == expected
    assert convert_to_tuples(sort_canonically(shuffled_rows)) == actual
