"""The kernel functions that hash the output of `RequestEncoder`, one row at a time.

They write to two scratch arrays. `values` has one row for each source of the `FeatureLayout`, and one column. `lists`
has `LIST_STRIDE` words for each list column: the number of items, and then their hashes.

A column code tells them where a column's value goes:

- A categorical column has its source index.
- A numeric column has its coarse source index in the low 32 bits, and its fine source index in the high 32 bits.
- A list column has -1 minus its index among the list columns.
"""

from collections.abc import Sequence
from typing import Any

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import load_byte
from clicktide.core.jit import inlined
from clicktide.features.hashing import MAX_LIST_ITEMS, MISSING_HASH, hash_list_items, hash_text
from clicktide.features.layout import COARSE_BITS, FINE_BITS, FeatureLayout, compute_bucket

LIST_STRIDE = MAX_LIST_ITEMS + 1
_FINE_SOURCE_SHIFT = 32
_COARSE_SOURCE_MASK = 0xFFFFFFFF


def build_column_codes(layout: FeatureLayout, list_names: Sequence[str]) -> dict[str, int]:
    """Return the column code of each scalar column of `layout` and of each list column in `list_names`.

    >>> from clicktide.config.features import FeatureConfig
    >>> layout = FeatureLayout(FeatureConfig(categorical=["ad"], numeric=["age"], lists=["tags"]))
    >>> {name: hex(code) for name, code in build_column_codes(layout, ["tags"]).items()}
    {'ad': '0x0', 'age': '0x200000001', 'tags': '-0x1'}
    """
    scalar_codes = {
        name: index | (layout.fine_source_indices.get(name, 0) << _FINE_SOURCE_SHIFT)
        for index, name in enumerate(layout.scalar_columns)
    }
    list_codes = {name: -1 - index for index, name in enumerate(list_names)}
    return scalar_codes | list_codes


@inlined
def reset_hashes(values: Array, lists: Array) -> None:
    """Set every source in `values` and every list in `lists` to the missing value."""
    for source in range(len(values)):
        values[source, 0] = MISSING_HASH
    for list_start in range(0, len(lists), LIST_STRIDE):
        lists[list_start] = 1
        lists[list_start + 1] = MISSING_HASH


@inlined
def hash_request_values(
    text_address: Any, text_offset: int, numbers: Array, number_index: int, codes: Array, values: Array, lists: Array
) -> Any:
    """Hash the next value of an encoded request for each column code in `codes`, into `values` and `lists`.

    Args:
        text_address: The address of the request's text, whose first byte is its separator.
        text_offset: The offset of the next text value.
        numbers: The request's numeric values.
        number_index: The index of the next numeric value.
        codes: The column codes of the context or of a row.
        values: Receives the hashes and buckets. The sources of other columns are not changed.
        lists: Receives the list items. Other lists are not changed.

    Returns:
        `text_offset` and `number_index` after the values that were consumed.
    """
    separator = load_byte(text_address)
    for code in codes:
        fine_source = code >> _FINE_SOURCE_SHIFT
        if fine_source > 0:
            values[code & _COARSE_SOURCE_MASK, 0] = compute_bucket(numbers[number_index], COARSE_BITS)
            values[fine_source, 0] = compute_bucket(numbers[number_index], FINE_BITS)
            number_index += 1
            continue
        end_offset = text_offset
        while load_byte(text_address + end_offset) != separator:
            end_offset += 1
        address = text_address + text_offset
        size = end_offset - text_offset
        if code >= 0:
            values[code, 0] = hash_text(address, size)
        else:
            list_start = (-1 - code) * LIST_STRIDE
            lists[list_start] = hash_list_items(address, size, lists[list_start + 1 :])
        text_offset = end_offset + 1
    return text_offset, number_index
