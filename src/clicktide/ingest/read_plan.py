"""The queue of planned offset ranges in event-time order, whose blocks are decoded ahead on other threads."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from clicktide.core.record_batch import END_OF_TIME
from clicktide.core.threads import run_ordered
from clicktide.ingest.offsets import OffsetRange
from clicktide.ingest.row_validation import DecodedBlock
from clicktide.sources.base import Block, FileRotatedError, Partition

_PREFETCH_BLOCKS = 2


class PlannedRange(NamedTuple):
    """An `offset_range` to read. `earliest_ms` is the earliest time in it and in the later ranges of its partition."""

    earliest_ms: int
    partition_id: str
    offset_range: OffsetRange


class ReadPlan:
    """Orders the ranges of several partitions by event time, and keeps those of each partition in offset order.

    Args:
        partitions: The current partitions by ID. The caller keeps this mapping up to date.
        decode_block: Decodes one block. It is called on other threads.

    >>> from clicktide.ingest.timestamp_validation import EMPTY_TIME_RANGE
    >>> plan = ReadPlan(partitions={}, decode_block=print)
    >>> plan.add_ranges("new.0", [OffsetRange(0, 80, 0, 4, 5000, 6000, EMPTY_TIME_RANGE)])
    >>> plan.add_ranges("old.0", [OffsetRange(0, 80, 0, 4, 1000, 2000, EMPTY_TIME_RANGE)])
    >>> plan.pop_range().partition_id, plan.earliest_ms
    ('old.0', 5000)
    """

    def __init__(self, partitions: Mapping[str, Partition], decode_block: Callable[[Block], DecodedBlock]) -> None:
        self._partitions = partitions
        self._decode_block = decode_block
        self._queue: deque[PlannedRange] = deque()
        self._prefetched_blocks: Iterator[DecodedBlock] | None = None

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def earliest_ms(self) -> int | None:
        """The earliest timestamp in any queued range, or None if the queue is empty."""
        return self._queue[0].earliest_ms if self._queue else None

    @property
    def partition_ids(self) -> set[str]:
        """The partitions that have queued ranges."""
        return {planned.partition_id for planned in self._queue}

    def add_ranges(self, partition_id: str, offset_ranges: Sequence[OffsetRange]) -> None:
        """Queue the `offset_ranges` of the partition `partition_id`, which must be in offset order."""
        first_times_ms = [
            offset_range.first_ms if offset_range.last_ms else 1000 * END_OF_TIME for offset_range in offset_ranges
        ]
        suffix_minima_ms = list(accumulate(reversed(first_times_ms), min))[::-1]
        new_ranges = [
            PlannedRange(earliest_ms, partition_id, offset_range)
            for earliest_ms, offset_range in zip(suffix_minima_ms, offset_ranges, strict=True)
        ]
        self._queue = deque(sorted([*self._queue, *new_ranges], key=lambda planned: planned.earliest_ms))
        self.discard_prefetched()

    def decode_next_range(self) -> tuple[PlannedRange, DecodedBlock]:
        """Return the first queued range with its decoded block.

        The range stays queued. Call `pop_range` to consume it, or `discard_prefetched` to decode it again later.

        Raises:
            FileRotatedError: A range is no longer at its partition's path. Call `discard_prefetched` before a retry.
            SourceUnavailableError: The storage cannot be reached. Call `discard_prefetched` before a retry.
        """
        if self._prefetched_blocks is None:
            self._prefetched_blocks = run_ordered(self._iter_decode_jobs(list(self._queue)), _PREFETCH_BLOCKS)
        return self._queue[0], next(self._prefetched_blocks)

    def pop_range(self) -> PlannedRange:
        """Remove and return the first queued range."""
        return self._queue.popleft()

    def discard_prefetched(self) -> None:
        """Discard the blocks that were decoded ahead, so that decoding restarts at the first queued range."""
        self._prefetched_blocks = None

    def _iter_decode_jobs(self, planned_ranges: list[PlannedRange]) -> Iterator[Callable[[], DecodedBlock]]:
        last_ranges = {planned.partition_id: planned for planned in planned_ranges}
        for planned in planned_ranges:
            partition = self._partitions.get(planned.partition_id)
            if not partition:
                raise FileRotatedError
            block = partition.fetch(planned.offset_range.start, planned.offset_range.end)
            if not block:
                raise FileRotatedError
            if last_ranges[planned.partition_id] is planned:
                partition.close()
            yield partial(self._decode_block, block)
