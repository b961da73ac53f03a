"""The messages between a reader and the Learner: progress reports in one direction, and hints in the other."""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from clicktide.ingest.offsets import OffsetRange
from clicktide.ingest.rejected_row import RejectedRow
from clicktide.ingest.time_spans import TimeSpan


class Stall(Struct):
    """Why a reader cannot continue.

    Attributes:
        reason: A sentence for the operator.
        skip_until: If rows were deleted, the second until which the operator must skip to accept the loss.
    """

    reason: str
    skip_until: int | None = None


class PartitionRange(NamedTuple):
    """An `offset_range` that was read, with the ID and the current URI of its partition."""

    partition_id: str
    uri: str
    offset_range: OffsetRange


class LateRows(Struct):
    """The rows of one offset range that were behind the watermark, including heartbeats.

    Attributes:
        partition_id: The range's partition.
        start: The offset at which the range starts.
        spans: The late rows, by hour.
        range_row_count: The number of all rows in the range.
        watermark: The second before which rows were late.
        is_planned: Whether the range was planned, as in a file that has arrived, and not read from a live tail.
    """

    partition_id: str
    start: int
    spans: list[TimeSpan]
    range_row_count: int
    watermark: int
    is_planned: bool


class ReadProgress(Struct):
    """What a reader did for one batch. It is sent with the batch, so that a checkpoint is never ahead of its rows.

    Attributes:
        log_name: The log that was read.
        task_index: Which of the log's reader tasks sent the report.
        offset_ranges: The ranges that were read for the first time.
        rejected_rows: The invalid rows in those ranges.
        late_rows: The late rows in those ranges.
        top_times_ms: For a live log, the greatest distinct timestamps in those ranges.
        rewritten_ids: The live partitions whose content has changed since it was read. They are not read further.
        missing_ids: The live partitions that have disappeared since the last report.
        latest_ms: The latest event time that a live partition or a skip has reached, even if it is unconfirmed.
        skip_ms: The end of the latest skip that the reader has processed, or 0.
        needs_exact_plan: Whether a row contradicted a sampled plan. If so, the batch must not be used.
        is_drained: Whether the log has no more rows for now.
        is_awaiting_rows: Whether the reader waits for an open transaction or for the siblings of a new file.
        stable_watermark: For a finite log, the second before which it is complete, whatever is appended later.
        stall: Why the reader cannot continue, or None if it can.
    """

    log_name: str
    task_index: int = 0
    offset_ranges: list[PartitionRange] = []
    rejected_rows: list[RejectedRow] = []
    late_rows: list[LateRows] = []
    top_times_ms: list[int] = []
    rewritten_ids: list[str] = []
    missing_ids: list[str] = []
    latest_ms: int = 0
    skip_ms: int = 0
    needs_exact_plan: bool = False
    is_drained: bool = False
    is_awaiting_rows: bool = False
    stable_watermark: int | None = None
    stall: Stall | None = None


@dataclass
class ReaderHints:
    """What a reader cannot learn from the partitions that are assigned to it.

    Attributes:
        this_log_ms: The latest event time that any task has read from the reader's log.
        other_log_ms: The latest event time on the other side of the join.
        skips: The end second of each skip that operators recorded for the log.
        log_end_ms: Like `this_log_ms`, but without outliers.
        sibling_delay_seconds: How long to wait after a new file appears, for other files of the same time.
    """

    this_log_ms: int = 0
    other_log_ms: int = 0
    skips: tuple[int, ...] = ()
    log_end_ms: int = 0
    sibling_delay_seconds: float = 0
