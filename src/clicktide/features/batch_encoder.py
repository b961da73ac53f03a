"""Encode the rows of a table as weight indices."""

from typing import Any

import numpy as np

from clicktide.config.features import FeatureConfig
from clicktide.core.arrays import Array, RaggedArray
from clicktide.core.intrinsics import u64
from clicktide.core.jit import kernel
from clicktide.core.record_batch import RecordBatch
from clicktide.features.column_hashing import hash_lists
from clicktide.features.layout import (
    COARSE_BITS,
    FINE_BITS,
    FeatureLayout,
    combine_hashes,
    compute_bucket,
    compute_item_index,
    compute_single_index,
)
from clicktide.features.table_hashing import hash_table_columns
from clicktide.formats.raw_table import RawTable

_TILE_ROWS = 256  # the output of this many rows stays in the CPU cache while all of its terms are written


class BatchEncoder:
    """Maps each row of a table to the weight indices of the terms that `features` defines.

    Attributes:
        columns: The columns that a table must have.

    >>> import polars as pl
    >>> encoder = BatchEncoder(FeatureConfig(categorical=["ad"], numeric=["age"], lists=["tags"]))
    >>> frame = pl.DataFrame({"ad": ["a", "b"], "age": ["31", "old"], "tags": ["x,y", ""]})
    >>> rows, row_errors = encoder(RawTable.from_frame(frame))
    >>> rows["fields"].shape, rows.items.lengths.tolist(), list(row_errors)
    ((2, 3), [2, 1], [1])
    """

    def __init__(self, features: FeatureConfig) -> None:
        self.columns = features.columns
        self._layout = FeatureLayout(features)

    def __call__(self, table: RawTable) -> tuple[RecordBatch, dict[int, str]]:
        """Encode `table`.

        Returns:
            The encoded rows, and an error message for the index of each row that has an invalid number. The column
            `fields` has the weight index of each single-valued term. With list features, `items` has the weight index
            of each list item and the length of its list.

        Raises:
            InputError: A column's values were rounded by a spreadsheet, or its decimal mark is ambiguous.
        """
        layout = self._layout
        values, row_errors = self._compute_source_values(table)
        fields = np.empty((table.row_count, layout.single_term_count), np.uint32)
        _fill_field_indices(values, layout.seeds, layout.sources, layout.shift, fields)
        rows = RecordBatch(fields=fields)
        if layout.list_columns:
            rows = rows.assign(items=self._encode_lists(table, values))
        return rows, row_errors

    def _compute_source_values(self, table: RawTable) -> tuple[Array, dict[int, str]]:
        """Return the hashes and buckets of `table`, as sources × rows, and the errors of its invalid numbers."""
        layout = self._layout
        values = np.empty((layout.source_count, table.row_count), np.uint32)
        categorical_columns = {
            index: name for index, name in enumerate(layout.scalar_columns) if name not in layout.fine_source_indices
        }
        hash_table_columns(table, categorical_columns, values)
        row_errors: dict[int, str] = {}
        for name, fine_index in layout.fine_source_indices.items():
            numbers, number_errors = table.parse_numbers(name)
            _fill_buckets(numbers, values[layout.scalar_columns.index(name)], values[fine_index])
            row_errors |= number_errors
        return values, row_errors

    def _encode_lists(self, table: RawTable, values: Array) -> RaggedArray:
        layout = self._layout
        lists_by_column = {name: hash_lists(table[name]) for name in set(layout.list_columns)}
        item_counts = np.asarray(sum(lists_by_column[name].lengths for name in layout.list_columns))
        items = RaggedArray.from_lengths(item_counts, np.empty((int(item_counts.sum()), 2), np.uint32))
        write_offsets = items.starts[:-1].copy()
        for term, name in enumerate(layout.list_columns, layout.single_term_count):
            _append_item_indices(
                values=values,
                seed=layout.seeds[term],
                sources=layout.sources[term],
                list_starts=lists_by_column[name].starts,
                item_hashes=lists_by_column[name].values,
                shift=layout.shift,
                write_offsets=write_offsets,
                items=items.values,
            )
        return items


@kernel
def _fill_buckets(numbers: Array, coarse_buckets: Array, fine_buckets: Array) -> None:
    for row in range(len(numbers)):
        number = numbers[row]
        coarse_buckets[row] = compute_bucket(number, COARSE_BITS)
        fine_buckets[row] = compute_bucket(number, FINE_BITS)


@kernel
def _fill_field_indices(values: Array, seeds: Array, sources: Array, shift: Any, fields: Array) -> None:
    for tile_start in range(0, len(fields), _TILE_ROWS):
        tile_end = min(tile_start + _TILE_ROWS, len(fields))
        for term in range(fields.shape[1]):
            seed = seeds[term]
            term_sources = sources[term]
            has_one_source = term_sources[1] < 0
            if has_one_source:
                source_values = values[term_sources[0]]
                for row in range(u64(tile_start), u64(tile_end)):  # unsigned indices need no wraparound check
                    fields[row, u64(term)] = compute_single_index(seed, source_values[row], shift)
            else:
                for row in range(tile_start, tile_end):
                    fields[row, term] = combine_hashes(seed, term_sources, values, row) >> shift


@kernel
def _append_item_indices(
    values: Array,
    seed: Any,
    sources: Array,
    list_starts: Array,
    item_hashes: Array,
    shift: Any,
    write_offsets: Array,
    items: Array,
) -> None:
    """Write one term's (weight index, list length) pairs to `items` at each row's offset, and advance the offsets."""
    for row in range(len(write_offsets)):
        state = combine_hashes(seed, sources, values, row)
        list_length = list_starts[row + 1] - list_starts[row]
        for item in range(list_starts[row], list_starts[row + 1]):
            items[write_offsets[row], 0] = compute_item_index(state, item_hashes[item], shift)
            items[write_offsets[row], 1] = list_length
            write_offsets[row] += 1
