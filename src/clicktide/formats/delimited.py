"""Parse TSV and CSV. Malformed rows are repaired or rejected here, and Polars parses the rest."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from clicktide.core.arrays import Array
from clicktide.formats.columns import locate_columns
from clicktide.formats.lines import LineIndex
from clicktide.formats.parsed_block import MAX_ROW_BYTES, ParsedBlock
from clicktide.formats.raw_table import RawTable

_MAX_QUOTED_LINES = 20
_ZLIB_MAGIC = b"x^"  # Polars tries to decompress data that starts with this

csv.field_size_limit(max(csv.field_size_limit(), _MAX_QUOTED_LINES * MAX_ROW_BYTES))


@dataclass(frozen=True)
class DelimitedFormat:
    """The layout of a delimited file, and its parser. `detect_delimited_format` infers one from the first lines.

    Attributes:
        uri: The file, for error messages.
        separator: The character between fields.
        column_names: The name of each field.
        header_line_count: The number of title and header lines before the first row.
        epoch_column: The time column if it appears to contain integers, which parse faster as such. Otherwise "".
        max_quoted_lines: The number of lines that a quoted value may span.
        number_formats: See `RawTable.number_formats`.

    >>> csv_format = DelimitedFormat("clicks.csv", ",", ("id", "site"), header_line_count=0)
    >>> block = csv_format.parse(b'1,"a,b"\\n2\\n3,c\\n', ["site"])
    >>> block.table["site"].to_list(), block.line_errors
    (['a,b', 'c'], {1: '1 values where 2 were expected'})
    """

    uri: str
    separator: str
    column_names: tuple[str, ...]
    header_line_count: int
    epoch_column: str = ""
    max_quoted_lines: int = _MAX_QUOTED_LINES
    number_formats: Mapping[str, str | None] = field(default_factory=dict)

    def find_row_boundary(self, data: bytes, end: int) -> int:
        """Return `end`, the offset after a newline in `data`, or the start of its row if it is in a quoted value."""
        unclosed_quote = re.compile(b"(^|" + re.escape(self.separator.encode()) + b')"([^"]|"")*$')
        line_end = end
        for _ in range(_MAX_QUOTED_LINES):
            line_start = data.rfind(b"\n", 0, max(line_end - 1, 0)) + 1
            if _has_odd_quote_count(data, line_start, line_end):
                if unclosed_quote.search(data[line_start : line_end - 1]) and _has_odd_quote_count(data, 0, end):
                    return line_start
                return end
            line_end = line_start
        return end

    def parse(self, data: bytes, columns: Sequence[str]) -> ParsedBlock:
        """Parse `columns` from `data`, which is complete rows without a header.

        Blank lines are skipped, and malformed ones are listed in the result's `line_errors`.

        Raises:
            InputError: One of `columns` is missing from `column_names`, or occurs more than once.
        """
        lines = LineIndex(data, self.separator)
        line_errors = lines.find_unreadable_lines()
        is_irregular = self._find_irregular_lines(lines)
        if not line_errors and not is_irregular.any() and not data.startswith(_ZLIB_MAGIC):
            frame = self._read_frame(lines.data, columns, has_quotes=lines.has_quotes)
            return ParsedBlock(self._build_table(frame), np.arange(len(lines)), len(lines), lines.get_text)

        replacements = dict.fromkeys(line_errors, b"")
        for line in np.flatnonzero(is_irregular).tolist():
            if line not in replacements:
                replacements |= self._repair_row(lines, line, line_errors)
        repaired_data, row_lines = lines.replace_lines(replacements)
        # With a dummy first row, Polars gets neither empty input nor a magic number.
        dummy_row = self.separator.join("0" * len(self.column_names)).encode() + b"\n"
        frame = self._read_frame(dummy_row + repaired_data, columns, has_quotes=True)[1:]
        return ParsedBlock(self._build_table(frame), row_lines, len(lines), lines.get_text, line_errors)

    def _build_table(self, frame: pl.DataFrame) -> RawTable:
        return replace(RawTable.from_frame(frame), uri=self.uri, number_formats=self.number_formats)

    def _read_frame(self, data: bytes, columns: Sequence[str], has_quotes: bool) -> pl.DataFrame:
        # The schema names fields by index, because `column_names` may have empty or repeated names.
        schema: dict[str, type[pl.DataType]] = {f" {index}": pl.String for index in range(len(self.column_names))}
        indices = locate_columns(self.uri, self.column_names, columns)
        field_names = {name: f" {index}" for name, index in indices.items()}
        quote_char = '"' if has_quotes else None
        scan_csv = partial(pl.scan_csv, data, has_header=False, separator=self.separator, quote_char=quote_char)
        if self.epoch_column in field_names:
            epoch_schema = schema | {field_names[self.epoch_column]: pl.Int64}
            with suppress(pl.exceptions.ComputeError):  # a time is not an integer
                return scan_csv(schema=epoch_schema).select(**field_names).collect(engine="in-memory")
        return scan_csv(schema=schema).select(**field_names).collect(engine="in-memory")

    def _find_irregular_lines(self, lines: LineIndex) -> Array:
        """Return a mask of the lines that may not be exactly one well-formed row."""
        if lines.has_quotes:
            return ~self._match_quoted_rows(lines)
        is_irregular = lines.separator_counts != len(self.column_names) - 1
        if len(self.column_names) == 1:  # a blank line then has the right number of separators
            is_irregular |= np.diff(lines.starts) <= len(b"\r\n")
        return is_irregular

    def _match_quoted_rows(self, lines: LineIndex) -> Array:
        """Return a mask of the lines that have the right number of fields, each fully quoted or free of quotes."""
        separator = f"\\x{ord(self.separator):02x}"
        field_pattern = f'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
        row_pattern = f"^{field_pattern}(?:{separator}{field_pattern}){{{len(self.column_names) - 1}}}\r?$"
        text = pl.Series([lines.data.decode(errors="replace")]).str.split("\n").explode()[: len(lines)]
        return (text.str.contains(row_pattern) & (text.str.len_bytes() > 1)).to_numpy()

    def _repair_row(self, lines: LineIndex, line: int, line_errors: dict[int, str]) -> dict[int, bytes]:
        """Return the replacements, by line index, that make the row at `line` well formed or delete it.

        Stray quotes, line breaks in quotes and trailing separators are repaired. A blank row is deleted. So is a row
        with the wrong number of values, which is also added to `line_errors`.
        """
        text = lines.get_text(line)
        if not text.strip(f" \t{self.separator}"):
            return {line: b""}

        values = text.split(self.separator)
        row_line_count = 1
        if '"' in text and (quoted_row := self._parse_quoted_row(lines, line, line_errors)):
            values, row_line_count = quoted_row

        column_count = len(self.column_names)
        min_value_count = max(index for index, name in enumerate(self.column_names) if name.strip()) + 1
        if len(values) < min_value_count or any(value.strip() for value in values[column_count:]):
            line_errors[line] = f"{len(values)} values where {column_count} were expected"
            return {line: b""}

        output = io.StringIO()
        writer = csv.writer(output, delimiter=self.separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerow((values + [""] * column_count)[:column_count])
        return dict.fromkeys(range(line, line + row_line_count), b"") | {line: output.getvalue().encode()}

    def _parse_quoted_row(
        self, lines: LineIndex, line: int, line_errors: dict[int, str]
    ) -> tuple[list[str], int] | None:
        """Return the values and the line count of the row at `line`, or None if its quotes are part of its values."""
        column_count = len(self.column_names)
        max_end_line = min(line + self.max_quoted_lines, len(lines))
        end_line = line + 1
        while end_line < max_end_line and end_line not in line_errors:
            # After a line that has all its fields, a stray quote must not consume a line that is a complete row.
            is_complete_row = lines.separator_counts[end_line] == column_count - 1
            if is_complete_row and lines.separator_counts[line] >= column_count - 1:
                break
            end_line += 1

        texts = (lines.get_text(index) + "\n" for index in range(line, end_line))
        reader = csv.reader(texts, delimiter=self.separator, strict=True)
        try:
            values = next(reader)
        except csv.Error:
            return None
        if len(values) < column_count and reader.line_num > 1:
            return None
        return values, reader.line_num


def _has_odd_quote_count(data: bytes, start: int, end: int) -> bool:
    return data.count(b'"', start, end) % 2 == 1
