"""Parse JSON Lines, which has one object per line. Every value is read as the text that a delimited log would have."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import numpy as np
import polars as pl

from clicktide.formats.columns import fold_column_name
from clicktide.formats.lines import LineIndex
from clicktide.formats.parsed_block import ParsedBlock
from clicktide.formats.raw_table import RawTable

MAX_BRACKETS = 500  # per line. It bounds the nesting depth, because Polars parses nested values recursively.
_TOO_MANY_BRACKETS = "nested or long past the limit"
_OBJECT_DECODER = msgspec.json.Decoder(dict)


@dataclass(frozen=True)
class JsonLinesFormat:
    """The keys of a JSON Lines file, and its parser.

    Attributes:
        column_names: The keys of the first rows. Any row may omit some.
        header_line_count: Always 0.

    >>> json_format = JsonLinesFormat.from_lines(['{"ID": 1, "site": "a"}'])
    >>> block = json_format.parse(b'{"ID": 1}\\n[2]\\n{"ID": 3}\\n', ["id"])
    >>> block.table["id"].to_list(), list(block.line_errors)
    (['1', '3'], [1])
    """

    column_names: tuple[str, ...]
    header_line_count: int = 0

    @classmethod
    def from_lines(cls, head_lines: list[str]) -> JsonLinesFormat:
        """Return the format with the keys of `head_lines`. Lines that are not JSON objects are ignored."""
        rows = (_OBJECT_DECODER.decode(line) for line in head_lines if not _find_decode_error(line.encode()))
        return cls(tuple(dict.fromkeys(key for row in rows for key in row)))

    def find_row_boundary(self, data: bytes, end: int) -> int:
        """Return `end`, the offset after a newline in `data`, because every line is a complete row."""
        return end

    def parse(self, data: bytes, columns: Sequence[str]) -> ParsedBlock:
        """Parse the keys `columns` from the complete lines in `data`. A missing key gives null.

        Blank lines are skipped, and invalid ones are listed in the result's `line_errors`.
        """
        lines = LineIndex(data, "{")
        line_errors = lines.find_unreadable_lines()
        bracket_counts = lines.separator_counts
        if b"[" in data:
            bracket_counts = bracket_counts + LineIndex(data, "[").separator_counts
        line_errors |= dict.fromkeys(np.flatnonzero(bracket_counts > MAX_BRACKETS).tolist(), _TOO_MANY_BRACKETS)

        first_bytes = np.frombuffer(lines.data, np.uint8)[lines.starts[:-1]]
        if not line_errors and (first_bytes == ord("{")).all():
            # The error from Polars does not name the invalid line, so the code below decodes each one to find it.
            with suppress(pl.exceptions.ComputeError):
                frame = self._read_frame(lines.data, columns)
                if frame.height == len(lines):
                    return ParsedBlock(RawTable.from_frame(frame), np.arange(len(lines)), len(lines), lines.get_text)

        deletions = dict.fromkeys(line_errors, b"")
        for line in set(range(len(lines))) - set(line_errors):
            line_bytes = lines.get_bytes(line, line + 1)
            if not line_bytes.strip():
                deletions[line] = b""
            elif reason := _find_decode_error(line_bytes):
                deletions[line] = b""
                line_errors[line] = reason
        valid_data, row_lines = lines.replace_lines(deletions)
        frame = self._read_frame(b"{}\n" + valid_data, columns)[1:]  # the dummy row prevents empty input
        return ParsedBlock(RawTable.from_frame(frame), row_lines, len(lines), lines.get_text, line_errors)

    def _read_frame(self, data: bytes, columns: Sequence[str]) -> pl.DataFrame:
        keys_by_folded_name = {fold_column_name(key): key for key in self.column_names}
        columns_by_key = {keys_by_folded_name.get(fold_column_name(name), name): name for name in columns}
        return pl.read_ndjson(data, schema=dict.fromkeys(columns_by_key, pl.String)).rename(columns_by_key)


def _find_decode_error(line: bytes) -> str | None:
    """Return the reason why `line` is not a JSON object, or None if it is one."""
    try:
        _OBJECT_DECODER.decode(line)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        return f"not a JSON object: {error}"
    return None
