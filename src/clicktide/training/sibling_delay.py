"""Learn how long the files of one period take to arrive, so that a live job waits for them and need not replay."""

import time
from math import inf

from clicktide.core.time_format import DAY, MINUTE
from clicktide.ingest.clock import Clock
from clicktide.ingest.timestamp_validation import EMPTY_TIME_RANGE, TimeRange

_DELAY_FACTOR = 1.5
_MAX_DELAY_SECONDS = 2 * MINUTE
_EXPIRY_SECONDS = DAY


class SiblingDelay:
    """Observes the new files of one log. Siblings are consecutive new files whose event times overlap.

    Args:
        clock: The wall clock.

    >>> delay = SiblingDelay()
    >>> delay.record_file(TimeRange(1000, 9000), is_late=False)
    >>> delay.seconds
    0
    """

    def __init__(self, clock: Clock = time) -> None:
        self._clock = clock
        self._previous_range = EMPTY_TIME_RANGE
        self._first_sibling_time = -inf
        self._delay_seconds = 0.0
        self._expiry_time = -inf

    @property
    def seconds(self) -> float:
        """How long a reader should wait between the appearance of a file and reading it."""
        return self._delay_seconds if self._clock.monotonic() < self._expiry_time else 0

    def record_file(self, time_range: TimeRange, is_late: bool) -> None:
        """Record that a file with rows in `time_range` is being read. `is_late` is whether any of them was late."""
        now = self._clock.monotonic()
        previous_range = self._previous_range
        self._previous_range = time_range
        overlap_ms = min(time_range.last_ms, previous_range.last_ms) - max(time_range.first_ms, previous_range.first_ms)
        # Files of consecutive periods can overlap slightly.
        is_sibling = 2 * overlap_ms >= time_range.last_ms - time_range.first_ms
        arrival_gap_seconds = now - self._first_sibling_time
        if not is_sibling:
            self._first_sibling_time = now
        elif is_late and arrival_gap_seconds <= _MAX_DELAY_SECONDS:  # no allowed delay would cover a longer gap
            self._delay_seconds = max(self.seconds, min(_DELAY_FACTOR * arrival_gap_seconds, _MAX_DELAY_SECONDS))
            self._expiry_time = now + _EXPIRY_SECONDS
