"""The read position in a log, with enough detail to replay exactly the same rows. Checkpoints store these structs.

A `last_ms` of 0 means that there is no row with a valid timestamp.
"""

from bisect import bisect_left
from math import gcd, inf

from msgspec import Struct, field

from clicktide.ingest.row_counts import RowCounts
from clicktide.ingest.timestamp_validation import DAY_MS, TimeRange

_MAX_MERGED_LINES = 5_000
_MIN_TRUNCATED_ROWS = 100
_MIN_TRUNCATION_MS = 60_000


class OffsetRange(Struct):
    """Consecutive rows of a partition, and the time limits that they are validated with.

    Attributes:
        start: The offset of the first row.
        end: The offset after the last row.
        first_line: The line number of the first row. It is known once the range has been read.
        line_count: The number of lines.
        first_ms: No accepted row is earlier.
        last_ms: No accepted row is later.
        valid_range_ms: Timestamps outside this range are rejected as outliers.
        late_cutoff_ms: Rows before this time were late. It is 0 if no row was.
        partition_time_ms: If the range was read live, the partition's confirmed event time after it.
        is_unterminated: Whether the last line has no newline.
        is_estimated: Whether the times and `line_count` were planned from a sample of the rows.
        is_replacement: Whether the range replaces a file that was removed, so that its old rows are not late.
        checksum: The checksum of its last row, or 0 if unknown.
        counts: Its contribution to the ledger, or None if it has not been read.
    """

    start: int = field(name="start")
    end: int = field(name="end")
    first_line: int = field(name="line")
    line_count: int = field(name="lines")
    first_ms: int = field(name="first_ms")
    last_ms: int = field(name="last_ms")
    valid_range_ms: TimeRange = field(name="believed_ms")
    late_cutoff_ms: int = field(name="floor_ms", default=0)
    partition_time_ms: int = field(name="clock_ms", default=0)
    is_unterminated: bool = field(name="unterminated", default=False)
    is_estimated: bool = field(name="is_guess", default=False)
    is_replacement: bool = field(name="replaces", default=False)
    checksum: int = field(name="checksum", default=0)
    counts: RowCounts | None = field(name="counts", default=None)

    @property
    def is_read(self) -> bool:
        """Whether the range has been read, and not only planned."""
        return self.counts is not None

    def is_required(self, replay_start_ms: int) -> bool:
        """Return whether a run that rebuilds the join window from `replay_start_ms` must read the range."""
        return not self.is_read or self.last_ms >= replay_start_ms


class PartitionOffsets(Struct):
    """The ranges of one partition that are still unread or that a replay may need.

    Attributes:
        uri: Where the partition was last found.
        end: The offset after the last range.
        next_line: The number of the first line that has not been read.
        first_ms: The earliest time in any range, including dropped ones.
        last_ms: The latest time in any range, including dropped ones.
        ranges: In offset order, so that the unread ones are last.
        counts: The sum of the counts of the ranges that were dropped.
        reread_end: The rows before this offset had been read before the job last went back to replay late data.

    >>> offsets = PartitionOffsets("clicks.tsv", end=0, next_line=1)
    >>> planned = OffsetRange(0, 80, 0, 4, first_ms=1000, last_ms=2000, valid_range_ms=TimeRange(0, DAY_MS))
    >>> offsets.record_range(planned)
    >>> offsets.end, offsets.last_ms
    (80, 2000)
    """

    uri: str = field(name="origin")
    end: int = field(name="end")
    next_line: int = field(name="line")
    first_ms: int = field(name="first_ms", default=0)
    last_ms: int = field(name="last_ms", default=0)
    ranges: list[OffsetRange] = field(name="extents", default_factory=list)
    counts: RowCounts = field(name="counts", default_factory=RowCounts)
    reread_end: int = field(name="reread_end", default=0)

    def record_range(self, offset_range: OffsetRange) -> None:
        """Append `offset_range`, or replace the planned range that has the same start."""
        if offset_range.last_ms:
            self.first_ms = min(self.first_ms or offset_range.first_ms, offset_range.first_ms)
            self.last_ms = max(self.last_ms, offset_range.last_ms)
        if offset_range.is_read:
            self.next_line = offset_range.first_line + offset_range.line_count
        if offset_range.start < self.end:
            index = bisect_left(self.ranges, offset_range.start, key=lambda planned: planned.start)
            self.ranges[index] = offset_range
            return
        self.end = offset_range.end
        if self.ranges and _is_mergeable(self.ranges[-1], offset_range):
            offset_range = _merge_ranges(self.ranges.pop(), offset_range)
        self.ranges.append(offset_range)

    def drop_unread_ranges(self) -> list[OffsetRange]:
        """Remove and return the ranges that are planned but not read, and move `end` back to their start."""
        unread_ranges = [offset_range for offset_range in self.ranges if not offset_range.is_read]
        if unread_ranges:
            self.ranges = self.ranges[: -len(unread_ranges)]
            self.end = unread_ranges[0].start
            self.last_ms = max((offset_range.last_ms for offset_range in self.ranges), default=0)
            if not self.get_total_counts().read:
                self.first_ms = 0
        return unread_ranges

    def drop_ranges_before(self, time_ms: int) -> None:
        """Remove the ranges that a replay from `time_ms` does not need. Their counts are kept.

        The last complete range that was read is retained for its checksum, and so are the ranges after it.
        """
        complete_starts = (other.start for other in self.ranges if other.is_read and not other.is_unterminated)
        last_start = max(complete_starts, default=0)
        retained_ranges = []
        for offset_range in self.ranges:
            if offset_range.counts is None or offset_range.last_ms >= time_ms or offset_range.start >= last_start:
                retained_ranges.append(offset_range)
            else:
                self.counts += offset_range.counts
        self.ranges = retained_ranges

    def get_total_counts(self) -> RowCounts:
        """Return the counts of all rows that were read from the partition."""
        range_counts = (offset_range.counts for offset_range in self.ranges if offset_range.counts is not None)
        return sum(range_counts, self.counts)


