"""Replay a pipeline's logs from their start to their current end, with the readers and the join of training."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from copy import deepcopy

from clicktide.config.objectives import Objective
from clicktide.config.pipeline import PipelineConfig
from clicktide.config.sources import IMPRESSIONS
from clicktide.core.errors import InputError, SourceUnavailableError
from clicktide.core.record_batch import END_OF_TIME, RecordBatch
from clicktide.core.threads import prefetch_iterator
from clicktide.core.watermarks import ResumePoint
from clicktide.ingest.offsets import LogOffsets
from clicktide.ingest.progress import ReaderHints, ReadProgress
from clicktide.ingest.rejected_row import RejectedRow
from clicktide.ingest.row_validation import RowEncoder
from clicktide.labeling.labeled_batch import LabeledBatch
from clicktide.labeling.labeler import Labeler
from clicktide.training.local_driver import join_logs
from clicktide.training.pipeline_logs import PipelineLogs
from clicktide.training.source_monitor import SourceMonitor

_logger = logging.getLogger(__name__)


class _ExactPlanRequiredError(InputError):
    """A file is out of order where the read plan, which was estimated from samples, assumed it to be sorted."""


class Replay:
    """Reads logs whose reads are already planned. `replay_logs` creates it.

    Every method that reads starts at the beginning of the logs, and raises `SourceUnavailableError` if a reader stalls.

    Args:
        logs: The open logs.
        offsets: The read plan of each log, by log name.

    Attributes:
        pipeline: A copy of the pipeline that does not follow its logs and has a temporary state directory.
        rejected_count: The number of rows that `iter_labels` and `iter_rows` have rejected.
        first_rejected_row: The first of those rows, or None.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> start_second, end_second = replay_logs(pipeline, Replay.get_time_range)
    >>> end_second - start_second
    1649
    """

    def __init__(self, logs: PipelineLogs, offsets: dict[str, LogOffsets]) -> None:
        self.pipeline = logs.pipeline
        self.rejected_count = 0
        self.first_rejected_row: RejectedRow | None = None
        self._logs = logs
        self._offsets = offsets
        self._source_monitor = SourceMonitor(logs.pipeline)

    def get_time_range(self, log_name: str = IMPRESSIONS) -> tuple[int, int]:
        """Return the range [start, end) of seconds that the log `log_name` covers."""
        partitions = [partition for partition in self._offsets[log_name].partitions.values() if partition.last_ms]
        first_ms = min(partition.first_ms for partition in partitions)
        last_ms = max(partition.last_ms for partition in partitions)
        return first_ms // 1000, (last_ms + 999) // 1000

    def get_max_click_lead(self, objective: Objective) -> int:
        """Return by how many seconds the time of a click of `objective` may precede that of its impression."""
        return objective.join.lateness + self._offsets[objective.log_name].time_resolution

    def iter_labels(self, final_labels: bool = False) -> Iterator[dict[str, LabeledBatch]]:
        """Join and label the logs as training does, and yield each batch's labels by objective name.

        With `final_labels`, the batches also hold each impression as its window closes.
        """
        labelers = {
            objective.name: Labeler(
                objective, feedback_start=self._offsets[objective.log_name].complete_from_ms // 1000
            )
            for objective in self._logs.objectives
        }
        final_label_objectives = tuple(labelers) if final_labels else ()
        stop = threading.Event()  # never set
        shard_count = 1
        stream = join_logs(
            self._logs, self._offsets, ResumePoint(), self._source_monitor, stop, shard_count, final_label_objectives
        )
        with closing(prefetch_iterator(stream)) as batches:
            for progress_reports, joined in batches:
                for progress in progress_reports:
                    _validate_progress(progress)
                    self._count_rejected_rows(progress)
                yield {name: labeler.label(joined) for name, labeler in labelers.items()}

    def iter_rows(
        self, log_name: str, encoder: RowEncoder | None = None, counts_rejected_rows: bool = True
    ) -> Iterator[RecordBatch]:
        """Yield the accepted rows of the log `log_name` in event-time order. A batch may be empty.

        `encoder` replaces the replay's impression encoder for this read, so that only its columns are parsed.
        `counts_rejected_rows` is false for a log that is read again later.
        """
        with ExitStack() as stack:
            logs = self._logs
            if encoder is not None:
                logs = stack.enter_context(_open_logs(self.pipeline, encoder, logs.objectives))
            for rows, progress in self._read_log(logs, log_name):
                if counts_rejected_rows:
                    self._count_rejected_rows(progress)
                yield rows

    def read_first_rows(self, log_name: str) -> RecordBatch:
        """Return the first non-empty batch of the log `log_name`, if it has one. Rejected rows are not counted."""
        for rows, _ in self._read_log(self._logs, log_name):
            if len(rows):
                return rows
        return RecordBatch()

    def _read_log(self, logs: PipelineLogs, log_name: str) -> Iterator[tuple[RecordBatch, ReadProgress]]:
        reader = logs.create_reader(log_name, self._offsets[log_name], ResumePoint())
        while reader.watermark < END_OF_TIME:
            batch, progress = reader.read_batch(ReaderHints())
            _validate_progress(progress)
            yield batch[log_name], progress

    def _count_rejected_rows(self, progress: ReadProgress) -> None:
        if progress.rejected_rows and not self.rejected_count:
            self.first_rejected_row = progress.rejected_rows[0]
        self.rejected_count += len(progress.rejected_rows)


def replay_logs[T](
    pipeline: PipelineConfig,
    consume: Callable[[Replay], T],
    encoder: RowEncoder | None = None,
    objectives: Sequence[Objective] = (),
) -> T:
    """Plan the reads of the logs, and return `consume(replay)`. Log a warning if any rows were rejected.

    Args:
        pipeline: The pipeline whose logs are read. It is not modified.
        consume: Reads the `Replay`. If a file turns out to be unsorted, the call is aborted and repeated with an exact
            plan, so it must not keep partial results between calls.
        encoder: Encodes the impressions. The default encodes the pipeline's features.
        objectives: The objectives to join. The default is all of the pipeline's.

    Raises:
        InputError: A log is missing or empty, or lacks a required column.
        SourceUnavailableError: A log cannot be read at the moment.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> replay_logs(pipeline, lambda replay: sum(map(len, replay.iter_rows(IMPRESSIONS))))
    11000
    """
    with tempfile.TemporaryDirectory(prefix="clicktide-") as state_directory:
        replay_pipeline = deepcopy(pipeline)
        replay_pipeline.follow = False
        replay_pipeline.state = state_directory
        with _open_logs(replay_pipeline, encoder, objectives) as logs:
            offsets = {log_name: LogOffsets() for log_name in logs.log_names}
            logs.plan_reads(offsets, ResumePoint())
            with suppress(_ExactPlanRequiredError):
                return _consume_replay(Replay(logs, deepcopy(offsets)), consume)
            logs.plan_reads(offsets, ResumePoint(), is_exact=True)
            return _consume_replay(Replay(logs, offsets), consume)


def _open_logs(
    pipeline: PipelineConfig, encoder: RowEncoder | None, objectives: Sequence[Objective]
) -> closing[PipelineLogs]:
    return closing(PipelineLogs(pipeline, impression_encoder=encoder, objectives=objectives))


def _consume_replay[T](replay: Replay, consume: Callable[[Replay], T]) -> T:
    result = consume(replay)
    if replay.rejected_count:
        _logger.warning(
            "Invalid rows were skipped, %s in total. The first: %s",
            f"{replay.rejected_count:,}",
            replay.first_rejected_row,
        )
    return result


def _validate_progress(progress: ReadProgress) -> None:
    if progress.needs_exact_plan:
        raise _ExactPlanRequiredError(f"The rows of `{progress.log_name}` are not in the order that was planned.")
    if progress.stall:
        raise SourceUnavailableError(progress.stall.reason)
