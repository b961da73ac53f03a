"""The table that stages pass to each other: named NumPy columns, in order of event time."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from clicktide.core.arrays import Array, RaggedArray
from clicktide.core.intrinsics import prefetch_row
from clicktide.core.jit import kernel

END_OF_TIME = 4_200_000_000  # a Unix second that is later than that of any row, and fits in a uint32
_PREFETCH_DISTANCE_ROWS = 24


class EventKind(IntEnum):
    """The values of the `kind` column of a click log's rows."""

    ROW = 0  # an ordinary event
    HEARTBEAT = 1
    SKIP = 2  # `clicktide skip` ended the idle interval that precedes this row
    LOST = 3  # some of this second's clicks were deleted before they were read


# The columns that a batch without rows returns, so that kernels are always called with the same types.
_EMPTY_COLUMNS: dict[str, Array] = {
    "second": np.empty(0, np.uint32),  # event time, in Unix seconds
    "milli": np.empty(0, np.uint16),
    "key": np.empty(0, np.uint64),  # the ID's hash
    "fields": np.empty((0, 0), np.uint32),  # one weight index for each single-valued feature
    "kind": np.empty(0, np.uint8),
    "objectives": np.empty(0, np.uint16),
    "amount": np.empty(0, np.float32),
    "clicked": np.empty(0, np.uint8),
    "impression_second": np.empty(0, np.uint32),
    "is_known": np.empty(0, bool),
    "source": np.empty(0, np.uint32),  # the hash of a click's partition, or 0 if it is unknown
    "delay": np.empty(0, np.uint32),
    "exposure": np.empty(0, np.float32),
}
_EMPTY_ITEMS = RaggedArray(np.zeros(1, np.int64), np.empty((0, 2), np.uint32))


class RecordBatch:
    """Columns of equal length. A stage passes the values of columns that it does not use through unchanged.

    No method modifies the batch, but a result may share its memory.

    Args:
        **columns: NumPy arrays or `RaggedArray`s, with one entry along the first axis for each row.

    >>> rows = RecordBatch(second=np.array([5, 5, 9], np.uint32), clicked=np.array([0, 1, 1], np.uint8))
    >>> before, after = rows.filter(rows["clicked"] == 1).split(9)
    >>> before["second"].tolist(), after["second"].tolist()
    ([5], [9])
    """

    def __init__(self, **columns: Any) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, name: str) -> Array:
        """Return the column `name`, or raise `KeyError`. A batch without rows has all the standard columns."""
        if name in self.columns or len(self):
            return self.columns[name]
        return _EMPTY_COLUMNS[name]

    @property
    def items(self) -> RaggedArray:
        """The features of list columns, as pairs of a weight index and the list's length. Empty if there are none."""
        return self.columns.get("items", _EMPTY_ITEMS)

    def assign(self, **columns: Any) -> RecordBatch:
        """Return the batch with `columns` added. They replace existing columns of the same name."""
        return RecordBatch(**(self.columns | columns))

    def drop(self, *names: str) -> RecordBatch:
        """Return the batch without the columns `names`, which need not exist."""
        return RecordBatch(**{name: column for name, column in self.columns.items() if name not in names})

    def select(self, names: Sequence[str]) -> RecordBatch:
        """Return those of the columns `names` that exist, in the order that the batch has them."""
        return self.drop(*self.columns.keys() - names)

    def take(self, row_indices: Array) -> RecordBatch:
        """Return a copy of the rows at `row_indices`, which must be in `range(len(self))` and are not checked."""
        return RecordBatch(**{name: _take_rows(column, row_indices) for name, column in self.columns.items()})

    def filter(self, mask: Array) -> RecordBatch:
        """Return the rows for which the boolean array `mask` is true."""
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def slice(self, start: int, end: int) -> RecordBatch:
        """Return a view of the rows from `start` up to `end`. If that range is empty, the result has no columns."""
        if start >= end:
            return RecordBatch()  # an empty view would keep its entire base array in memory
        return RecordBatch(**{name: column[start:end] for name, column in self.columns.items()})

    def count_before(self, second: int) -> int:
        """Return the number of rows before `second`. The batch must be sorted by second."""
        clamped_second = min(max(second, 0), END_OF_TIME)
        return int(self["second"].searchsorted(np.uint32(clamped_second)))

    def split(self, second: int) -> tuple[RecordBatch, RecordBatch]:
        """Return views of the rows before `second`, and of the rest. The batch must be sorted by second."""
        split_index = self.count_before(second)
        return self.slice(0, split_index), self.slice(split_index, len(self))

    @staticmethod
    def concat(batches: Iterable[RecordBatch]) -> RecordBatch:
        """Return the rows of all `batches`, in order, with the columns of the first batch that has rows."""
        nonempty = [batch for batch in batches if len(batch)]
        if not nonempty:
            return RecordBatch()
        if len(nonempty) == 1:
            return nonempty[0]
        columns = {name: _concat_columns([batch.columns[name] for batch in nonempty]) for name in nonempty[0].columns}
        return RecordBatch(**columns)


def _take_rows(column: Any, row_indices: Array) -> Any:
    if isinstance(column, RaggedArray):
        return column.take(row_indices)
    if column.ndim == 1 or column.dtype != np.uint32:
        return column.take(row_indices, axis=0, mode="clip")
    output = np.empty((len(row_indices), column.shape[1]), np.uint32)
    _gather_rows(column, row_indices, output)
    return output


@kernel
def _gather_rows(table: Array, row_indices: Array, output: Array) -> None:
    """Copy `table[row_indices]` to `output`. Prefetching makes this several times faster than `np.take`."""
    for index in range(len(row_indices)):
        upcoming_row = row_indices[min(index + _PREFETCH_DISTANCE_ROWS, len(row_indices) - 1)]
        prefetch_row(table, upcoming_row)
        prefetch_row(table, upcoming_row + 1)  # the row may end in another cache line
        source = table[row_indices[index]]
        destination = output[index]
        for column in range(len(source)):
            destination[column] = source[column]


def _concat_columns(columns: Sequence[Any]) -> Any:
    if isinstance(columns[0], RaggedArray):
        lengths = np.concatenate([column.lengths for column in columns])
        values = np.concatenate([column.values for column in columns])
        return RaggedArray.from_lengths(lengths, values)
    return np.concatenate(columns)
