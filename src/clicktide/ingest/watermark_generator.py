"""Compute the watermark of one log. Every time is an argument: this module reads no clock and does no I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from clicktide.core.record_batch import END_OF_TIME
from clicktide.ingest.progress import ReaderHints


class TailStatus(NamedTuple):
    """The state of a live partition that has no planned range left.

    Attributes:
        event_time_ms: The event time that it has reached.
        is_behind: Whether it may have unread rows.
        is_active: Whether it had rows within the idle timeout, or is known to get more.
    """

    event_time_ms: int
    is_behind: bool
    is_active: bool


class WatermarkGenerator:
    """Advances a log's watermark from the progress of its partitions and from the skips of operators.

    Args:
        start_second: The initial watermark.
        lateness: How many seconds the rows of a live partition may be out of order.
        follow: Whether the log is still being written. If not, the watermark after the last range is `END_OF_TIME`.

    Attributes:
        watermark: Every row before this second has been read. It never decreases.

    >>> generator = WatermarkGenerator(start_second=0, lateness=30, follow=True)
    >>> tails = [TailStatus(100_000, is_behind=False, is_active=True)]
    >>> skips = generator.advance_watermark(None, tails, ReaderHints())
    >>> generator.watermark
    70
    """

    def __init__(self, start_second: int, lateness: int, follow: bool) -> None:
        self.watermark = start_second
        self._lateness_ms = 1000 * lateness
        self._follow = follow
        self._processed_skips: set[int] = set()

    @property
    def latest_skip_ms(self) -> int:
        """The end of the latest skip that has been processed, or 0."""
        return 1000 * max(self._processed_skips, default=0)

    def compute_planned_watermark(self, earliest_unread_ms: int) -> int:
        """Return the watermark that is safe if no unread row has a timestamp before `earliest_unread_ms`."""
        heartbeat_backdate_ms = self._lateness_ms + 1000  # `RowValidator` moves a heartbeat this far back
        return (earliest_unread_ms - heartbeat_backdate_ms) // 1000

    def advance_watermark(
        self, earliest_planned_ms: int | None, tails: Sequence[TailStatus], hints: ReaderHints, log_end_ms: int = 0
    ) -> list[int]:
        """Update `watermark`, and return the end second of each new skip that is after its previous value.

        Args:
            earliest_planned_ms: The earliest timestamp in the planned ranges, or None if all have been read.
            tails: The live partitions that have no planned range left.
            hints: The progress of other tasks and logs, and the skips.
            log_end_ms: The latest time in a live log that is not an outlier, or 0 if unknown. Only a skip can pass it.
        """
        candidate = self._compute_candidate(earliest_planned_ms, tails, hints)
        if log_end_ms:
            candidate = min(candidate, (log_end_ms - self._lateness_ms) // 1000)
        has_unread_rows = earliest_planned_ms is not None or any(tail.is_behind for tail in tails)
        applied_skips = []
        for skip_end in sorted(set(hints.skips) - self._processed_skips):
            if skip_end > candidate and has_unread_rows:
                break  # available rows are read first, so that the skip does not make them late
            self._processed_skips.add(skip_end)
            if skip_end > self.watermark:
                applied_skips.append(skip_end)
                candidate = max(candidate, skip_end)
        self.watermark = max(self.watermark, min(candidate, END_OF_TIME))
        return applied_skips

    def _compute_candidate(
        self, earliest_planned_ms: int | None, tails: Sequence[TailStatus], hints: ReaderHints
    ) -> int:
        limits = [
            (tail.event_time_ms - self._lateness_ms) // 1000 for tail in tails if tail.is_behind or tail.is_active
        ]
        if earliest_planned_ms is not None:
            limits.append(self.compute_planned_watermark(earliest_planned_ms))
        if limits:
            return min(limits)
        if not self._follow:
            return END_OF_TIME
        # Every partition is drained and idle, so the watermark follows the latest one, which another task may read.
        all_tasks_time_ms = min(hints.this_log_ms, hints.other_log_ms)
        latest_ms = max([all_tasks_time_ms, *(tail.event_time_ms for tail in tails)])
        return (latest_ms - self._lateness_ms) // 1000
