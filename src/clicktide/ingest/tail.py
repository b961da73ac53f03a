"""Track the live end of a partition: the rows after its planned ranges, and the event time that they have reached."""

import time

import numpy as np

from clicktide.core.arrays import Array
from clicktide.ingest.clock import Clock
from clicktide.ingest.offsets import PartitionOffsets
from clicktide.ingest.timestamp_validation import (
    CONFIRMATION_ROWS,
    DAY_MS,
    EMPTY_TIME_RANGE,
    MAX_TIME_JUMP_MS,
    TimeRange,
    compute_contiguous_range,
)
from clicktide.sources.base import Partition

_IDLE_TIMEOUT_SECONDS = 2  # after this long without rows, a drained partition no longer limits the watermark
_TRANSACTION_TIMEOUT_SECONDS = 30
_UNKNOWN_SIZE = -1


class PartitionTail:
    """The read offset and the event time of a partition that is still being written.

    Args:
        partition: The partition to follow.
        offsets: Its recorded ranges. The tail starts at their end.
        clock: The wall clock.

    Attributes:
        end: The offset of the next row to read.
        checksum: The checksum of the last row that was read, or None if there is none.
        latest_ms: The timestamp of the last row, even if it is after an unconfirmed jump.
        confirmed_time_ms: The highest median so far of the last `CONFIRMATION_ROWS` timestamps. A short run of rows
            from a skewed clock cannot move it.

    >>> from types import SimpleNamespace
    >>> partition = SimpleNamespace(get_size=lambda: 80, close=lambda: None)
    >>> tail = PartitionTail(partition, PartitionOffsets("clicks.tsv", end=0, next_line=1))
    >>> tail.record_block(80, np.array([4000, 5000]))
    >>> tail.mark_drained()
    >>> tail.get_event_time_ms(other_log_ms=9000), tail.get_event_time_ms(other_log_ms=4500)
    (5000, 4500)
    """

    def __init__(self, partition: Partition, offsets: PartitionOffsets, clock: Clock = time) -> None:
        self.partition = partition
        self.end = offsets.end
        self.checksum = offsets.ranges[-1].checksum if offsets.ranges else None
        self.latest_ms = offsets.last_ms
        self.confirmed_time_ms = max((offset_range.partition_time_ms for offset_range in offsets.ranges), default=0)
        self._clock = clock
        self._last_valid_ms = offsets.last_ms
        self._recent_times = np.empty(0, np.int64)
        self._size = partition.get_size()
        self._drained_size = _UNKNOWN_SIZE
        self._last_read_time = -np.inf
        self._last_unblocked_time = clock.monotonic()
        self._retry_on_refresh = False

    @property
    def is_behind(self) -> bool:
        """Whether the partition may have unread rows, as of the last `refresh_size`."""
        return self._size != self._drained_size

    @property
    def is_active(self) -> bool:
        """Whether rows were read within the idle timeout, or an open transaction has more."""
        is_recent = self._clock.monotonic() - self._last_read_time < _IDLE_TIMEOUT_SECONDS
        return is_recent or self.partition.has_open_transaction

    @property
    def is_blocked(self) -> bool:
        """Whether an open transaction has kept the partition from growing for 30 s."""
        return self._clock.monotonic() - self._last_unblocked_time >= _TRANSACTION_TIMEOUT_SECONDS and (
            self.partition.has_open_transaction
        )

    def refresh_size(self) -> None:
        """Poll the size of the partition. Raises `FileRotatedError` if its path now refers to another file."""
        self._size = self.partition.get_size()
        if self.is_behind or not self.partition.has_open_transaction:
            self._last_unblocked_time = self._clock.monotonic()
        if self._retry_on_refresh:
            self._drained_size = _UNKNOWN_SIZE

    def mark_drained(self, retry_on_refresh: bool = False) -> None:
        """Stop reading until the size changes or, with `retry_on_refresh`, until the next `refresh_size`."""
        self._drained_size = self._size
        self._retry_on_refresh = retry_on_refresh
        self.partition.close()

    def get_event_time_ms(self, other_log_ms: int) -> int:
        """Return the event time of the partition. Once it is drained, its last row counts, up to `other_log_ms`."""
        if self.is_behind:
            return self.confirmed_time_ms
        return max(self.confirmed_time_ms, min(self._last_valid_ms, other_log_ms))

    def compute_valid_range(self, times: Array, watermark_ms: int, other_log_ms: int) -> TimeRange | None:
        """Return the range of valid timestamps for the next block, and update `latest_ms`.

        Args:
            times: The block's parsable timestamps in file order.
            watermark_ms: The reader's watermark, or 0 if it has none yet.
            other_log_ms: The latest event time on the other side of the join, which can confirm a jump.

        Returns:
            The range, or None if `times` end after a jump that can be neither confirmed nor rejected yet.
        """
        if not len(times):
            return EMPTY_TIME_RANGE
        anchor_ms = max(self._last_valid_ms, watermark_ms) or _compute_upper_median(times)
        first_ms, last_ms = compute_contiguous_range(times, anchor_ms)
        if watermark_ms:
            first_ms = 0  # old rows are counted as late, and not as outliers
        self.latest_ms = int(times[-1])

        ends_after_jump = self.latest_ms > last_ms
        is_in_future = self.latest_ms >= 1000 * self._clock.time() + DAY_MS
        if not ends_after_jump or is_in_future:
            return TimeRange(first_ms, last_ms)
        is_confirmed_by_rows = (times > last_ms).sum() >= CONFIRMATION_ROWS
        is_confirmed_by_other_log = abs(other_log_ms - self.latest_ms) <= MAX_TIME_JUMP_MS
        if is_confirmed_by_rows or is_confirmed_by_other_log:
            return TimeRange(first_ms, compute_contiguous_range(times, self.latest_ms).last_ms)
        return None

    def record_block(self, end: int, times: Array) -> None:
        """Advance to the offset `end`, after a block whose valid timestamps are `times`, in file order."""
        self.end = end
        self._last_read_time = self._clock.monotonic()
        if not len(times):
            return
        self._last_valid_ms = self.latest_ms = int(times[-1])
        self._recent_times = np.append(self._recent_times, times)[-CONFIRMATION_ROWS:]
        if len(self._recent_times) == CONFIRMATION_ROWS:
            self.confirmed_time_ms = max(self.confirmed_time_ms, _compute_upper_median(self._recent_times))


def _compute_upper_median(times: Array) -> int:
    middle = len(times) // 2
    return int(np.partition(times, middle)[middle])