class LogOffsets(Struct):
    """The offsets of all partitions of one log.

    Attributes:
        partitions: By partition ID.
        counts: The sum of the counts of the partitions that were removed.
        deleted_until_ms: The greatest `last_ms` of those partitions. It is None until the reads are first planned.
        complete_from_ms: When the job began, retention had deleted earlier rows from some partitions. Otherwise 0.
        top_times_ms: The greatest distinct valid timestamps that were planned or read, in ascending order.

    >>> offsets = LogOffsets({"a.0": PartitionOffsets("clicks.tsv", 80, 5, counts=RowCounts(read=4))})
    >>> offsets.remove_partition("a.0")
    >>> offsets.get_total_counts().read
    4
    """

    partitions: dict[str, PartitionOffsets] = field(name="cursors", default_factory=dict)
    counts: RowCounts = field(name="counts", default_factory=RowCounts)
    deleted_until_ms: int | None = field(name="deleted_until_ms", default=None)
    complete_from_ms: int = field(name="complete_from_ms", default=0)
    top_times_ms: list[int] = field(name="top_times_ms", default_factory=list)

    @property
    def uris(self) -> dict[str, str]:
        """Where each partition was last found, by ID."""
        return {partition_id: offsets.uri for partition_id, offsets in self.partitions.items()}

    @property
    def time_resolution(self) -> int:
        """The seconds, from a minute to a day, to which the timestamps are truncated, or 0 if they are finer."""
        resolution_ms = gcd(DAY_MS, *self.top_times_ms)
        if resolution_ms < _MIN_TRUNCATION_MS or not self.top_times_ms:
            return 0
        ranges = (offset_range for offsets in self.partitions.values() for offset_range in offsets.ranges)
        row_count = self.get_total_counts().read + sum(planned.line_count for planned in ranges if not planned.is_read)
        return resolution_ms // 1000 if row_count >= _MIN_TRUNCATED_ROWS else 0

    def remove_partition(self, partition_id: str) -> None:
        """Remove the offsets of the deleted partition `partition_id`, and keep its counts."""
        offsets = self.partitions.pop(partition_id)
        self.counts += offsets.get_total_counts()
        self.deleted_until_ms = max(self.deleted_until_ms or 0, offsets.last_ms)

    def get_total_counts(self) -> RowCounts:
        """Return the counts of all rows that were read from the log."""
        return sum((offsets.get_total_counts() for offsets in self.partitions.values()), self.counts)


def compute_stable_time_ms(partitions: list[PartitionOffsets], lateness_ms: int, bulk_end_ms: int) -> int:
    """Return the earliest last timestamp among the `partitions` that may still grow.

    A partition is assumed to be finished if another one continues it, that is, starts no more than `lateness_ms` before
    it ends. So is one that ends a day or more before the log does. Rows after `bulk_end_ms` are ignored, unless it is
    0.

    >>> hosts = [PartitionOffsets("a", 0, 1, 1000, last_ms=5001), PartitionOffsets("b", 0, 1, 1000, last_ms=9001)]
    >>> compute_stable_time_ms(hosts, lateness_ms=100, bulk_end_ms=9000)
    5000
    """
    limit_ms = bulk_end_ms or inf
    bulk_partitions = [offsets for offsets in partitions if offsets.last_ms and offsets.first_ms <= limit_ms]
    ends_ms = [int(min(offsets.last_ms, limit_ms + 1)) for offsets in bulk_partitions]
    log_end_ms = max(ends_ms, default=0)
    latest_start_ms = max((offsets.first_ms for offsets in bulk_partitions), default=0)
    finished_cutoff_ms = max(latest_start_ms + lateness_ms, log_end_ms - DAY_MS)
    growing_ends_ms = [end_ms for end_ms in ends_ms if end_ms > finished_cutoff_ms]
    return min(growing_ends_ms, default=log_end_ms) - 1


def _is_mergeable(earlier: OffsetRange, later: OffsetRange) -> bool:
    """Return whether two ranges can be stored as one. A live log is read a few rows at a time, so it has many."""
    return (
        _is_independent_of_limits(earlier)
        and _is_independent_of_limits(later)
        and earlier.end == later.start
        and earlier.line_count + later.line_count <= _MAX_MERGED_LINES
    )


def _is_independent_of_limits(offset_range: OffsetRange) -> bool:
    """Return whether the range is read and complete, with no late row or outlier, so that wider limits replay it."""
    return (
        offset_range.counts is not None
        and not offset_range.late_cutoff_ms
        and not offset_range.is_unterminated
        and not offset_range.counts.out_of_range
    )


def _merge_ranges(earlier: OffsetRange, later: OffsetRange) -> OffsetRange:
    nonempty = [offset_range for offset_range in (earlier, later) if offset_range.last_ms] or [later]
    return OffsetRange(
        start=earlier.start,
        end=later.end,
        first_line=earlier.first_line,
        line_count=earlier.line_count + later.line_count,
        first_ms=min(offset_range.first_ms for offset_range in nonempty),
        last_ms=max(offset_range.last_ms for offset_range in nonempty),
        valid_range_ms=TimeRange(
            min(earlier.valid_range_ms.first_ms, later.valid_range_ms.first_ms),
            max(earlier.valid_range_ms.last_ms, later.valid_range_ms.last_ms),
        ),
        partition_time_ms=later.partition_time_ms,
        checksum=later.checksum,
        counts=(earlier.counts or RowCounts()) + (later.counts or RowCounts()),
    )
