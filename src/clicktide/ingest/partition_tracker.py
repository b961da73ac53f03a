"""Track the partitions that are assigned to one reader task, as files appear, grow, rotate and are deleted."""

import zlib

from clicktide.core.errors import InputError
from clicktide.core.time_format import format_time
from clicktide.ingest.block_stats import scan_partition
from clicktide.ingest.clock import Clock
from clicktide.ingest.offsets import LogOffsets, PartitionOffsets
from clicktide.ingest.planning import aggregate_day_stats, append_ranges
from clicktide.ingest.read_plan import ReadPlan
from clicktide.ingest.row_validation import RowValidator
from clicktide.ingest.tail import PartitionTail
from clicktide.ingest.timestamp_validation import DAY_MS, compute_valid_time_range
from clicktide.sources.base import FileRotatedError, Partition, Source


def compute_task_index(partition_id: str, task_count: int) -> int:
    """Return which of `task_count` tasks reads `partition_id`. The partitions of one topic are assigned round-robin.

    >>> sorted(compute_task_index(f"clicks.{number}", task_count=3) for number in range(3))
    [0, 1, 2]
    """
    stem, _, number = partition_id.rpartition(".")
    return (zlib.crc32(stem.encode()) + int(number)) % task_count


class PartitionTracker:
    """The state of a `LogReader` for each partition: its planned ranges and, in a live log, its tail.

    The parameters and the errors are those of `LogReader`, where `replay_start` is the second at which reading starts.
    All dictionaries are keyed by partition ID.

    Attributes:
        plan: The ranges that are unread or that must be replayed.
        partitions: The partitions as the source last listed them.
        uris: The last known URI of each partition.
        tails: The live end of each partition. It is empty without `follow`.
        next_lines: The number of the first line of each partition that has never been read.
    """

    def __init__(
        self,
        log_name: str,
        source: Source,
        validator: RowValidator,
        offsets: LogOffsets,
        *,
        replay_start: int,
        follow: bool,
        task_index: int,
        task_count: int,
        clock: Clock,
    ) -> None:
        self._log_name = log_name
        self._source = source
        self._validator = validator
        self._replay_start = replay_start
        self._follow = follow
        self._task_index = task_index
        self._task_count = task_count
        self._clock = clock
        self._first_arrival_time: float | None = None  # of the new files that are not registered yet
        self._rewritten_ids: set[str] = set()

        assigned_offsets = self._select_assigned(offsets.partitions)
        self.uris = {
            partition_id: partition_offsets.uri for partition_id, partition_offsets in assigned_offsets.items()
        }
        self.partitions = self._select_assigned(source.list_partitions(self.uris))
        self.plan = ReadPlan(self.partitions, validator.decode_block)
        self.tails: dict[str, PartitionTail] = {}
        self.next_lines: dict[str, int] = {}
        for partition_id, partition_offsets in assigned_offsets.items():
            self._register_partition(partition_id, partition_offsets)

    @property
    def is_drained(self) -> bool:
        """Whether every planned range and every tail has been read to its end."""
        return not self.plan and not any(tail.is_behind for tail in self.tails.values())

    @property
    def is_awaiting_siblings(self) -> bool:
        """Whether new files have appeared, and are not read until their siblings have had time to arrive."""
        return self._first_arrival_time is not None

    def abandon_partition(self, partition_id: str) -> None:
        """Stop following `partition_id`, whose offsets are invalid because it was rewritten."""
        self._rewritten_ids.add(partition_id)
        del self.tails[partition_id]

    def select_unplanned_tails(self) -> dict[str, PartitionTail]:
        """Return the tails that can be read now, because their partitions have no planned range left."""
        if not self.tails:
            return {}
        planned_ids = self.plan.partition_ids
        return {partition_id: tail for partition_id, tail in self.tails.items() if partition_id not in planned_ids}

    def discover_partitions(self, watermark: int, sibling_delay_seconds: float) -> set[str]:
        """List the source again to find partitions that are new, longer or moved, and return the IDs of deleted ones.

        Args:
            watermark: The reader's watermark, against which the timestamps of a new partition are validated.
            sibling_delay_seconds: How long after the first new file appears the new files are registered.

        Raises:
            SourceUnavailableError: The storage cannot be reached.
        """
        listed_partitions = self._select_assigned(self._source.list_partitions(self.uris))
        self.partitions.clear()  # in place, because `plan` shares this dictionary
        self.partitions.update(listed_partitions)
        missing_ids = self.uris.keys() - self.partitions.keys()
        for partition_id in missing_ids:
            del self.uris[partition_id]
            self.tails.pop(partition_id, None)
        deferred_ids = self._select_deferred_ids(sibling_delay_seconds)
        for partition_id, partition in self.partitions.items():
            self.uris[partition_id] = partition.uri
            try:
                if tail := self.tails.get(partition_id):
                    tail.partition = partition
                    tail.refresh_size()
                elif self._follow and partition_id not in deferred_ids | self._rewritten_ids:
                    self._register_partition(partition_id, self._plan_new_partition(partition_id, partition, watermark))
            except FileRotatedError:
                continue  # the next discovery finds the file at its new path
        return missing_ids

    def _select_deferred_ids(self, sibling_delay_seconds: float) -> set[str]:
        new_ids = self.partitions.keys() - self.tails.keys() - self._rewritten_ids
        new_file_ids = {partition_id for partition_id in new_ids if not self.partitions[partition_id].is_stream}
        now = self._clock.monotonic()
        first_arrival_time = now if self._first_arrival_time is None else self._first_arrival_time
        is_deferred = new_file_ids and now - first_arrival_time < sibling_delay_seconds
        self._first_arrival_time = first_arrival_time if is_deferred else None
        return new_file_ids if is_deferred else set()

    def _select_assigned[T](self, values_by_partition: dict[str, T]) -> dict[str, T]:
        return {
            partition_id: value
            for partition_id, value in values_by_partition.items()
            if compute_task_index(partition_id, self._task_count) == self._task_index
        }

    def _register_partition(self, partition_id: str, offsets: PartitionOffsets) -> None:
        replay_start_ms = 1000 * self._replay_start
        required_ranges = [offset_range for offset_range in offsets.ranges if offset_range.is_required(replay_start_ms)]
        if partition_id not in self.partitions:
            if required_ranges and offsets.last_ms >= replay_start_ms:
                raise InputError(
                    f"Cannot resume: {offsets.uri} is missing, and its rows from {format_time(self._replay_start)} on "
                    "are needed to rebuild the join window."
                )
            return
        self.next_lines[partition_id] = offsets.next_line
        self.plan.add_ranges(partition_id, required_ranges)
        if self._follow:
            self.tails[partition_id] = PartitionTail(self.partitions[partition_id], offsets, self._clock)

    def _plan_new_partition(self, partition_id: str, partition: Partition, watermark: int) -> PartitionOffsets:
        """Return offsets with the existing rows of `partition` as planned ranges.

        A stream gets no ranges. Nor does a file that ends after an unconfirmed time jump: its tail validates it.
        """
        offsets = PartitionOffsets(partition.uri, *partition.get_start())
        if partition.is_stream:
            return offsets
        block_stats = scan_partition(partition, offsets.end, self._validator, finished=False)
        days = aggregate_day_stats({self._log_name: {partition_id: block_stats}})
        valid_range = compute_valid_time_range(days, 1000 * watermark)
        ends_after_jump = any(stats.has_file_end and day * DAY_MS > valid_range.last_ms for day, stats in days.items())
        if not ends_after_jump:
            append_ranges(offsets, block_stats, valid_range)
        return offsets
