"""Replay late, backfilled and rewritten data, by restoring a checkpoint from before it.

A pending replay is never stored. Instead, the trainer writes no checkpoint while one is pending. After a crash the job
therefore finds the same rows again, and no checkpoint in the history has counted them as late.
"""

import logging
from collections import defaultdict
from contextlib import closing

from clicktide.config.pipeline import PipelineConfig
from clicktide.core.errors import SourceUnavailableError
from clicktide.core.time_format import format_time
from clicktide.core.watermarks import ResumePoint
from clicktide.ingest.offsets import PartitionOffsets
from clicktide.ingest.progress import ReadProgress
from clicktide.ingest.replacements import ReplacementDetector
from clicktide.ingest.timestamp_validation import TimeRange
from clicktide.learners.learner import Learner
from clicktide.sources.base import KAFKA_SCHEME
from clicktide.training.checkpoint import Checkpoint
from clicktide.training.pipeline_logs import PipelineLogs
from clicktide.training.replay_checkpoint import ReplayCheckpointSelector
from clicktide.training.replay_scheduler import ReplayRequest, ReplayScheduler
from clicktide.training.rewind import describe_checkpoint, restore_checkpoint
from clicktide.training.state_directory import StateDirectory

_logger = logging.getLogger(__name__)


class LateDataHandler:
    """Turns the readers' reports into replay requests, and rewinds the job for them.

    Args:
        pipeline: The pipeline's settings.
        checkpoint: The checkpoint that the run resumed from. The trainer keeps its `offsets` up to date.
        scheduler: The scheduler of the training loop.

    Attributes:
        latest_late_seconds: The time of the latest late row since the run resumed, for each log that has had one.
        has_rewritten_files: Whether a reader has stopped following a file, so that the reads must be planned again.
    """

    def __init__(self, pipeline: PipelineConfig, checkpoint: Checkpoint, scheduler: ReplayScheduler) -> None:
        self.latest_late_seconds: dict[str, int] = {}
        self.has_rewritten_files = False
        self._pipeline = pipeline
        self._state = StateDirectory.from_pipeline(pipeline)
        self._offsets = checkpoint.offsets
        self._excluded_ranges = checkpoint.learner.excluded_ranges
        self._scheduler = scheduler
        self._new_file_ids: dict[str, set[str]] = defaultdict(set)
        self._replacement_detectors = {name: ReplacementDetector(offsets) for name, offsets in self._offsets.items()}

    def record_progress(self, report: ReadProgress, new_partition_ids: set[str]) -> None:
        """Process `report`, whose ranges are already in the offsets. It is the first of `new_partition_ids`."""
        log_name = report.log_name
        log_offsets = self._offsets[log_name]
        for late_rows in report.late_rows:
            latest_second = late_rows.spans[-1].last_ms // 1000
            self.latest_late_seconds[log_name] = max(self.latest_late_seconds.get(log_name, 0), latest_second)
            self._scheduler.record_late_rows(log_name, late_rows, log_offsets, self._get_skip_end(log_name))
        self.has_rewritten_files |= bool(report.rewritten_ids)
        replaced_ids = self._replacement_detectors[log_name].find_replaced_ids(report, new_partition_ids)
        for partition_id in [*report.rewritten_ids, *replaced_ids]:
            rewritten = log_offsets.partitions[partition_id]
            self.record_replaced_file(log_name, rewritten, rewritten.last_ms // 1000 + 1)
        for partition_id in sorted(new_partition_ids):
            if not log_offsets.partitions[partition_id].uri.startswith(KAFKA_SCHEME):
                self._record_new_file(report, partition_id)

    def record_replaced_file(self, log_name: str, offsets: PartitionOffsets, watermark: int) -> None:
        """Request a replay of the rows before `watermark` in the replaced file of `log_name` that had `offsets`."""
        first_second = max(offsets.first_ms // 1000, self._get_skip_end(log_name))
        last_second = min(offsets.last_ms // 1000, watermark - 1)
        if offsets.last_ms and first_second <= last_second:
            cause = f"{offsets.uri} was rewritten"
            self._scheduler.add_request(ReplayRequest(log_name, cause, first_second, last_second))

    def record_skipped_outages(self, learner: Learner) -> None:
        """Request a replay if a skip ends in a partial outage that `learner` has passed, so that the skip ends it."""
        for name, objective_learner in learner.objectives.items():
            outage = learner.get_open_outage(name)
            if not outage or not outage.is_partial:
                continue
            log_name = objective_learner.objective.log_name
            skip_end = self._get_skip_end(log_name)
            if outage.start_second < skip_end <= learner.resume_point.min_watermark:
                cause = f"a skip has accepted the partial outage of `{log_name}`"
                self._scheduler.add_request_once(ReplayRequest(log_name, cause, skip_end - 1, skip_end - 1))

    def record_checkpoint(self, watermark: int) -> None:
        """Record a checkpoint at `watermark`. The files in it no longer count as replacements of missing ones."""
        self._new_file_ids.clear()
        for detector in self._replacement_detectors.values():
            detector.expire_before(watermark)

    def rewind_job(self, resume_point: ResumePoint, replay_until: int) -> bool:
        """Restore a checkpoint for the pending requests, and return whether there is a usable one.

        Args:
            resume_point: How far the job has learned.
            replay_until: The watermark before which the replay publishes no model.

        Raises:
            InputError: A log cannot be used.
            SourceUnavailableError: A finite log cannot be reached. In a live job, the requests stay pending.
            StorageError: The checkpoint cannot be written.
        """
        try:
            with closing(PipelineLogs(self._pipeline)) as logs:  # the run's own are in use on another thread
                selector = ReplayCheckpointSelector(logs, self._offsets, self._new_file_ids, resume_point)
                checkpoint = selector.select_checkpoint(self._scheduler.requests)
        except SourceUnavailableError:
            if not self._pipeline.follow:
                raise
            self._scheduler.postpone_replay()
            return False

        watermark = None
        if checkpoint:
            watermark = checkpoint.learner.resume_point.max_watermark
            checkpoint.learner.excluded_ranges = self._excluded_ranges
            checkpoint.replay_until = replay_until
            restore_checkpoint(self._state, checkpoint)
            recoverable = (request for request in self._scheduler.requests if request.last_second >= watermark)
            cause = min(recoverable, key=lambda request: request.first_second).cause
            _logger.warning("Replaying the logs from %s, because %s.", describe_checkpoint(checkpoint), cause)
        for request in self._scheduler.resolve_requests(watermark):
            _logger.warning(
                "%s, but the logs cannot be replayed from %s: the history has no checkpoint before that time whose "
                "rows all still exist. To learn from that time, restore the logs and train in new `state` and `models` "
                "directories.",
                request.cause,
                format_time(request.first_second),
            )
        return checkpoint is not None

    def _record_new_file(self, report: ReadProgress, partition_id: str) -> None:
        self._new_file_ids[report.log_name].add(partition_id)
        offsets = self._offsets[report.log_name].partitions[partition_id]
        late_spans = [*late_rows.spans for late_rows in report.late_rows if late_rows.partition_id == partition_id]
        times_ms = [*(span.first_ms, span.last_ms) for span in late_spans]
        if offsets.last_ms:
            times_ms += [offsets.first_ms, offsets.last_ms]
        if times_ms:
            sibling_delay = self._scheduler.sibling_delays[report.log_name]
            sibling_delay.record_file(TimeRange(min(times_ms), max(times_ms)), is_late=bool(late_spans))

    def _get_skip_end(self, log_name: str) -> int:
        return max(self._state.list_skip_end_seconds(log_name), default=0)
