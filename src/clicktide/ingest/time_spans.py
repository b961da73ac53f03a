"""Summarize timestamps by hour of event time, to locate late rows and the rows that replace a file."""

from typing import NamedTuple

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.time_format import HOUR

HOUR_MS = 1000 * HOUR


class TimeSpan(NamedTuple):
    """A number of rows, with their earliest and their latest timestamp."""

    row_count: int
    first_ms: int
    last_ms: int


def compute_hourly_spans(sorted_times: Array) -> list[TimeSpan]:
    """Return a span for each hour that has any of `sorted_times`, which are in milliseconds.

    >>> compute_hourly_spans(np.array([5, 9, HOUR_MS]))
    [TimeSpan(row_count=2, first_ms=5, last_ms=9), TimeSpan(row_count=1, first_ms=3600000, last_ms=3600000)]
    """
    hours = split_by_period(sorted_times, HOUR_MS)
    return [TimeSpan(len(times), int(times[0]), int(times[-1])) for times in hours]


def split_by_period(sorted_times: Array, period_ms: int) -> list[Array]:
    """Split `sorted_times` at each multiple of `period_ms`. No part is empty."""
    if not len(sorted_times):
        return []
    return np.split(sorted_times, np.flatnonzero(np.diff(sorted_times // period_ms)) + 1)
