"""Detect outlier timestamps, so that clock skew cannot advance the watermark.

A real pause in a log also looks like a jump in time, and the rows after it must not be rejected. Timestamps are
therefore split into clusters at each jump of more than `MAX_TIME_JUMP_MS`, and each cluster is validated as a unit.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from clicktide.core.arrays import Array

DAY_MS = 86_400_000
MAX_TIME_JUMP_MS = 7 * DAY_MS  # a longer jump between timestamps must be confirmed
CONFIRMATION_ROWS = 10_000  # this many rows after a jump confirm it
_MAX_CLUSTER_DISTANCE_MS = 300 * DAY_MS
_MIN_PLAUSIBLE_TIME_MS = 1_000_000_000_000  # in 2001; a clock that was reset reports 1970, 1980 or 2000


class TimeRange(NamedTuple):
    """An inclusive range of event time. Checkpoints store it as an array, so the field order is fixed."""

    first_ms: int
    last_ms: int


EMPTY_TIME_RANGE = TimeRange(0, 0)


@dataclass
class DayStats:
    """What the scanned partitions of all logs contain for one day.

    Attributes:
        row_count: The number of rows with a timestamp on this day.
        log_names: The logs that have such rows.
        has_file_end: Whether the last row of some partition is on this day.
    """

    row_count: int = 0
    log_names: set[str] = field(default_factory=set)
    has_file_end: bool = False


@dataclass
class _DayCluster:
    """Days with no jump between them, and the sum of their `DayStats`."""

    first_day: int
    last_day: int
    row_count: int
    is_in_several_logs: bool
    has_file_end: bool


def compute_valid_time_range(days: dict[int, DayStats], anchor_ms: int) -> TimeRange:
    """Return the time range from the first valid cluster of `days` to the last, or `EMPTY_TIME_RANGE` if there is none.

    The main cluster is always valid. It is the one that contains `anchor_ms`, or else the largest, with a preference
    for those that several logs have. Another cluster is valid if several logs have it, unless it is far ahead or
    implausibly old and no file ends in it. A cluster of one log is valid if a file ends in it and it has at least
    `CONFIRMATION_ROWS` rows.

    Args:
        days: The statistics of each day, by the number of days since the epoch.
        anchor_ms: The event time that the job has reached, or 0 for a new job.

    >>> days = {20_000: DayStats(500, {"impressions", "clicks"}), 25_000: DayStats(3, {"clicks"})}
    >>> [time_ms // DAY_MS for time_ms in compute_valid_time_range(days, anchor_ms=0)]
    [20000, 20000]
    """
    anchor_day = anchor_ms // DAY_MS
    if anchor_ms:
        days = {anchor_day: DayStats()} | days
    if not days:
        return EMPTY_TIME_RANGE

    def get_priority(cluster: _DayCluster) -> tuple[bool, bool, int]:
        has_anchor = bool(anchor_ms) and cluster.first_day <= anchor_day <= cluster.last_day
        return has_anchor, cluster.is_in_several_logs, cluster.row_count

    clusters = _cluster_days(days)
    main_cluster = max(clusters, key=get_priority)
    valid = [cluster for cluster in clusters if cluster is main_cluster or _is_confirmed(cluster, main_cluster)]
    return TimeRange(valid[0].first_day * DAY_MS, (valid[-1].last_day + 1) * DAY_MS - 1)


def compute_contiguous_range(times: Array, anchor_ms: int) -> TimeRange:
    """Return the range of the cluster of `times`, in milliseconds, that contains the valid time `anchor_ms`.

    >>> compute_contiguous_range(np.array([1000, 3000, 30 * DAY_MS]), anchor_ms=2000)
    TimeRange(first_ms=1000, last_ms=3000)
    """
    first_ms = min(int(times.min()), anchor_ms)
    last_ms = max(int(times.max()), anchor_ms)
    if last_ms - first_ms <= MAX_TIME_JUMP_MS:
        return TimeRange(first_ms, last_ms)
    clusters = _split_at_jumps(np.sort(np.append(times, anchor_ms)), MAX_TIME_JUMP_MS)
    anchor_cluster = next(cluster for cluster in clusters if cluster[0] <= anchor_ms <= cluster[-1])
    return TimeRange(int(anchor_cluster[0]), int(anchor_cluster[-1]))


def _split_at_jumps(sorted_values: Array, max_jump: int) -> list[Array]:
    return np.split(sorted_values, np.flatnonzero(np.diff(sorted_values) > max_jump) + 1)


def _cluster_days(days: dict[int, DayStats]) -> list[_DayCluster]:
    clusters = []
    for day_numbers in _split_at_jumps(np.array(sorted(days)), MAX_TIME_JUMP_MS // DAY_MS):
        day_stats = [days[day] for day in day_numbers]
        log_names = {*stats.log_names for stats in day_stats}
        clusters.append(
            _DayCluster(
                first_day=int(day_numbers[0]),
                last_day=int(day_numbers[-1]),
                row_count=sum(stats.row_count for stats in day_stats),
                is_in_several_logs=len(log_names) > 1,
                has_file_end=any(stats.has_file_end for stats in day_stats),
            )
        )
    return clusters


def _is_confirmed(cluster: _DayCluster, main_cluster: _DayCluster) -> bool:
    distance_days = max(cluster.first_day - main_cluster.last_day, main_cluster.first_day - cluster.last_day)
    is_near = distance_days * DAY_MS < _MAX_CLUSTER_DISTANCE_MS
    is_earlier = _MIN_PLAUSIBLE_TIME_MS < cluster.first_day * DAY_MS < main_cluster.first_day * DAY_MS
    if cluster.is_in_several_logs:
        return is_near or is_earlier or cluster.has_file_end
    return cluster.has_file_end and cluster.row_count >= CONFIRMATION_ROWS
