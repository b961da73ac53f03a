"""A Parquet file as a partition. Offsets count rows from 0, and the line numbers in messages count rows from 1."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clicktide.core.errors import InputError
from clicktide.formats.parquet import ParquetDecoder
from clicktide.formats.parsed_block import ParsedBlock
from clicktide.sources.base import (
    FINGERPRINT_LENGTH,
    Block,
    FileRotatedError,
    IncompleteFileError,
    Partition,
    RowLocation,
)

BLOCK_ROWS = 1 << 16  # small row groups are combined until a block has this many rows
_MAX_BLOCK_ROWS = 1 << 20  # a larger row group is read in parts
_SAMPLE_ROWS = 2  # the minimum and the maximum
_FINGERPRINT_COLUMN_COUNT = 2  # a log's required columns start with its ID and its time


class ParquetFile(Partition):
    """A `Partition` for the Parquet file at `path`, from which `required_columns` will be read.

    Attributes:
        column_names: The columns that can be read.
        fingerprint: A hash of the first row, or None if there is no row or no required column.

    Raises:
        IncompleteFileError: The footer is missing or corrupt.
        InputError: The first row cannot be read.

    >>> pq.write_table(pa.table({"id": ["a", "b"]}), "log.parquet")
    >>> block = ParquetFile(Path("log.parquet"), ["id"]).fetch(1)
    >>> block.end, block.parse(["id"]).get_line_text(0)
    (2, '{"id": "b"}')
    """

    def __init__(self, path: Path, required_columns: Sequence[str]) -> None:
        self.uri = str(path)
        self._size = path.stat().st_size
        try:
            metadata = pq.read_metadata(path)
        except (pa.ArrowException, OSError) as error:
            raise IncompleteFileError(f"{path}: the Parquet file is truncated or corrupt: {error}") from None
        self._decoder = ParquetDecoder(self.uri, metadata)
        self.column_names = self._decoder.column_names
        self._key_columns = required_columns[:_FINGERPRINT_COLUMN_COUNT]
        self.fingerprint: str | None = None
        if metadata.num_rows and required_columns:
            first_row = self._parse_rows(0, 1, self._key_columns).get_line_text(0)
            self.fingerprint = hashlib.sha256(first_row.encode()).hexdigest()[:FINGERPRINT_LENGTH]

    def get_start(self) -> tuple[int, int]:
        """Return the offset and the line number of the first row."""
        return 0, 1

    def locate_row(self, line: int) -> RowLocation:
        """Return the location of the row with the number `line`."""
        return RowLocation(file=self.uri, line=line)

    def get_size(self) -> int:
        """Return the file's size in bytes when it was opened. A Parquet file cannot grow."""
        return self._size

    def fetch(self, start: int, end: int | None = None, finished: bool = False) -> Block | None:
        """Return the rows `start:end`, which are read when the block is parsed. See `Partition.fetch`."""
        if not Path(self.uri).exists():
            raise FileRotatedError
        row_count = self._decoder.row_count
        if end is None:
            end = self._find_block_end(start)
        elif end > row_count:
            raise InputError(f"{self.uri} is shorter than when it was last read: it has {row_count} rows, not {end}.")
        return Block(start, end, partial(self._parse_rows, start, end)) if start < end else None

    def sample_block(self, start: int) -> Block | None:
        """Return the block at `start`, with a `parse` that takes one column and returns its minimum and maximum.

        The result is None for the last block, and for one that splits a row group. See `Partition.sample_block`.
        """
        block = self.fetch(start)
        if not block or block.end == self._decoder.row_count or not self._decoder.find_row_groups(start, block.end):
            return None
        parse_bounds = partial(self._parse_bounds, start, block.end)
        return Block(start, block.end, parse_bounds, sample_weight=(block.end - start) / _SAMPLE_ROWS)

    def compute_checksum(self, end: int) -> int | None:
        """Return the checksum of the ID and the time in the row before `end`. See `Partition.compute_checksum`."""
        if end > self._decoder.row_count:
            return None
        block = self.fetch(end - 1, end)
        assert block
        return block.parse(self._key_columns).checksum

    def close(self) -> None:
        """Do nothing, because the file is not kept open."""

    def _find_block_end(self, start: int) -> int:
        boundaries = self._decoder.row_group_starts
        boundary_index = min(int(boundaries.searchsorted(start + BLOCK_ROWS)), len(boundaries) - 1)
        return min(int(boundaries[boundary_index]), start + _MAX_BLOCK_ROWS)

    def _parse_rows(self, start: int, end: int, columns: Sequence[str]) -> ParsedBlock:
        table = self._decoder.decode_rows(start, end, columns)

        def format_row(row: int) -> str:
            return json.dumps({name: table.get_value(name, row) for name in columns}, default=str, ensure_ascii=False)

        row_count = end - start
        block = ParsedBlock(table, np.arange(row_count), line_count=row_count, get_line_text=format_row)
        if set(self._key_columns) <= set(columns):
            last_values = [table.get_value(name, row_count - 1) for name in self._key_columns]
            block.checksum = zlib.crc32(json.dumps(last_values, default=str).encode())
        return block

    def _parse_bounds(self, start: int, end: int, columns: Sequence[str]) -> ParsedBlock:
        (name,) = columns
        table = self._decoder.read_column_bounds(start, end, name)
        return ParsedBlock(table, np.arange(table.row_count), line_count=_SAMPLE_ROWS, get_line_text=str)
