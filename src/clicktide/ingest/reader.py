"""Read the partitions of a log in event-time order, as batches with a watermark."""

import time
import zlib
from pathlib import Path

import numpy as np
from msgspec import structs

from clicktide.core.errors import InputError, SourceUnavailableError
from clicktide.core.record_batch import EventKind
from clicktide.core.stream_batch import StreamBatch
from clicktide.formats.timestamps import INVALID_TIME
from clicktide.ingest.bulk_end import compute_bulk_end_ms, merge_top_times, select_top_times
from clicktide.ingest.clock import Clock
from clicktide.ingest.data_loss import DataLossError, require_skip
from clicktide.ingest.offsets import LogOffsets, OffsetRange, compute_stable_time_ms
from clicktide.ingest.partition_tracker import PartitionTracker
from clicktide.ingest.progress import LateRows, PartitionRange, ReaderHints, ReadProgress, Stall
from clicktide.ingest.reorder_buffer import ReorderBuffer
from clicktide.ingest.replacements import is_rewritten
from clicktide.ingest.row_validation import DecodedBlock, RowValidator, ValidatedBlock
from clicktide.ingest.time_spans import compute_hourly_spans
from clicktide.ingest.watermark_generator import TailStatus, WatermarkGenerator
from clicktide.sources.base import FileRotatedError, IncompleteFileError, Source

BATCH_ROWS = 100_000
_DISCOVERY_INTERVAL_SECONDS = 0.1
_RETRY_INTERVAL_SECONDS = 1
_UNREAD_FILE = TailStatus(event_time_ms=0, is_behind=True, is_active=True)


