"""The join's counts for each second. They are sent with the examples, so that the ledger rewinds with the model."""

from enum import IntEnum

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.record_batch import RecordBatch


class JoinCounter(IntEnum):
    """The columns of the `counts` matrix.

    Checkpoints store the totals as a vector with these indices, so changing a value needs a migration.
    """

    IMPRESSIONS = 0
    DUPLICATE_IMPRESSIONS = 1
    CLOSED_UNCLICKED = 2  # counted in the second in which their window closes
    CLICKS = 3
    DUPLICATE_CLICKS = 4
    JOINED = 5  # counted in the second of the later of the two rows
    HEARTBEATS = 6
    SKIPS = 7
    LOSSES = 8
    CONFLICTING_IMPRESSIONS = 9  # duplicates whose features differ; a lower bound, which depends on batch boundaries


def count_by_second(event_seconds: dict[JoinCounter, Array]) -> RecordBatch:
    """Return one row of `counts` for each `second` with events. `event_seconds` has each counter's sorted seconds.

    >>> rows = count_by_second({JoinCounter.CLICKS: np.array([7, 7, 9])})
    >>> rows["second"].tolist(), rows["counts"][:, JoinCounter.CLICKS].tolist()
    ([7, 9], [2, 1])
    """
    run_starts = {counter: _find_run_starts(seconds) for counter, seconds in event_seconds.items()}
    run_seconds = {counter: seconds[run_starts[counter]] for counter, seconds in event_seconds.items()}
    all_seconds = np.unique(np.concatenate(list(run_seconds.values())))
    counts = np.zeros((len(all_seconds), len(JoinCounter)), np.int64)
    for counter, seconds in event_seconds.items():
        run_lengths = np.diff(run_starts[counter], append=len(seconds))
        counts[all_seconds.searchsorted(run_seconds[counter]), counter] = run_lengths
    return RecordBatch(second=all_seconds, counts=counts)


def sum_shard_counts(shard_counts: RecordBatch) -> tuple[Array, Array]:
    """Return the distinct seconds of `shard_counts`, which is sorted by second, and the sum of the counts in each.

    >>> seconds, counts = sum_shard_counts(RecordBatch(second=np.array([7, 7]), counts=np.array([[1, 0], [2, 1]])))
    >>> seconds.tolist(), counts.tolist()
    ([7], [[3, 1]])
    """
    seconds = shard_counts["second"]
    if not len(shard_counts):
        return seconds, np.zeros((0, len(JoinCounter)), np.int64)
    run_starts = _find_run_starts(seconds)
    return seconds[run_starts], np.add.reduceat(shard_counts["counts"], run_starts)


def _find_run_starts(seconds: Array) -> Array:
    """Return the index at which each run of equal `seconds` starts."""
    return np.flatnonzero(np.append(len(seconds) > 0, seconds[1:] != seconds[:-1]))
