"""Decide which late rows are worth a replay, and when it starts. This module does no I/O."""

import time
from collections import defaultdict
from math import inf
from typing import NamedTuple

from clicktide.ingest.clock import Clock
from clicktide.ingest.offsets import LogOffsets
from clicktide.ingest.progress import LateRows
from clicktide.ingest.time_spans import HOUR_MS, TimeSpan
from clicktide.training.sibling_delay import SiblingDelay

_MIN_LATE_RANGE_FRACTION = 0.01
_MIN_STRAGGLER_FRACTION = 0.005  # of a log's rows per hour
_MIN_STRAGGLER_COUNT = 10
_MAX_STRAGGLER_HOURS = 1000  # bounds memory; the oldest hours are dropped
_QUIET_SECONDS = 2
_MAX_COALESCING_SECONDS = 30
_COOLDOWN_FACTOR = 2  # times the duration of the last replay


class ReplayRequest(NamedTuple):
    """Event time that must be learned again.

    Attributes:
        log_name: The log whose rows were late or have changed.
        cause: A clause for messages, which names the file or the partition.
        first_second: The time of the first affected row.
        last_second: The time of the last affected row.
    """

    log_name: str
    cause: str
    first_second: int
    last_second: int


class ReplayScheduler:
    """Collects the requests for a replay. It outlives the restarts of the training loop.

    Args:
        follow: Whether the job is live. A finite run replays at once.
        clock: The wall clock.

    Attributes:
        requests: The pending requests. While there are any, the job must not write a checkpoint.
        sibling_delays: The delay for new files, by log name.

    >>> scheduler = ReplayScheduler(follow=False)
    >>> scheduler.add_request(ReplayRequest("clicks", "clicks.tsv was rewritten", 100, 200))
    >>> scheduler.is_due
    True
    """

    def __init__(self, follow: bool, clock: Clock = time) -> None:
        self.requests: list[ReplayRequest] = []
        self.sibling_delays: dict[str, SiblingDelay] = defaultdict(lambda: SiblingDelay(clock))
        self._follow = follow
        self._clock = clock
        self._stragglers: dict[tuple[int, str], TimeSpan] = {}  # by hour and log name
        self._one_time_requests: set[ReplayRequest] = set()
        self._reported_causes: set[str] = set()
        self._coalescing_deadline = -inf
        self._quiet_deadline = -inf
        self._replay_start_time = -inf
        self._cooldown_deadline = -inf

    @property
    def is_due(self) -> bool:
        """Whether a replay is pending and should start now."""
        start_time = max(min(self._quiet_deadline, self._coalescing_deadline), self._cooldown_deadline)
        return bool(self.requests) and (not self._follow or self._clock.monotonic() >= start_time)

    def add_request(self, request: ReplayRequest) -> None:
        """Make a replay pending for `request`."""
        now = self._clock.monotonic()
        if not self.requests:
            self._coalescing_deadline = now + _MAX_COALESCING_SECONDS
        self._quiet_deadline = now + _QUIET_SECONDS
        if request not in self.requests:
            self.requests.append(request)

    def add_request_once(self, request: ReplayRequest) -> None:
        """Like `add_request`, but ignore `request` if it has been passed before."""
        if request not in self._one_time_requests:
            self._one_time_requests.add(request)
            self.add_request(request)

    def record_late_rows(self, log_name: str, late_rows: LateRows, offsets: LogOffsets, skip_end: int) -> None:
        """Request a replay for `late_rows`, unless they are a few stragglers.

        Args:
            log_name: Their log.
            late_rows: The reader's report.
            offsets: The offsets of that log, including the partition of the rows.
            skip_end: The end of the log's latest skip, or 0. Earlier rows are ignored.
        """
        partition = offsets.partitions[late_rows.partition_id]
        spans = [span for span in late_rows.spans if span.last_ms >= 1000 * skip_end]
        if not late_rows.is_planned:
            spans = self._accumulate_stragglers(log_name, spans, _estimate_rows_per_hour(offsets))
        elif sum(span.row_count for span in spans) < _MIN_LATE_RANGE_FRACTION * late_rows.range_row_count:
            # A replay rereads earlier stragglers as planned ranges. They must not cause another, further back.
            is_new = late_rows.start >= partition.reread_end
            spans = [span for span in spans if is_new and span.last_ms >= 1000 * late_rows.watermark - HOUR_MS]
        for span in spans:
            first_second = max(span.first_ms // 1000, skip_end)
            cause = f"{partition.uri} has late rows"
            self.add_request(ReplayRequest(log_name, cause, first_second, span.last_ms // 1000))

    def postpone_replay(self) -> None:
        """Keep the requests pending, after an attempt to start the replay has failed."""
        self._cooldown_deadline = self._clock.monotonic() + _MAX_COALESCING_SECONDS

    def resolve_requests(self, replay_watermark: int | None) -> list[ReplayRequest]:
        """Clear the requests, and return the earliest one for each cause that cannot be fully replayed.

        Args:
            replay_watermark: The second from which a replay starts now, or None if none can.

        A cause is returned only once.
        """
        recoverable_from = inf if replay_watermark is None else replay_watermark
        failed_requests = []
        for request in sorted(self.requests, key=lambda request: request.first_second):
            if request.first_second < recoverable_from and request.cause not in self._reported_causes:
                self._reported_causes.add(request.cause)
                failed_requests.append(request)
        self.requests = []
        if replay_watermark is not None:
            self._replay_start_time = self._clock.monotonic()
            self._stragglers = {
                key: span for key, span in self._stragglers.items() if span.last_ms < 1000 * replay_watermark
            }
        return failed_requests

    def record_replay_progress(self) -> None:
        """Record that the replay is still advancing, which extends the wait before the next one."""
        now = self._clock.monotonic()
        if self._replay_start_time > -inf:
            self._cooldown_deadline = now + _COOLDOWN_FACTOR * (now - self._replay_start_time)

    def _accumulate_stragglers(self, log_name: str, spans: list[TimeSpan], rows_per_hour: float) -> list[TimeSpan]:
        """Add `spans` to the totals of their hours. Remove and return the totals that now justify a replay."""
        threshold = max(_MIN_STRAGGLER_FRACTION * rows_per_hour, _MIN_STRAGGLER_COUNT)
        full_spans = []
        for span in spans:
            key = (span.first_ms // HOUR_MS, log_name)
            previous = self._stragglers.pop(key, span._replace(row_count=0))
            total = TimeSpan(
                previous.row_count + span.row_count,
                min(previous.first_ms, span.first_ms),
                max(previous.last_ms, span.last_ms),
            )
            if total.row_count >= threshold:
                full_spans.append(total)
            else:
                self._stragglers[key] = total
        for key in sorted(self._stragglers)[:-_MAX_STRAGGLER_HOURS]:
            del self._stragglers[key]
        return full_spans


def _estimate_rows_per_hour(offsets: LogOffsets) -> float:
    partitions = [partition for partition in offsets.partitions.values() if partition.last_ms]
    first_ms = min((partition.first_ms for partition in partitions), default=0)
    last_ms = max((partition.last_ms for partition in partitions), default=0)
    row_count = sum(partition.get_total_counts().read for partition in partitions)
    return row_count * HOUR_MS / max(last_ms - first_ms, HOUR_MS)
