"""Columns of unvalidated values, as a parser returns them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from clicktide.core.arrays import Array
from clicktide.core.errors import InputError
from clicktide.formats.number_syntax import describe_number_error
from clicktide.formats.numbers import AMBIGUOUS_FORMAT, ROUNDED_FORMAT, parse_numbers


@dataclass
class DictionaryColumn:
    """A dictionary-encoded column, so that each distinct value is hashed once. Row i is `dictionary[codes[i]]`."""

    codes: Array
    dictionary: pl.Series


@dataclass
class RawTable:
    """Named columns of equal length.

    Attributes:
        row_count: The length of the columns.
        columns: The columns by name. `table[name]` returns either kind as a series.
        uri: The file that the rows came from, for error messages.
        number_formats: The result of `detect_number_format`, or the configured decimal mark, by column name.

    >>> table = RawTable.from_frame(pl.DataFrame({"price": ["1.5", "free"]}))
    >>> values, row_errors = table.parse_numbers("price")
    >>> values.tolist(), list(row_errors)
    ([1.5, nan], [1])
    """

    row_count: int
    columns: dict[str, pl.Series | DictionaryColumn] = field(default_factory=dict)
    uri: str = ""
    number_formats: Mapping[str, str | None] = field(default_factory=dict)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> RawTable:
        """Return a table with the columns of `frame`."""
        return cls(frame.height, {column.name: column for column in frame.get_columns()})

    def __getitem__(self, name: str) -> pl.Series:
        column = self.columns[name]
        return column.dictionary.gather(column.codes) if isinstance(column, DictionaryColumn) else column

    def get_value(self, name: str, row: int) -> Any:
        """Return the value at index `row` of the column `name`, without decoding the other rows."""
        column = self.columns[name]
        return column.dictionary[int(column.codes[row])] if isinstance(column, DictionaryColumn) else column[row]

    def parse_numbers(self, name: str) -> tuple[Array, dict[int, str]]:
        """Parse the column `name` as floats.

        Returns:
            The values, with NaN for a missing or invalid one, and the reason for each invalid one by row index.

        Raises:
            InputError: The column's decimal mark is ambiguous.
        """
        number_format = self.number_formats.get(name)
        if number_format == AMBIGUOUS_FORMAT:
            raise InputError(
                f"{self.uri}: the last three digits of {name} could be thousands or decimals. "
                "Set the log's `decimal` to '.' or ','."
            )
        values, is_invalid = parse_numbers(self[name], number_format)
        invalid_rows = np.flatnonzero(is_invalid).tolist()
        return values, {row: describe_number_error(name, self.get_value(name, row)) for row in invalid_rows}

    def require_unrounded(self, name: str) -> None:
        """Raise `InputError` if a spreadsheet has rounded the IDs or categories in the column `name`."""
        if self.number_formats.get(name) == ROUNDED_FORMAT:
            raise InputError(
                f"{self.uri}: a spreadsheet has rounded the codes in {name} to numbers like 1.23457E+15, so they "
                "are no longer distinct. Export the file again, with that column formatted as text."
            )
