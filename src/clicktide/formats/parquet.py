"""Decode rows of a Parquet file into a `RawTable`."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from clicktide.core.errors import InputError
from clicktide.formats.columns import locate_columns
from clicktide.formats.raw_table import DictionaryColumn, RawTable

PARQUET_MAGIC = b"PAR1"
_DICTIONARY_TYPES = ("BYTE_ARRAY", "INT32", "INT64")
_ESTIMATED_BYTES_PER_VALUE = 8  # in a dictionary page
_MIN_ROWS_PER_VALUE = 8  # with fewer rows per distinct value, hashing each row is faster than building a dictionary


class ParquetDecoder:
    """Read ranges of rows from the Parquet file at `uri`, whose footer is `metadata`. No file handle stays open.

    Attributes:
        column_names: The columns that can be decoded: those of scalars, or of lists of scalars.
        row_group_starts: The index of the first row of each row group, followed by `row_count`.
        row_count: The number of rows in all row groups.

    >>> pl.DataFrame({"Site": ["a", "b", "c"]}).write_parquet("log.parquet")
    >>> decoder = ParquetDecoder("log.parquet", pq.read_metadata("log.parquet"))
    >>> decoder.decode_rows(1, 3, ["site"])["site"].to_list()
    ['b', 'c']
    """

    def __init__(self, uri: str, metadata: pq.FileMetaData) -> None:
        self._uri = uri
        self._metadata = metadata
        self._schema = metadata.schema.to_arrow_schema()
        self._leaf_indices = {metadata.schema.column(index).path: index for index in range(metadata.num_columns)}
        self.column_names = [field.name for field in self._schema if not _is_nested(field)]
        row_group_sizes = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
        self.row_group_starts = np.cumsum([0, *row_group_sizes])
        self.row_count = int(self.row_group_starts[-1])

    def find_row_groups(self, start: int, end: int) -> list[int]:
        """Return the row groups that contain exactly the rows `start:end`, or [] if that range splits a row group."""
        first_group, end_group = self.row_group_starts.searchsorted([start, end])
        is_aligned = self.row_group_starts[first_group] == start and self.row_group_starts[end_group] == end
        return list(range(first_group, end_group)) if is_aligned else []

    def decode_rows(self, start: int, end: int, columns: Sequence[str]) -> RawTable:
        """Return `columns` of the rows `start:end`.

        If the range is complete row groups, a column with few distinct values is returned as a `DictionaryColumn`.

        Raises:
            InputError: A column is missing, duplicated or nested, or the data is corrupt.
        """
        fields = self._locate_fields(columns)
        row_groups = self.find_row_groups(start, end)
        dictionary_fields = {}
        plain_columns = {}
        for name, field in fields.items():
            if _is_nested(field):
                raise InputError(
                    f"{self._uri}: the column {name!r} has the type {field.type}, not scalars or lists of scalars."
                )
            if self._has_low_cardinality(field, row_groups):
                dictionary_fields[name] = field.name
            else:
                plain_columns[name] = pl.nth(self._schema.names.index(field.name))

        table = RawTable(end - start)
        try:
            scan = pl.scan_parquet(self._uri, glob=False, hive_partitioning=False).slice(start, end - start)
            table.columns |= RawTable.from_frame(scan.select(**plain_columns).collect()).columns
            if dictionary_fields:
                table.columns |= self._read_dictionary_columns(dictionary_fields, row_groups)
        except (pl.exceptions.PolarsError, pa.ArrowException, OSError) as error:
            raise InputError(f"{self._uri}: rows {start + 1} to {end} are corrupt: {error}") from None
        return table

    def read_column_bounds(self, start: int, end: int, name: str) -> RawTable:
        """Return the minimum and the maximum of the column `name` in the rows `start:end`, as two rows.

        They come from the statistics in the footer. The table is empty if a row group has none, or if the range splits
        a row group.

        Raises:
            InputError: The column is missing or duplicated.
        """
        field = self._locate_fields([name])[name]
        statistics = [chunk.statistics for chunk in self._get_column_chunks(field, self.find_row_groups(start, end))]
        if statistics and all(entry and entry.has_min_max for entry in statistics):
            bounds = pa.array([min(entry.min for entry in statistics), max(entry.max for entry in statistics)])
        else:
            bounds = pa.array([], field.type)
        return RawTable(len(bounds), {name: pl.Series(bounds)})

    def _locate_fields(self, columns: Sequence[str]) -> dict[str, pa.Field]:
        indices = locate_columns(self._uri, self._schema.names, columns)
        return {name: self._schema.field(index) for name, index in indices.items()}

    def _get_column_chunks(self, field: pa.Field, row_groups: list[int]) -> list[pq.ColumnChunkMetaData]:
        """Return the metadata of `field` in each of `row_groups`, or [] if it is not a column of scalars."""
        leaf_index = self._leaf_indices.get(field.name)
        if leaf_index is None:
            return []
        return [self._metadata.row_group(index).column(leaf_index) for index in row_groups]

    def _has_low_cardinality(self, field: pa.Field, row_groups: list[int]) -> bool:
        chunks = self._get_column_chunks(field, row_groups)
        return bool(chunks) and all(map(_has_small_dictionary, chunks))

    def _read_dictionary_columns(
        self, field_names: dict[str, str], row_groups: list[int]
    ) -> dict[str, DictionaryColumn]:
        """Read the columns in `field_names`, which maps each requested name to its name in the file."""
        stored_names = list(field_names.values())
        file = pq.ParquetFile(self._uri, metadata=self._metadata, read_dictionary=stored_names)
        arrow_table = file.read_row_groups(row_groups, stored_names, use_threads=False)
        return {name: _build_dictionary_column(arrow_table[stored_name]) for name, stored_name in field_names.items()}


def _is_nested(field: pa.Field) -> bool:
    """Return whether `field` is neither a scalar nor a list of scalars."""
    return pa.types.is_nested(getattr(field.type, "value_type", field.type))


def _has_small_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Return whether the writer found few distinct values in `chunk`, as estimated from its dictionary page's size."""
    if not chunk.has_dictionary_page or chunk.physical_type not in _DICTIONARY_TYPES:
        return False
    estimated_value_count = (chunk.data_page_offset - chunk.dictionary_page_offset) / _ESTIMATED_BYTES_PER_VALUE
    return estimated_value_count * _MIN_ROWS_PER_VALUE < chunk.num_values


def _build_dictionary_column(column: pa.ChunkedArray) -> DictionaryColumn:
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode()
    array = column.chunk(0) if column.num_chunks == 1 else column.unify_dictionaries().combine_chunks()
    dictionary = pl.Series(array.dictionary)
    codes = array.indices
    if codes.null_count:  # null becomes the last entry of the dictionary
        codes = codes.cast(pa.int32()).fill_null(len(dictionary))
        dictionary = dictionary.extend_constant(None, 1)
    return DictionaryColumn(codes.to_numpy().astype(np.int32, copy=False), dictionary)
