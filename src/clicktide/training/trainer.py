"""The Learner with its durable state: checkpoints, model versions, rejected rows and status. Both drivers use it.

The order of commits:

1. At the start: load the checkpoint, truncate the append-only files to their lengths in it, plan the reads to the
   current end of the logs, and checkpoint that plan.
2. Record each reader's progress report before any row that it covers is learned.
3. To checkpoint: fsync the append-only files, then replace the checkpoint.
4. At the stable watermark of finite logs, checkpoint for the last time. The open windows are closed after that, so
   a later run over longer logs resumes with them still open.
5. Publish the final model, then mark the run as finished.

No checkpoint is written while a replay of late data is pending. `late_data` explains why.
"""

import logging
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec import structs

from clicktide.config.objectives import CLICK
from clicktide.config.sources import IMPRESSIONS
from clicktide.core.record_batch import END_OF_TIME
from clicktide.core.stream_batch import StreamBatch
from clicktide.core.time_format import format_time
from clicktide.core.watermarks import ResumePoint
from clicktide.ingest.bulk_end import merge_top_times
from clicktide.ingest.offsets import PartitionOffsets
from clicktide.ingest.progress import ReadProgress
from clicktide.ingest.rejected_row import RejectedRow
from clicktide.learners.learner import Learner
from clicktide.metrics.ledger import build_ledger
from clicktide.metrics.types import Ledger
from clicktide.registry.metadata import ModelMetadata
from clicktide.registry.model_registry import ModelRegistry
from clicktide.storage.append_only_file import AppendOnlyFile
from clicktide.storage.atomic import write_atomically
from clicktide.training.checkpoint import CHECKPOINT_FORMAT, Checkpoint, compute_config_fingerprint, load_checkpoint
from clicktide.training.checkpoint_fallback import recover_checkpoint
from clicktide.training.history import CheckpointHistory, list_retained_boundaries
from clicktide.training.late_data import LateDataHandler
from clicktide.training.pipeline_logs import PipelineLogs
from clicktide.training.publisher import Publisher
from clicktide.training.replay_scheduler import ReplayScheduler
from clicktide.training.rewind import apply_pending_rewind, read_pending_rewind
from clicktide.training.scores_file import ScoresFile
from clicktide.training.source_monitor import SourceMonitor
from clicktide.training.state_directory import StateDirectory
from clicktide.training.status import JobState
from clicktide.training.status_reporter import StatusReporter

_REJECTS_LENGTH_KEY = "rejects"  # stored in `Checkpoint.file_lengths`, where the key of a scores file is its path
_logger = logging.getLogger(__name__)


class RestartFromCheckpoint(Exception):
    """Tells the training loop to rebuild every stage from the checkpoint. It is not an error."""


