"""The bounded queue of impressions whose remaining exposure is not due yet."""

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.ordering import merge_sorted
from clicktide.core.record_batch import END_OF_TIME, RecordBatch
from clicktide.core.sampling import draw_uniform

MAX_QUEUED_CHARGES = 1 << 20
_THINNED_FRACTION = 0.75  # of that limit
_MAX_RUNS = 16
_WEIGHT_QUANTUM = 1 / 64


class ChargeQueue:
    """A priority queue of charges by `second` and `key`, as sorted runs.

    A charge has a `weight`, and a `size`, which is the number of clicks that are predicted for the rows it stands for.

    Args:
        runs: The runs of an earlier queue. The list is updated in place.

    >>> queue = ChargeQueue([])
    >>> queue.add_rows(RecordBatch(second=np.uint32([9]), key=np.uint64([1])))
    >>> queue.add_rows(RecordBatch(second=np.uint32([5]), key=np.uint64([2])))
    >>> queue.pop_rows_before(7)["key"].tolist(), queue.first_second
    ([2], 9)
    """

    def __init__(self, runs: list[RecordBatch]) -> None:
        self._runs = runs

    @property
    def first_second(self) -> int:
        """The earliest second of any row, or `END_OF_TIME` if the queue is empty."""
        return min((int(run["second"][0]) for run in self._runs), default=END_OF_TIME)

    def add_rows(self, rows: RecordBatch) -> None:
        """Add `rows`, which must be in canonical order."""
        if len(rows):
            self._runs.append(rows)
        if len(self._runs) > _MAX_RUNS:
            self._runs.sort(key=len)
            self._runs[: _MAX_RUNS // 2] = [merge_sorted(self._runs[: _MAX_RUNS // 2])]

    def pop_rows_before(self, second: int) -> RecordBatch:
        """Remove the rows before `second`, and return them in canonical order."""
        split_runs = [run.split(second) for run in self._runs]
        self._runs[:] = [after for _, after in split_runs if len(after)]
        return merge_sorted([before for before, _ in split_runs])

    def thin_if_full(self, salt: int) -> None:
        """Sample the charges in proportion to their sizes if they exceed the limit. Each call needs another `salt`."""
        if sum(map(len, self._runs)) <= MAX_QUEUED_CHARGES:
            return
        sizes = np.sort(np.concatenate([run["size"] for run in self._runs])).astype(float)
        # With `sizes[i]` as the minimum size, each smaller charge is kept with the probability size / minimum.
        kept_counts = np.cumsum(sizes) / sizes + np.arange(len(sizes))[::-1]
        target_count = _THINNED_FRACTION * MAX_QUEUED_CHARGES
        smaller_count = max(int(np.count_nonzero(kept_counts > target_count)), 1)
        min_size = sizes[:smaller_count].sum() / (target_count - (len(sizes) - smaller_count))
        self._runs[:] = filter(len, (_sample_charges(run, min_size, salt) for run in self._runs))


def quantize_weights(weights: Array) -> Array:
    """Return `weights` rounded so that their sums are exact, and do not depend on batch boundaries."""
    return (np.round(weights / _WEIGHT_QUANTUM) * _WEIGHT_QUANTUM).astype(np.float32)


def _sample_charges(charges: RecordBatch, min_size: float, salt: int) -> RecordBatch:
    probabilities = np.minimum(charges["size"].astype(float) / min_size, 1)
    weighted = charges.assign(
        weight=quantize_weights(charges["weight"] / probabilities),
        size=(charges["size"] / probabilities).astype(np.float32),
    )
    return weighted.filter(draw_uniform(charges["key"], salt) < probabilities)
