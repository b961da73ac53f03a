"""Timestamp statistics for each block of a partition, from all its rows or, for a large file, from a sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from clicktide.core.threads import run_ordered
from clicktide.formats.timestamps import INVALID_TIME
from clicktide.ingest.bulk_end import select_top_times
from clicktide.ingest.row_validation import RowValidator
from clicktide.ingest.time_spans import TimeSpan, compute_hourly_spans, split_by_period
from clicktide.ingest.timestamp_validation import DAY_MS, MAX_TIME_JUMP_MS, TimeRange
from clicktide.sources.base import Block, IncompleteFileError, Partition


class DayTimeStats(NamedTuple):
    """The number of a block's rows on one day, their earliest and latest timestamp, and their top times."""

    row_count: int
    first_ms: int
    last_ms: int
    top_times_ms: list[int]


@dataclass
class BlockTimeStats:
    """The timestamps of one block, by day, so that outliers can be excluded later without reading it again.

    Attributes:
        start: The offset at which the block starts.
        end: The offset after its last row.
        line_count: The number of its lines.
        is_unterminated: Whether its last line has no newline.
        is_estimated: Whether the counts and times come from a sample of its rows.
        days: The statistics of each day that has rows, by the number of days since the epoch.
        last_row_day: The day of the last row in file order, or None if no row has a parsable timestamp.
        follows_loss: Whether retention deleted the rows before it.
        spans: Its timestamps by hour or, if they are estimated, as one span.
        checksum: The checksum of its last row, or 0 if unknown.
    """

    start: int
    end: int
    line_count: int
    is_unterminated: bool
    is_estimated: bool
    days: dict[int, DayTimeStats]
    last_row_day: int | None
    follows_loss: bool
    spans: list[TimeSpan]
    checksum: int

    @property
    def time_range_ms(self) -> TimeRange:
        """The earliest and the latest timestamp, including outliers. `days` must not be empty."""
        return TimeRange(self.days[min(self.days)].first_ms, self.days[max(self.days)].last_ms)


def scan_partition(partition: Partition, start: int, validator: RowValidator, finished: bool) -> list[BlockTimeStats]:
    """Return exact statistics for each block of `partition` from the offset `start` on.

    Args:
        partition: The partition to scan. It is closed afterward.
        start: The offset of the first row to scan.
        validator: Parses the timestamps.
        finished: Whether the writer has finished, so that a last line without a newline is a complete row.

    Raises:
        IncompleteFileError: `finished` is true, and the file is truncated.

    >>> from clicktide.config.sources import SourceConfig
    >>> from clicktide.ingest.event_encoder import EventEncoder
    >>> from clicktide.sources.log_source import LogSource
    >>> config = SourceConfig(path="orders.tsv")
    >>> validator = RowValidator(config, 30, EventEncoder([]))
    >>> (partition,) = LogSource(config, validator.columns, False).list_partitions({}).values()
    >>> start, _ = partition.get_start()
    >>> [stats.line_count for stats in scan_partition(partition, start, validator, finished=True)]
    [352]
    """
    blocks = _iter_blocks(partition, start, finished)
    return list(run_ordered(partial(compute_block_stats, block, validator) for block in blocks))


def sample_partition(partition: Partition, start: int, validator: RowValidator) -> list[BlockTimeStats]:
    """Like `scan_partition` for a finished file, but estimate each full block from its first and last rows.

    If the samples are not in time order, all rows are scanned. The reader checks every row against the estimates.
    """
    sampled_stats: list[BlockTimeStats] = []
    offset = start
    while block := partition.sample_block(offset):
        sampled_stats.append(compute_block_stats(block, validator))
        if not _is_time_ordered(sampled_stats[-2:], validator.lateness_ms):
            return scan_partition(partition, start, validator, finished=True)
        offset = block.end
    remaining_stats = scan_partition(partition, offset, validator, finished=True)
    if sampled_stats and not _is_time_ordered([sampled_stats[-1], *remaining_stats], validator.lateness_ms):
        return scan_partition(partition, start, validator, finished=True)
    return sampled_stats + remaining_stats


def compute_block_stats(block: Block, validator: RowValidator) -> BlockTimeStats:
    """Parse only the time column of `block` with `validator`, and return its statistics."""
    parsed = block.parse([validator.time_column])
    times = validator.parse_times(parsed)
    times = times[times != INVALID_TIME]
    row_weight = block.sample_weight or 1

    sorted_times = np.sort(times, kind="stable")
    days = {}
    for day_times in split_by_period(sorted_times, DAY_MS):
        first_ms = int(day_times[0])
        row_count = round(len(day_times) * row_weight)
        days[first_ms // DAY_MS] = DayTimeStats(row_count, first_ms, int(day_times[-1]), select_top_times(day_times))
    spans = compute_hourly_spans(sorted_times)
    if block.sample_weight and spans:
        spans = [TimeSpan(round(len(times) * row_weight), spans[0].first_ms, spans[-1].last_ms)]

    return BlockTimeStats(
        start=block.start,
        end=block.end,
        line_count=round(parsed.line_count * row_weight),
        is_unterminated=block.is_unterminated,
        is_estimated=bool(block.sample_weight),
        days=days,
        last_row_day=int(times[-1]) // DAY_MS if len(times) else None,
        follows_loss=parsed.resume_time_ms is not None,
        spans=spans,
        checksum=parsed.checksum,
    )


def _iter_blocks(partition: Partition, start: int, finished: bool) -> Iterator[Block]:
    offset = start
    try:
        while block := partition.fetch(offset, finished=finished):
            yield block
            offset = block.end
    except IncompleteFileError:
        if finished:
            raise
    partition.close()


def _is_time_ordered(block_stats: list[BlockTimeStats], tolerance_ms: int) -> bool:
    """Return whether every block has timestamps, and they neither go back by more than `tolerance_ms` nor jump."""
    if not all(stats.days for stats in block_stats):
        return False
    bounds_ms = [*stats.time_range_ms for stats in block_stats]
    return all(-tolerance_ms <= later - earlier <= MAX_TIME_JUMP_MS for earlier, later in pairwise(bounds_ms))
