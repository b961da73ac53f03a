"""The column types of a record batch: NumPy arrays, and ragged arrays for rows of variable length."""

import numpy as np

type Array = np.ndarray


class RaggedArray:
    """A column with any number of values in each row: row i has `values[starts[i]:starts[i + 1]]`.

    Attributes:
        starts: The offset of each row in `values`, followed by the end offset of the last row.
        values: The values of all rows, concatenated along the first axis.

    >>> column = RaggedArray.from_lengths(np.array([2, 0, 1]), np.array([10, 11, 12]))
    >>> column.starts.tolist()
    [0, 2, 2, 3]
    >>> column.take(np.array([2, 0])).values.tolist()
    [12, 10, 11]
    """

    def __init__(self, starts: Array, values: Array) -> None:
        self.starts = starts
        self.values = values

    @classmethod
    def from_lengths(cls, lengths: Array, values: Array) -> RaggedArray:
        """Return the array whose rows are consecutive runs of `values`, with the given `lengths`."""
        return cls(_compute_starts(lengths), values)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice) -> RaggedArray:
        """Return the contiguous range `rows`, whose step is ignored. The result shares the memory of `values`."""
        start, end, _ = rows.indices(len(self))
        starts = self.starts[start : end + 1]
        return RaggedArray(starts - starts[0], self.values[starts[0] : starts[-1]])

    @property
    def lengths(self) -> Array:
        """The number of values in each row."""
        return np.diff(self.starts)

    def take(self, row_indices: Array) -> RaggedArray:
        """Return a copy of the rows at `row_indices`, in that order."""
        source_starts = self.starts[row_indices]
        lengths = self.starts[row_indices + 1] - source_starts
        result_starts = _compute_starts(lengths)
        value_shifts = np.repeat(source_starts - result_starts[:-1], lengths)
        value_indices = np.arange(len(value_shifts)) + value_shifts
        return RaggedArray(result_starts, self.values.take(value_indices, axis=0))


def _compute_starts(lengths: Array) -> Array:
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))
