"""The result of parsing a block of rows, in any format."""

from collections.abc import Callable
from dataclasses import dataclass, field

from clicktide.core.arrays import Array
from clicktide.core.errors import InputError
from clicktide.formats.raw_table import RawTable

MAX_ROW_BYTES = 1 << 20
ROW_TOO_LONG = "longer than the limit of 1 MB"


@dataclass
class ParsedBlock:
    """The columns of a block, and the line that each row came from. Line indices start at 0 in each block.

    Attributes:
        table: The rows that could be parsed.
        line_indices: The line index of each row of `table`.
        line_count: The number of lines in the block, including those that gave no row.
        get_line_text: Returns the original text of the line at an index.
        line_errors: The reason why a line could not be parsed, by line index.
        resume_time_ms: None unless rows were deleted at the start of the block. It is then the time of the first
            remaining row, or 0 if there is none.
        checksum: The checksum of the last row, from which a later read detects a rewritten file, or 0 if unknown.

    >>> import numpy as np
    >>> block = ParsedBlock(RawTable(2), np.array([0, 2]), 3, str, line_errors={1: "not UTF-8"})
    >>> block.raise_on_error("rows.csv", 10, {1: "the ID is empty"})
    Traceback (most recent call last):
    clicktide.core.errors.InputError: rows.csv, line 11: not UTF-8.
    """

    table: RawTable
    line_indices: Array
    line_count: int
    get_line_text: Callable[[int], str]
    line_errors: dict[int, str] = field(default_factory=dict)
    resume_time_ms: int | None = None
    checksum: int = 0

    def raise_on_error(self, uri: object, first_line: int, row_errors: dict[int, str]) -> None:
        """Raise `InputError` for the earliest line that is in `line_errors` or whose row is in `row_errors`.

        Args:
            uri: The file, for the message.
            first_line: The line number in that file of the block's first line.
            row_errors: The reason why a row is invalid, by its index in `table`.
        """
        errors = self.line_errors | {int(self.line_indices[row]): reason for row, reason in row_errors.items()}
        if errors:
            line_index = min(errors)
            raise InputError(f"{uri}, line {first_line + line_index}: {errors[line_index]}.")
