"""Buffer the rows that are ahead of the watermark, and release them in canonical order. This sorts unordered files."""

import tempfile
from bisect import bisect_left
from pathlib import Path

import numpy as np

from clicktide.core.arrays import Array, RaggedArray
from clicktide.core.ordering import sort_by_second, sort_canonically
from clicktide.core.record_batch import RecordBatch

SPILL_ROWS = 2_000_000  # with more rows than this in memory, they are spilled to disk
_MAX_MEMORY_RUNS = 256  # a live log arrives a few rows at a time, so its runs must be merged


class ReorderBuffer:
    """An external merge sort by event time, over runs that are each sorted by `second`.

    Args:
        spill_directory: Where to create the anonymous files for runs that do not fit in memory.

    >>> buffer = ReorderBuffer(Path())
    >>> buffer.add_rows(RecordBatch(second=np.array([2, 9], np.uint32)))
    >>> buffer.add_rows(RecordBatch(second=np.array([1, 3], np.uint32)))
    >>> rows, end_second = buffer.pop_rows(0, 5, target_row_count=100)
    >>> rows["second"].tolist(), end_second
    ([1, 2, 3], 5)
    """

    def __init__(self, spill_directory: Path) -> None:
        self._spill_directory = spill_directory
        self._memory_runs: list[RecordBatch] = []
        self._spilled_runs: list[RecordBatch] = []

    def add_rows(self, rows: RecordBatch) -> None:
        """Buffer `rows`, which must be sorted by `second`. Raises `OSError` if a spill cannot be written."""
        if len(rows):
            self._memory_runs.append(rows)
        if sum(map(len, self._memory_runs)) > SPILL_ROWS:
            merged_run = sort_by_second(RecordBatch.concat(self._memory_runs))
            self._memory_runs = []
            mapped_columns = {name: self._spill_column(column) for name, column in merged_run.columns.items()}
            self._spilled_runs.append(RecordBatch(**mapped_columns))
        elif len(self._memory_runs) > _MAX_MEMORY_RUNS:
            self._memory_runs = [sort_by_second(RecordBatch.concat(self._memory_runs))]

    def count_before(self, second: int) -> int:
        """Return the number of buffered rows before `second`."""
        return sum(run.count_before(second) for run in self._memory_runs + self._spilled_runs)

    def pop_rows(self, start_second: int, end_second: int, target_row_count: int) -> tuple[RecordBatch, int]:
        """Remove the rows in [`start_second`, `end_second`), and return them sorted, with the end of their range.

        If there are more than twice `target_row_count`, the range ends early, after the second that reaches that count.
        No buffered row may be before `start_second`.
        """
        if self.count_before(end_second) > 2 * target_row_count:
            seconds = range(start_second, end_second)
            end_second = start_second + bisect_left(seconds, target_row_count, key=self.count_before)
        released_runs = []
        for runs in (self._memory_runs, self._spilled_runs):
            split_runs = [run.split(end_second) for run in runs]
            released_runs += [before for before, _ in split_runs]
            runs[:] = [after for _, after in split_runs if len(after)]
        return sort_canonically(RecordBatch.concat(released_runs)), end_second

    def _spill_column(self, column: Array | RaggedArray) -> Array | RaggedArray:
        if isinstance(column, RaggedArray):
            return RaggedArray(column.starts, np.asarray(self._spill_column(column.values)))
        with tempfile.TemporaryFile(dir=self._spill_directory) as file:
            file.write(column.data)  # a write through the memory map would raise SIGBUS on a full disk
            file.flush()
            return np.asarray(np.memmap(file, column.dtype, "r+", shape=column.shape))
