"""Find where the bulk of a log's rows ends, so that a few rows from a skewed clock cannot advance a watermark.

The input is the log's *top times*: its greatest distinct timestamps in milliseconds, in ascending order.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from clicktide.core.arrays import Array

TOP_TIME_COUNT = 256
_MAX_OUTLIER_COUNT = 100
_MIN_TIMES_PER_OUTLIER = 10  # in a log that has fewer than `TOP_TIME_COUNT` distinct timestamps
_MIN_GAP_MS = 60_000


def select_top_times(sorted_times: Array) -> list[int]:
    """Return the top times of `sorted_times`.

    >>> select_top_times(np.array([1, 5, 5, 9]))
    [1, 5, 9]
    """
    first_indices = np.flatnonzero(np.diff(sorted_times, prepend=-1))
    return sorted_times[first_indices[-TOP_TIME_COUNT:]].tolist()


def merge_top_times(top_times: Iterable[int], other_times: Iterable[int]) -> list[int]:
    """Return the top times of the union of `top_times` and `other_times`."""
    return sorted({*top_times, *other_times})[-TOP_TIME_COUNT:]


def compute_bulk_end_ms(top_times: Sequence[int], lateness_ms: int, now_ms: float) -> int:
    """Return the latest of `top_times` that is not an outlier, or 0 if there are none.

    Outliers are a few trailing times after a gap that is longer than `lateness_ms`, a minute, and the span of the times
    before it. If one of them is near the wall clock `now_ms`, the gap was a real pause.

    >>> compute_bulk_end_ms([*range(1000, 2000, 10), 86_400_000], lateness_ms=30_000, now_ms=2000)
    1990
    """
    time_count = len(top_times)
    max_outlier_count = _MAX_OUTLIER_COUNT if time_count >= TOP_TIME_COUNT else time_count // _MIN_TIMES_PER_OUTLIER
    tolerance_ms = max(lateness_ms, _MIN_GAP_MS)
    for index in range(time_count - max_outlier_count, time_count):
        bulk_end_ms = top_times[index - 1]
        follows_gap = top_times[index] - bulk_end_ms > max(tolerance_ms, bulk_end_ms - top_times[0])
        if follows_gap and all(abs(time_ms - now_ms) > tolerance_ms for time_ms in top_times[index:]):
            return bulk_end_ms
    return top_times[-1] if top_times else 0


def compute_log_ends_ms(top_times_by_log: dict[str, list[int]], lateness_ms: int, now_ms: float) -> dict[str, int]:
    """Return each log's latest time that is in its own bulk, or that the bulk of another log has nearly reached.

    A single heartbeat after a long pause therefore counts if the impressions have continued. `lateness_ms` and `now_ms`
    are as for `compute_bulk_end_ms`.

    >>> top_times = {"impressions": list(range(500_000, 500_100)), "clicks": [*range(100), 500_200]}
    >>> compute_log_ends_ms(top_times, lateness_ms=30_000, now_ms=0)
    {'impressions': 500099, 'clicks': 500200}
    """
    bulk_ends_ms = [compute_bulk_end_ms(top_times, lateness_ms, now_ms) for top_times in top_times_by_log.values()]
    limit_ms = max(bulk_ends_ms, default=0) + max(lateness_ms, _MIN_GAP_MS)
    return {
        log_name: next((time_ms for time_ms in reversed(top_times) if time_ms <= limit_ms), 0)
        for log_name, top_times in top_times_by_log.items()
    }