class LogReader:
    """Reads one log, or one task's subset of its partitions.

    The rows of a feedback log get the column `source`: a hash of their partition's ID, which is never 0.

    Args:
        log_name: The name of the log.
        source: Where the log is stored.
        validator: Decodes and validates its rows.
        offsets: Its planned and previously read ranges, from `plan_reads`.
        resume_watermark: The watermark that the job had reached. Before it, only rows of the earlier run are accepted.
        replay_start: The second at which reading starts, to rebuild the join window.
        lateness: How many seconds the rows of a live partition may be out of order.
        follow: Whether to keep reading rows and partitions that are added later.
        spill_directory: The directory to which the reorder buffer spills.
        task_index: The index of this task among those that read the log.
        task_count: The number of those tasks.
        clock: The wall clock.

    Attributes:
        watermark: Every row before this second has been returned. It is `END_OF_TIME` after the end of a finite log.

    Raises:
        InputError: A partition that the replay needs is missing.

    >>> from clicktide.config.loader import load_pipeline
    >>> from clicktide.core.watermarks import ResumePoint
    >>> from clicktide.training.pipeline_logs import PipelineLogs
    >>> logs = PipelineLogs(load_pipeline(Path("pipeline.yaml")))
    >>> offsets = {log_name: LogOffsets() for log_name in logs.log_names}
    >>> changes = logs.plan_reads(offsets, ResumePoint())
    >>> reader = logs.create_reader("buy", offsets["buy"], ResumePoint())
    >>> batch, progress = reader.read_batch(ReaderHints())
    >>> len(batch["buy"]), progress.is_drained
    (352, True)
    """

    def __init__(
        self,
        log_name: str,
        source: Source,
        validator: RowValidator,
        offsets: LogOffsets,
        *,
        resume_watermark: int,
        replay_start: int,
        lateness: int,
        follow: bool,
        spill_directory: Path,
        task_index: int = 0,
        task_count: int = 1,
        clock: Clock = time,
    ) -> None:
        self.log_name = log_name
        self.watermark = replay_start
        self._validator = validator
        self._resume_watermark = resume_watermark
        self._follow = follow
        self._time_resolution = offsets.time_resolution if validator.event_encoder else 0
        self._task_index = task_index
        self._clock = clock
        self._top_times_ms = offsets.top_times_ms
        self._buffer = ReorderBuffer(spill_directory)
        self._watermark_generator = WatermarkGenerator(replay_start, lateness, follow)
        self._stall: Stall | None = None
        self._last_poll_time = self._clock.monotonic()
        self._stable_watermark: int | None = None
        if not follow:
            partitions = list(offsets.partitions.values())
            stable_time_ms = compute_stable_time_ms(partitions, 1000 * lateness, self._compute_bulk_end_ms())
            self._stable_watermark = self._watermark_generator.compute_planned_watermark(stable_time_ms)
        self._tracker = PartitionTracker(
            log_name,
            source,
            validator,
            offsets,
            replay_start=replay_start,
            follow=follow,
            task_index=task_index,
            task_count=task_count,
            clock=clock,
        )

    def read_batch(self, hints: ReaderHints) -> tuple[StreamBatch, ReadProgress]:
        """Return the next batch, of about `BATCH_ROWS` rows, and its progress report. This does not wait for new rows.

        If the source is unavailable, the report has a `stall`, and later calls retry.

        Args:
            hints: The progress of other tasks and logs, and the skips of operators.

        Raises:
            InputError: A file is corrupt, or was removed before its planned ranges were read.
        """
        progress = ReadProgress(self.log_name, self._task_index, stable_watermark=self._stable_watermark)
        if not self._stall or self._clock.monotonic() - self._last_poll_time > _RETRY_INTERVAL_SECONDS:
            try:
                self._fill_buffer(progress, hints)
                self._stall = None
            except SourceUnavailableError as error:
                skip_until = error.skip_until if isinstance(error, DataLossError) else None
                self._stall = Stall(str(error), skip_until)
                self._tracker.plan.discard_prefetched()
                self._last_poll_time = self._clock.monotonic()
        rows, self.watermark = self._buffer.pop_rows(self.watermark, self._input_watermark, BATCH_ROWS)
        if self._time_resolution and len(rows):
            rows = rows.assign(resolution=np.full(len(rows), self._time_resolution, np.uint32))
        tail_times_ms = [tail.latest_ms for tail in self._tracker.tails.values()]
        progress.skip_ms = self._watermark_generator.latest_skip_ms
        progress.latest_ms = max([progress.skip_ms, *tail_times_ms])
        progress.is_drained = self._tracker.is_drained
        progress.is_awaiting_rows = self._tracker.is_awaiting_siblings or any(
            tail.partition.has_open_transaction for tail in self._tracker.tails.values()
        )
        progress.stall = self._stall or self._find_blocking_transaction()
        return StreamBatch(self.watermark, {self.log_name: rows}), progress

    @property
    def _input_watermark(self) -> int:
        """Every row before this second has entered the reorder buffer. It can be ahead of `watermark`."""
        return self._watermark_generator.watermark

    def _compute_bulk_end_ms(self) -> int:
        return compute_bulk_end_ms(self._top_times_ms, self._validator.lateness_ms, 1000 * self._clock.time())

    def _find_blocking_transaction(self) -> Stall | None:
        for tail in self._tracker.tails.values():
            if tail.is_blocked:
                uri = tail.partition.uri
                return Stall(f"{uri} has an open transaction. Learning resumes when its writer commits or aborts it.")
        return None

    def _fill_buffer(self, progress: ReadProgress, hints: ReaderHints) -> None:
        if self._stall or (
            self._follow and self._clock.monotonic() - self._last_poll_time > _DISCOVERY_INTERVAL_SECONDS
        ):
            self._discover_partitions(progress, hints)
        self._advance_watermark(hints)
        while self._buffer.count_before(self._input_watermark) < BATCH_ROWS and self._read_block(progress, hints):
            self._advance_watermark(hints)

    def _discover_partitions(self, progress: ReadProgress, hints: ReaderHints) -> None:
        self._last_poll_time = self._clock.monotonic()
        progress.missing_ids += self._tracker.discover_partitions(self._input_watermark, hints.sibling_delay_seconds)

    def _advance_watermark(self, hints: ReaderHints) -> None:
        tails = [
            TailStatus(tail.get_event_time_ms(hints.other_log_ms), tail.is_behind, tail.is_active)
            for tail in self._tracker.select_unplanned_tails().values()
        ]
        if self._tracker.is_awaiting_siblings:
            tails.append(_UNREAD_FILE)
        log_end_ms = max(self._compute_bulk_end_ms(), hints.log_end_ms) if self._follow else 0
        earliest_planned_ms = self._tracker.plan.earliest_ms
        for skip_end in self._watermark_generator.advance_watermark(earliest_planned_ms, tails, hints, log_end_ms):
            self._add_signals(EventKind.SKIP, skip_end - 1, skip_end)

    def _read_block(self, progress: ReadProgress, hints: ReaderHints) -> bool:
        """Read from the partition that limits the watermark. Return False if no partition has unread rows."""
        plan = self._tracker.plan
        tail_id = self._select_next_tail()
        if tail_id is None and not plan:
            return False
        try:
            if tail_id is None:
                self._read_planned_range(progress, hints)
            else:
                self._read_tail(tail_id, progress, hints)
        except FileRotatedError:
            plan.discard_prefetched()
            self._discover_partitions(progress, hints)
            if missing_ids := plan.partition_ids - self._tracker.partitions.keys():
                raise InputError(
                    f"A file of `{self.log_name}` (partition {min(missing_ids)}) was removed before it was read."
                ) from None
        return True

    def _select_next_tail(self) -> str | None:
        """Return the ID of the earliest tail with unread rows, unless a planned range is earlier, or else None."""
        tail_times_ms = {
            partition_id: tail.confirmed_time_ms
            for partition_id, tail in self._tracker.select_unplanned_tails().items()
            if tail.is_behind
        }
        if not tail_times_ms:
            return None
        earliest_id = min(tail_times_ms, key=tail_times_ms.__getitem__)
        earliest_planned_ms = self._tracker.plan.earliest_ms
        if earliest_planned_ms is not None and earliest_planned_ms < tail_times_ms[earliest_id]:
            return None
        return earliest_id

    def _read_planned_range(self, progress: ReadProgress, hints: ReaderHints) -> None:
        planned, decoded = self._tracker.plan.decode_next_range()
        if planned.partition_id not in self._tracker.partitions:  # it was removed after the range was prefetched
            raise FileRotatedError
        self._handle_data_loss(planned.partition_id, decoded, hints)  # if this raises, the range stays queued
        self._tracker.plan.pop_range()
        self._accept_block(planned.partition_id, planned.offset_range, decoded, progress, is_planned=True)

    def _read_tail(self, partition_id: str, progress: ReadProgress, hints: ReaderHints) -> None:
        tail = self._tracker.tails[partition_id]
        if tail.checksum is not None and is_rewritten(tail.partition, tail.end, tail.checksum):
            self._tracker.abandon_partition(partition_id)
            progress.rewritten_ids.append(partition_id)
            return
        try:
            block = tail.partition.fetch(tail.end)
        except IncompleteFileError:
            block = None
        if block is None:
            tail.mark_drained()
            return
        decoded = self._validator.decode_block(block)
        self._handle_data_loss(partition_id, decoded, hints)
        times = decoded.times[decoded.times != INVALID_TIME]
        valid_range = tail.compute_valid_range(times, 1000 * self._input_watermark, hints.other_log_ms)
        if valid_range is None:
            tail.mark_drained(retry_on_refresh=True)
            return
        unread_range = OffsetRange(
            block.start, block.end, first_line=0, line_count=0, first_ms=0, last_ms=0, valid_range_ms=valid_range
        )
        validated = self._accept_block(partition_id, unread_range, decoded, progress, is_planned=False)
        tail.record_block(block.end, validated.times)
        progress.offset_ranges[-1].offset_range.partition_time_ms = tail.confirmed_time_ms

    def _handle_data_loss(self, partition_id: str, decoded: DecodedBlock, hints: ReaderHints) -> None:
        """If retention deleted the rows before `decoded`, require a skip, and mark their time as lost for the join.

        With some clicks missing, no impression of that time may be learned, whatever the other partitions contain.
        """
        resume_time_ms = decoded.parsed.resume_time_ms
        if resume_time_ms is None or not self._input_watermark:
            return
        loss_end = require_skip(
            uri=self._tracker.uris[partition_id],
            resume_second=resume_time_ms // 1000,
            watermark=self._input_watermark,
            latest_second=max(hints.this_log_ms, hints.other_log_ms) // 1000,
            skips=hints.skips,
        )
        self._add_signals(EventKind.LOST, self._input_watermark, loss_end)

    def _add_signals(self, kind: EventKind, start_second: int, end_second: int) -> None:
        if event_encoder := self._validator.event_encoder:
            self._buffer.add_rows(event_encoder.create_signals(kind, start_second, end_second))

    def _accept_block(
        self,
        partition_id: str,
        offset_range: OffsetRange,
        decoded: DecodedBlock,
        progress: ReadProgress,
        is_planned: bool,
    ) -> ValidatedBlock:
        """Validate and buffer the rows of `offset_range`. Unless this is a replay, add the outcome to `progress`."""
        uri = self._tracker.uris[partition_id]
        is_replay = offset_range.is_read
        first_line = offset_range.first_line if is_replay else self._tracker.next_lines[partition_id]
        if is_replay or offset_range.is_replacement:
            late_cutoff_ms = offset_range.late_cutoff_ms
        else:
            late_cutoff_ms = 1000 * max(self._input_watermark, self._resume_watermark)
        validated = self._validator.validate_rows(
            decoded, self._tracker.partitions[partition_id], first_line, offset_range.valid_range_ms, late_cutoff_ms
        )
        _, new_rows = validated.rows.split(self._input_watermark)
        if self._validator.event_encoder:
            source_hash = zlib.crc32(partition_id.encode()) or 1
            new_rows = new_rows.assign(source=np.full(len(new_rows), source_hash, np.uint32))
        self._buffer.add_rows(new_rows)
        if is_replay:
            return validated

        times = validated.times
        late_times = validated.late_times
        read_range = structs.replace(
            offset_range,
            first_line=first_line,
            line_count=decoded.parsed.line_count,
            first_ms=int(times.min()) if len(times) else 0,
            last_ms=int(times.max()) + 1 if len(times) else 0,
            late_cutoff_ms=late_cutoff_ms if len(late_times) else 0,
            # The planned checksum is kept, so that the next check also detects a rewrite before this read.
            checksum=offset_range.checksum or decoded.parsed.checksum,
            counts=validated.counts,
        )
        resume_time_ms = decoded.parsed.resume_time_ms
        if resume_time_ms is not None and self._input_watermark:
            # The range includes the time of the loss, so that a replay reaches it before the watermark passes.
            read_range.first_ms = late_cutoff_ms
            read_range.last_ms = max(read_range.last_ms, late_cutoff_ms, resume_time_ms)
        self._tracker.next_lines[partition_id] += read_range.line_count
        progress.offset_ranges.append(PartitionRange(partition_id, uri, read_range))
        progress.rejected_rows += validated.rejected_rows
        if offset_range.is_estimated:
            is_before_estimate = 0 < read_range.first_ms < offset_range.first_ms - self._validator.lateness_ms
            if is_before_estimate or len(late_times) or validated.counts.out_of_range:
                progress.needs_exact_plan = True
            late_times = late_times[late_times < 1000 * self._resume_watermark]  # an exact plan accepts the others
        if len(late_times):
            spans = compute_hourly_spans(late_times)
            progress.late_rows.append(
                LateRows(
                    partition_id, read_range.start, spans, validated.counts.read, late_cutoff_ms // 1000, is_planned
                )
            )
        if tail := self._tracker.tails.get(partition_id):
            tail.checksum = read_range.checksum
            top_times_ms = select_top_times(np.sort(times))
            self._top_times_ms = merge_top_times(self._top_times_ms, top_times_ms)
            progress.top_times_ms = merge_top_times(progress.top_times_ms, top_times_ms)
        return validated
