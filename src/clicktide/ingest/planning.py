"""Scan the timestamps of all partitions, and plan the offset ranges to read.

Because the earliest time of each range is known, the reader needs no assumption about rotation, hosts or row order. Its
watermark is the earliest time that it has not read yet, so no row of a finished file is late.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from clicktide.core.errors import InputError
from clicktide.ingest.block_stats import BlockTimeStats, DayTimeStats, sample_partition, scan_partition
from clicktide.ingest.bulk_end import merge_top_times
from clicktide.ingest.offsets import LogOffsets, OffsetRange, PartitionOffsets
from clicktide.ingest.replacements import find_replacement_ids, is_rewritten
from clicktide.ingest.row_validation import RowValidator
from clicktide.ingest.timestamp_validation import (
    DAY_MS,
    EMPTY_TIME_RANGE,
    DayStats,
    TimeRange,
    compute_valid_time_range,
)
from clicktide.sources.base import Partition, Source
from clicktide.sources.files import is_abandoned

type StatsByPartition = dict[str, list[BlockTimeStats]]

_MAX_LISTED_LOCATIONS = 3


@dataclass
class FileChanges:
    """What has happened to the files of one log since they were read.

    Attributes:
        replaced: The former offsets of the files that had been learned, and were then rewritten or compacted.
        deleted_uris: The files that were deleted while their rows were still in the join window.
        replacement_ids: The partitions that contain the new versions of learned rows, which are therefore not late.
    """

    replaced: list[PartitionOffsets] = field(default_factory=list)
    deleted_uris: list[str] = field(default_factory=list)
    replacement_ids: set[str] = field(default_factory=set)


def plan_reads(
    logs: dict[str, tuple[Source, RowValidator]],
    offsets: dict[str, LogOffsets],
    resume_watermark: int,
    replay_start: int,
    follow: bool,
    is_exact: bool = False,
) -> dict[str, FileChanges]:
    """Plan all unread rows of each log in its `offsets`, replacing any earlier plan, and return the changes by log.

    Args:
        logs: The source and the validator of each log, by name.
        offsets: The offsets of each log, by name. They are updated in place.
        resume_watermark: The second that the job has reached, or 0 for a new job.
        replay_start: The second from which rows are read again to rebuild the join window.
        follow: Whether the logs are still being written.
        is_exact: Whether to scan every row. Otherwise large finite files are sampled, and live streams are not planned.

    Raises:
        InputError: A log lacks a column or, in a new job, has no valid row. With `follow`, a log may be empty.

    >>> from clicktide.config.sources import SourceConfig
    >>> from clicktide.ingest.event_encoder import EventEncoder
    >>> from clicktide.sources.log_source import LogSource
    >>> config = SourceConfig(path="orders.tsv")
    >>> validator = RowValidator(config, 30, EventEncoder([]))
    >>> logs = {"orders": (LogSource(config, validator.columns, False), validator)}
    >>> offsets = {"orders": LogOffsets()}
    >>> plan_reads(logs, offsets, resume_watermark=0, replay_start=0, follow=False)["orders"].replaced
    []
    >>> [partition.ranges[0].line_count for partition in offsets["orders"].partitions.values()]
    [352]
    """
    changes = {log_name: FileChanges() for log_name in logs}
    stats_by_log: dict[str, StatsByPartition] = {}
    for log_name, (source, validator) in logs.items():
        log_offsets = offsets[log_name]
        partitions = source.list_partitions(log_offsets.uris)
        source.check_columns()
        if not resume_watermark and all(partition.is_stream for partition in partitions.values()):
            new_ids = partitions.keys() - log_offsets.partitions.keys()
            retention_starts_ms = [partitions[partition_id].find_retention_start_ms() for partition_id in new_ids]
            log_offsets.complete_from_ms = max([log_offsets.complete_from_ms, *retention_starts_ms])
        _discard_outdated_offsets(log_offsets, partitions, resume_watermark, changes[log_name])
        stats_by_log[log_name] = {
            partition_id: _scan_new_rows(partition_id, partition, log_offsets, validator, follow, is_exact)
            for partition_id, partition in partitions.items()
        }
        has_earlier_rows = any(partition_offsets.last_ms for partition_offsets in log_offsets.partitions.values())
        if not has_earlier_rows and not resume_watermark:
            _require_rows(log_name, source, validator, partitions, stats_by_log[log_name], follow)

    days = aggregate_day_stats(stats_by_log)
    for log_name in logs:  # one log may have been read past a time jump that the other has yet to reach
        if last_ms := max((partition.last_ms for partition in offsets[log_name].partitions.values()), default=0):
            days.setdefault((last_ms - 1) // DAY_MS, DayStats()).log_names.add(log_name)
    valid_range = compute_valid_time_range(days, 1000 * resume_watermark)
    for log_name, stats_by_partition in stats_by_log.items():
        log_offsets = offsets[log_name]
        _remove_missing_partitions(log_offsets, stats_by_partition, resume_watermark, replay_start, changes[log_name])
        for partition_id, block_stats in stats_by_partition.items():
            for offset_range in append_ranges(log_offsets.partitions[partition_id], block_stats, valid_range):
                offset_range.is_replacement = partition_id in changes[log_name].replacement_ids
            top_times_ms = [
                *day.top_times_ms for stats in block_stats for day in _select_valid_days(stats, valid_range)
            ]
            log_offsets.top_times_ms = merge_top_times(log_offsets.top_times_ms, top_times_ms)
    return changes


def aggregate_day_stats(stats_by_log: dict[str, StatsByPartition]) -> dict[int, DayStats]:
    """Return the statistics of each day over all blocks in `stats_by_log`, which is keyed by log and partition."""
    days: dict[int, DayStats] = defaultdict(DayStats)
    for log_name, stats_by_partition in stats_by_log.items():
        for block_stats in stats_by_partition.values():
            last_row_day = None
            for stats in block_stats:
                for day, day_stats in stats.days.items():
                    days[day].row_count += day_stats.row_count
                    days[day].log_names.add(log_name)
                if stats.last_row_day is not None:
                    last_row_day = stats.last_row_day
            if last_row_day is not None:
                days[last_row_day].has_file_end = True
    return dict(days)


def append_ranges(
    offsets: PartitionOffsets, block_stats: list[BlockTimeStats], valid_range: TimeRange
) -> list[OffsetRange]:
    """Append an unread range to `offsets` for each of `block_stats`, and return those ranges.

    The times of a range exclude the days outside `valid_range`.
    """
    new_ranges = []
    for stats in block_stats:
        valid_days = _select_valid_days(stats, valid_range)
        first_ms = min((day.first_ms for day in valid_days), default=0)
        last_ms = max((day.last_ms + 1 for day in valid_days), default=0)
        if stats.follows_loss and offsets.last_ms:  # the watermark must stop where the loss begins
            first_ms = offsets.last_ms
            last_ms = max(last_ms, offsets.last_ms)
        offset_range = OffsetRange(
            start=stats.start,
            end=stats.end,
            first_line=0,
            line_count=stats.line_count,
            first_ms=first_ms,
            last_ms=last_ms,
            valid_range_ms=valid_range,
            is_unterminated=stats.is_unterminated,
            is_estimated=stats.is_estimated,
            checksum=stats.checksum,
        )
        offsets.record_range(offset_range)
        new_ranges.append(offset_range)
    return new_ranges


def _select_valid_days(stats: BlockTimeStats, valid_range: TimeRange) -> list[DayTimeStats]:
    return [day for day in stats.days.values() if valid_range.first_ms <= day.first_ms <= valid_range.last_ms]


def _discard_outdated_offsets(
    log_offsets: LogOffsets, partitions: dict[str, Partition], resume_watermark: int, changes: FileChanges
) -> None:
    """Discard the unread ranges, and all offsets of the `partitions` that were rewritten with the same first row."""
    for partition_id, offsets in list(log_offsets.partitions.items()):
        if any(offset_range.is_replacement for offset_range in offsets.drop_unread_ranges()):
            changes.replacement_ids.add(partition_id)
        partition = partitions.get(partition_id)
        if partition and offsets.ranges and is_rewritten(partition, offsets.end, offsets.ranges[-1].checksum):
            _record_replacement(log_offsets.partitions.pop(partition_id), {partition_id}, resume_watermark, changes)


def _record_replacement(
    offsets: PartitionOffsets, replacement_ids: set[str], resume_watermark: int, changes: FileChanges
) -> None:
    if 0 < offsets.first_ms < 1000 * resume_watermark:  # otherwise none of its rows has been learned
        changes.replaced.append(offsets)
        changes.replacement_ids |= replacement_ids


def _scan_new_rows(
    partition_id: str,
    partition: Partition,
    log_offsets: LogOffsets,
    validator: RowValidator,
    follow: bool,
    is_exact: bool,
) -> list[BlockTimeStats]:
    """Register `partition` in `log_offsets`, and return the statistics of its blocks after the recorded ranges."""
    offsets = log_offsets.partitions.setdefault(partition_id, PartitionOffsets(partition.uri, *partition.get_start()))
    offsets.uri = partition.uri
    finished = not follow or (not partition.is_stream and is_abandoned(partition.uri))
    if offsets.ranges and offsets.ranges[-1].is_unterminated:
        may_continue = not finished or partition.fetch(offsets.end, finished=True) is not None
        if may_continue:  # the last line was only partly written, so it is read and counted again
            last_range = offsets.ranges.pop()
            offsets.end = last_range.start
            offsets.next_line = last_range.first_line
    if is_exact or (follow and not partition.is_stream):
        return scan_partition(partition, offsets.end, validator, finished)
    return [] if follow else sample_partition(partition, offsets.end, validator)


def _require_rows(
    log_name: str,
    source: Source,
    validator: RowValidator,
    partitions: dict[str, Partition],
    stats_by_partition: StatsByPartition,
    follow: bool,
) -> None:
    """Raise `InputError` if no row has a parsable timestamp, unless the log is empty and `follow` is set."""
    if any(stats.days for block_stats in stats_by_partition.values() for stats in block_stats):
        return
    for partition_id, partition in partitions.items():
        start, first_line = partition.get_start()
        block_stats = stats_by_partition[partition_id]
        if block_stats and (block := partition.fetch(start, block_stats[0].end)):
            validated = validator.validate_rows(
                validator.decode_block(block), partition, first_line, EMPTY_TIME_RANGE, late_cutoff_ms=0
            )
            if validated.rejected_rows:
                raise InputError(f"`{log_name}` has no valid row. {validated.rejected_rows[0]}")
    if not follow:
        locations = ", ".join(source.list_locations()[:_MAX_LISTED_LOCATIONS])
        raise InputError(f"`{log_name}` is empty: there are no rows in {locations}.")


def _remove_missing_partitions(
    log_offsets: LogOffsets,
    stats_by_partition: StatsByPartition,
    resume_watermark: int,
    replay_start: int,
    changes: FileChanges,
) -> None:
    """Remove the partitions that are not in `stats_by_partition` from `log_offsets`, and record them in `changes`.

    The counts of a replaced partition are discarded, because its rows will be counted again. Those of a deleted one are
    kept.
    """
    if log_offsets.deleted_until_ms is None:  # an earlier release may have removed partitions without recording when
        log_offsets.deleted_until_ms = 1000 * replay_start if log_offsets.counts.read else 0
    new_spans = {
        partition_id: [*stats.spans for stats in block_stats]
        for partition_id, block_stats in stats_by_partition.items()
        if not log_offsets.partitions[partition_id].ranges
    }
    for partition_id in sorted(log_offsets.partitions.keys() - stats_by_partition.keys()):
        offsets = log_offsets.partitions[partition_id]
        if replacement_ids := find_replacement_ids(offsets, new_spans):
            _record_replacement(log_offsets.partitions.pop(partition_id), replacement_ids, resume_watermark, changes)
            continue
        if offsets.last_ms > 1000 * replay_start:
            changes.deleted_uris.append(offsets.uri)
        log_offsets.remove_partition(partition_id)