class Trainer:
    """Learns the joined stream of one run, and writes its files. Create it with `from_checkpoint`.

    A method that writes a file raises `StorageError` if the write fails.

    Args:
        logs: The pipeline's logs.
        checkpoint: The state to resume from.
        scheduler: The replay scheduler of the training loop.
        rejects_file: The file for rejected rows.
        scores_file: The file for served probabilities, or None.

    Attributes:
        logs: The pipeline's logs.
        offsets: The planned and the completed reads of each log, by log name.
        learner: The models in training.
        source_monitor: The readers' progress, and whether learning is paused.

    >>> from clicktide.config.loader import load_pipeline
    >>> with ExitStack() as resources:
    ...     logs = resources.enter_context(closing(PipelineLogs(load_pipeline(Path("pipeline.yaml")))))
    ...     trainer = Trainer.from_checkpoint(logs, resources, ReplayScheduler(follow=False))
    ...     trainer.build_click_ledger()["impressions"]["read"]
    10067
    """

    def __init__(
        self,
        logs: PipelineLogs,
        checkpoint: Checkpoint,
        scheduler: ReplayScheduler,
        rejects_file: AppendOnlyFile,
        scores_file: ScoresFile | None,
    ) -> None:
        pipeline = logs.pipeline
        self.logs = logs
        self.offsets = checkpoint.offsets
        feedback_starts = {log_name: offsets.complete_from_ms // 1000 for log_name, offsets in self.offsets.items()}
        self.learner = Learner(pipeline, checkpoint.learner, feedback_starts)
        self.source_monitor = SourceMonitor(pipeline, self.offsets, scheduler.sibling_delays)
        self._pipeline = pipeline
        self._config_fingerprint = compute_config_fingerprint(pipeline)
        self._scheduler = scheduler
        self._late_data = LateDataHandler(pipeline, checkpoint, scheduler)
        self._replay_until = checkpoint.replay_until
        self._replay_boundaries = self._list_replay_boundaries()
        self._is_plan_exact = checkpoint.needs_exact_plan
        self._misordered_log_name: str | None = None
        self._input_watermark = 0
        self._state = StateDirectory.from_pipeline(pipeline)
        self._history = CheckpointHistory(self._state)
        self._publisher = Publisher(pipeline, self.learner)
        self._status_reporter = StatusReporter(pipeline, self.learner, self._late_data.latest_late_seconds)
        self._rejects_file = rejects_file
        self._scores_file = scores_file
        self._has_logged_rejected_row = False
        self._stable_watermark = END_OF_TIME
        self._is_past_stable_watermark = False
        self._last_checkpoint_time = time.monotonic()
        self._checkpointed_progress: tuple[ResumePoint, dict[str, Ledger]] | None = None

    @classmethod
    def from_checkpoint(
        cls, logs: PipelineLogs, resources: ExitStack, scheduler: ReplayScheduler, scores_path: Path | None = None
    ) -> Trainer:
        """Apply any pending rewind, load the checkpoint, plan the reads, checkpoint that plan, and return the trainer.

        Args:
            logs: The pipeline's logs. The caller holds the locks of its state and model directories.
            resources: Closes the files that the trainer appends to.
            scheduler: The replay scheduler of the training loop.
            scores_path: The CSV file for each impression's served probability, or None to write none.

        Raises:
            IncompatibleCheckpointError: The checkpoint was trained with other settings.
            InputError: A log cannot be used.
            RestartFromCheckpoint: A file that had been learned was rewritten, and an earlier checkpoint is restored.
            StorageError: No checkpoint can be loaded, or a file cannot be written.
        """
        pipeline = logs.pipeline
        state = StateDirectory.from_pipeline(pipeline)
        apply_pending_rewind(pipeline)
        checkpoint = recover_checkpoint(pipeline)
        resume_point = checkpoint.learner.resume_point
        if pipeline.follow or not state.checkpoint.exists():
            state.run_start_checkpoint.unlink(missing_ok=True)
        is_resuming_finite_run = state.run_start_checkpoint.exists()
        checkpoint.needs_exact_plan &= is_resuming_finite_run
        # A live replay plans the streams too. Read in arrival order, their stragglers would be late again.
        is_live_replay = bool(pipeline.follow) and resume_point.max_watermark < checkpoint.replay_until
        changes = logs.plan_reads(checkpoint.offsets, resume_point, checkpoint.needs_exact_plan or is_live_replay)
        logs.close()  # on Storm, only the spouts read from here on

        rejects_file = AppendOnlyFile(state.rejected_rows, checkpoint.file_lengths.get(_REJECTS_LENGTH_KEY, 0))
        resources.enter_context(closing(rejects_file))
        scores_file = None
        if scores_path:
            scores_length = checkpoint.file_lengths.get(str(scores_path), 0)
            scores_file = resources.enter_context(closing(ScoresFile(scores_path, scores_length)))
        trainer = cls(logs, checkpoint, scheduler, rejects_file, scores_file)
        for log_name, log_changes in changes.items():
            for uri in log_changes.deleted_uris:
                _logger.warning("%s is missing, so its rows that were still in the join window cannot be joined.", uri)
            for offsets in log_changes.replaced:
                trainer._late_data.record_replaced_file(log_name, offsets, resume_point.max_watermark)
        if scheduler.requests:
            trainer._start_replay()
        if scores_file and trainer.learner.example_count and not scores_file.is_resumed:
            _logger.warning(
                "This run resumes at %s, so %s will contain only the later impressions. To score all, delete %s first.",
                format_time(trainer.learner.watermark),
                scores_path,
                state.path,
            )

        trainer.write_checkpoint()
        if not pipeline.follow and not is_resuming_finite_run:
            write_atomically(state.run_start_checkpoint, state.checkpoint.read_bytes())
        return trainer

    @property
    def is_replaying(self) -> bool:
        """Whether the job has gone back to an earlier checkpoint, and is still behind the model in service."""
        return self.learner.watermark < self._replay_until

    def record_progress(self, report: ReadProgress) -> None:
        """Record the offsets, late rows and rejected rows of `report`. Call it before its rows reach `apply_batch`."""
        if report.needs_exact_plan:
            self._misordered_log_name = report.log_name
        log_offsets = self.offsets[report.log_name]
        new_partition_ids = set()
        for partition_id, uri, offset_range in report.offset_ranges:
            if partition_id not in log_offsets.partitions:
                log_offsets.partitions[partition_id] = PartitionOffsets(
                    uri, offset_range.start, offset_range.first_line
                )
                new_partition_ids.add(partition_id)
            log_offsets.partitions[partition_id].uri = uri
            log_offsets.partitions[partition_id].record_range(offset_range)
        if report.top_times_ms:
            log_offsets.top_times_ms = merge_top_times(log_offsets.top_times_ms, report.top_times_ms)
        self._late_data.record_progress(report, new_partition_ids)
        if report.rejected_rows:
            self._write_rejected_rows(report.rejected_rows)
        if report.stable_watermark is not None:
            self._stable_watermark = min(self._stable_watermark, report.stable_watermark)
        self.source_monitor.record_progress(report)

    def apply_batch(self, joined: StreamBatch) -> None:
        """Learn `joined`, the join's next output. If it crosses the stable watermark, checkpoint exactly there.

        Raises:
            RestartFromCheckpoint: Late data must be replayed first, or the reads must be planned again.
        """
        self._restart_if_required()
        if self.is_replaying and joined.watermark > self._input_watermark:
            self._scheduler.record_replay_progress()
        self._input_watermark = joined.watermark
        while self._replay_boundaries and self._replay_boundaries[0] <= min(joined.watermark, self._stable_watermark):
            earlier_rows, joined = joined.split(self._replay_boundaries.pop(0))
            self._learn_batch(earlier_rows)
            self.write_checkpoint()
        if joined.watermark > self._stable_watermark and not self._is_past_stable_watermark:
            stable_rows, joined = joined.split(self._stable_watermark)
            self._learn_batch(stable_rows)
            self.write_checkpoint()
            self._is_past_stable_watermark = True
        self._learn_batch(joined)

    def run_periodic_tasks(self) -> None:
        """Write the status, publish a model and write a checkpoint, each if it is due.

        Raises:
            RestartFromCheckpoint: An operator has requested a rewind.
        """
        if read_pending_rewind(self._state):
            raise RestartFromCheckpoint
        self.source_monitor.update_pause_state()
        job_state: JobState = "paused" if self.source_monitor.is_paused else "running"
        if self._status_reporter.is_due(job_state, self.source_monitor.pause_reason):
            self._status_reporter.report_status(
                job_state, self.source_monitor.pause_reason, self.build_ledgers(), bool(self._scheduler.requests)
            )
        if not self.is_replaying and self._publisher.is_due(self.source_monitor.is_live):
            self._publisher.publish_version(self.build_ledgers())
        if self._is_checkpoint_due():
            self.write_checkpoint()

    def write_checkpoint(self) -> None:
        """Replace the checkpoint and update the history, except past the stable watermark or before a replay."""
        if self._is_past_stable_watermark or self._scheduler.requests:
            return
        replay_start_ms = 1000 * self.logs.get_replay_start(self.learner.resume_point, self.offsets.values())
        for log_offsets in self.offsets.values():
            for partition_offsets in log_offsets.partitions.values():
                partition_offsets.drop_ranges_before(replay_start_ms)
        file_lengths = {_REJECTS_LENGTH_KEY: self._rejects_file.sync()}
        if self._scores_file:
            file_lengths[str(self._scores_file.path)] = self._scores_file.sync()
        checkpoint = Checkpoint(
            self._config_fingerprint,
            self.offsets,
            self.learner.get_state(),
            file_lengths,
            self._replay_until,
            self._is_plan_exact,
        )
        CHECKPOINT_FORMAT.write(self._state.checkpoint, checkpoint)
        self._history.retain_checkpoint(self._state.checkpoint, self.learner.watermark)
        self._late_data.record_checkpoint(self.learner.watermark)
        self._last_checkpoint_time = time.monotonic()
        self._checkpointed_progress = self._get_progress()

    def end_run(self) -> ModelMetadata:
        """Checkpoint, publish, and return the model's metadata. Unless the logs have ended, the next run resumes.

        Before or during a replay, nothing is published, and the metadata is that of the newest version.

        Raises:
            RestartFromCheckpoint: The logs have ended, and a replay was requested during the last batch.
            InputError: The run has rejected all new rows of a log.
        """
        is_final = self.learner.watermark >= END_OF_TIME
        if is_final:
            self._restart_if_required()
        self.write_checkpoint()
        is_outdated = self.is_replaying or self._scheduler.requests
        if is_outdated and (versions := ModelRegistry(Path(self._pipeline.models)).list_metadata()):
            metadata = structs.replace(versions[0], is_final=False)
        else:
            metadata = self._publisher.publish_version(self.build_ledgers(), is_final)
        if is_final:
            self._state.run_start_checkpoint.unlink(missing_ok=True)
        self._status_reporter.report_status(
            "finished" if is_final else "stopped", "", self.build_ledgers(), bool(self._scheduler.requests)
        )
        return metadata

    def build_ledgers(self) -> dict[str, Ledger]:
        """Return the ledger of each objective, by name."""
        read_counts = {log_name: log_offsets.get_total_counts() for log_name, log_offsets in self.offsets.items()}
        return {
            name: build_ledger(read_counts, objective_learner.join_totals, objective_learner.objective)
            for name, objective_learner in self.learner.objectives.items()
        }

    def build_click_ledger(self) -> Ledger:
        """Return the ledger of the click objective."""
        return self.build_ledgers()[CLICK]

    def format_progress(self) -> str:
        """Return one line with the number of impressions read and the event time that learning has reached."""
        if self.source_monitor.is_paused:
            activity = "paused"
        elif learned_until := self.learner.objectives[CLICK].learned_until:
            activity = f"learned to {format_time(learned_until)}"
        else:
            activity = "reading"
        impression_count = self.build_click_ledger()[IMPRESSIONS]["read"]
        return f"{impression_count:,} impressions, {activity}"

    def _list_replay_boundaries(self) -> list[int]:
        """Return the seconds at which a replay checkpoints to refill the history, which bounds the next replay."""
        if not self.is_replaying:
            return []
        partitions = [*log_offsets.partitions.values() for log_offsets in self.offsets.values()]
        first_ms = min((partition.first_ms for partition in partitions if partition.last_ms), default=0)
        start_second = max(self.learner.watermark, first_ms // 1000)
        return [second for second in list_retained_boundaries(self._replay_until) if second > start_second]

    def _restart_if_required(self) -> None:
        self._late_data.record_skipped_outages(self.learner)
        if self._scheduler.is_due:
            self._start_replay()
        if self._misordered_log_name:
            self._restart_with_exact_plan(self._misordered_log_name)
        if self._late_data.has_rewritten_files and not self._scheduler.requests:  # no replay is possible
            self.write_checkpoint()
            raise RestartFromCheckpoint

    def _start_replay(self) -> None:
        """Restore a checkpoint for the pending requests and raise `RestartFromCheckpoint`, if there is a usable one."""
        replay_until = max(self._replay_until, min(self.learner.watermark, self._stable_watermark))
        if self._late_data.rewind_job(self.learner.resume_point, replay_until):
            raise RestartFromCheckpoint

    def _restart_with_exact_plan(self, log_name: str) -> NoReturn:
        """Restore the run's first checkpoint, and have its reads planned from all rows."""
        _logger.warning("The log `%s` has rows out of order, so this run restarts and sorts them.", log_name)
        checkpoint = load_checkpoint(self._state.run_start_checkpoint, self._pipeline)
        checkpoint.needs_exact_plan = True
        self._history.delete_checkpoints(min_watermark=checkpoint.learner.resume_point.max_watermark + 1)
        CHECKPOINT_FORMAT.write(self._state.checkpoint, checkpoint)
        raise RestartFromCheckpoint

    def _write_rejected_rows(self, rows: list[RejectedRow]) -> None:
        self._rejects_file.append(msgspec.json.Encoder().encode_lines(rows))
        if not self._has_logged_rejected_row:
            self._has_logged_rejected_row = True
            _logger.warning("%s Rejected rows are written to %s.", rows[0], self._rejects_file.path)

    def _learn_batch(self, joined: StreamBatch) -> None:
        self.learner.apply(joined)
        if self._scores_file:
            self._scores_file.append_scores(self.learner.objectives[CLICK].served_scores)

    def _is_checkpoint_due(self) -> bool:
        has_interval_passed = time.monotonic() - self._last_checkpoint_time >= self._pipeline.publish.checkpoint_every
        return has_interval_passed and self._get_progress() != self._checkpointed_progress

    def _get_progress(self) -> tuple[ResumePoint, dict[str, Ledger]]:
        """Return a value that changes whenever rows are read or learned."""
        return self.learner.resume_point, self.build_ledgers()
