"""The join window: the hashed features of the impressions that may still be clicked."""

from collections import OrderedDict

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.jit import kernel
from clicktide.core.record_batch import RecordBatch


class JoinWindow:
    """An OrderedDict of runs of consecutive seconds, each keyed by its last second, with rows in canonical order.

    >>> window = JoinWindow()
    >>> impressions = RecordBatch(second=np.uint32([5, 6]), key=np.uint64([42, 7]), clicked=np.uint8([0, 0]))
    >>> window.add_impressions(impressions)
    >>> _ = window.mark_clicked(RecordBatch(second=np.uint32([6]), key=np.uint64([7])), label=1)
    >>> [run["clicked"].tolist() for run in window.select_range(0, 10)]
    [[0, 1]]
    """

    def __init__(self) -> None:
        self._runs: OrderedDict[int, RecordBatch] = OrderedDict()

    def add_impressions(self, impressions: RecordBatch) -> None:
        """Append `impressions` as one run, without a copy. They must be later than all rows in the window."""
        if len(impressions):
            self._runs[int(impressions["second"][-1])] = impressions

    def mark_clicked(self, clicks: RecordBatch, label: int, return_rows: bool = False) -> RecordBatch:
        """Set the `clicked` column, and any `amount`, of the impressions of `clicks`.

        Args:
            clicks: The `second` and `key` of impressions that are in the window, sorted by second, and any `amount`.
            label: The new value of `clicked`.
            return_rows: Whether to return the updated impressions, in the order of `clicks`, or an empty batch.
        """
        seconds = clicks["second"]
        keys = clicks["key"]
        run_last_seconds = np.fromiter(self._runs, np.uint32, len(self._runs))
        click_ends = seconds.searchsorted(run_last_seconds, side="right").tolist()
        updated_rows = []
        for run, start, end in zip(self._runs.values(), [0, *click_ends], click_ends, strict=False):
            if start == end:
                continue
            row_indices = np.empty(end - start, np.int64)
            _find_rows(run["second"], run["key"], seconds[start:end], keys[start:end], row_indices)
            run["clicked"][row_indices] = label
            if "amount" in run.columns:
                run["amount"][row_indices] = clicks["amount"][start:end]
            if return_rows:
                updated_rows.append(run.take(row_indices))
        return RecordBatch.concat(updated_rows)

    def select_range(self, start_second: int, end_second: int) -> list[RecordBatch]:
        """Return the impressions in [`start_second`, `end_second`), as views of the runs in order."""
        run_slices = []
        for last_second, run in self._runs.items():
            if last_second >= start_second:
                run_slices.append(run.slice(run.count_before(start_second), run.count_before(end_second)))
            if last_second >= end_second:
                break
        return run_slices

    def expire_before(self, second: int) -> None:
        """Evict the runs whose rows are all before `second`."""
        while self._runs and next(iter(self._runs)) < second:
            self._runs.popitem(last=False)


@kernel
def _find_rows(seconds: Array, keys: Array, query_seconds: Array, query_keys: Array, row_indices: Array) -> None:
    """Write the row of each query to `row_indices`, by binary search on (`seconds`, `keys`). Each must be present."""
    for query in range(len(row_indices)):
        low = 0
        high = len(keys) - 1
        while low < high:
            middle = (low + high) // 2
            if (seconds[middle], keys[middle]) < (query_seconds[query], query_keys[query]):
                low = middle + 1
            else:
                high = middle
        row_indices[query] = low
