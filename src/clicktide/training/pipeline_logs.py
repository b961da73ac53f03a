"""Build the source, the row validator and the reader of each log from a pipeline's settings."""

import time
from collections.abc import Iterable, Sequence

from clicktide.config.objectives import Objective
from clicktide.config.pipeline import PipelineConfig
from clicktide.config.sources import IMPRESSIONS
from clicktide.core.watermarks import ResumePoint
from clicktide.features.impression_encoder import ImpressionEncoder
from clicktide.ingest.clock import Clock
from clicktide.ingest.event_encoder import EventEncoder
from clicktide.ingest.offsets import LogOffsets
from clicktide.ingest.planning import FileChanges, plan_reads
from clicktide.ingest.reader import LogReader
from clicktide.ingest.row_validation import RowEncoder, RowValidator
from clicktide.sources.base import Partition, Source
from clicktide.sources.log_source import LogSource
from clicktide.training.state_directory import StateDirectory


class PipelineLogs:
    """The open logs of a pipeline: the impression log, and the feedback log of each objective.

    Args:
        pipeline: The pipeline's settings.
        keep_ids: Whether impressions keep their raw ID, which the `--scores` file needs.
        impression_encoder: The encoder of impression rows. By default it hashes the pipeline's features.
        objectives: The objectives whose logs to open. By default, all of the pipeline's.

    Attributes:
        pipeline: The pipeline's settings.
        objectives: The objectives whose logs are open.
        log_names: The names of the open logs, the impression log's first.

    >>> from contextlib import closing
    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> with closing(PipelineLogs(load_pipeline(Path("pipeline.yaml")))) as logs:
    ...     logs.log_names
    ['impressions', 'clicks', 'buy']
    """

    def __init__(
        self,
        pipeline: PipelineConfig,
        keep_ids: bool = False,
        impression_encoder: RowEncoder | None = None,
        objectives: Sequence[Objective] = (),
    ) -> None:
        self.pipeline = pipeline
        self.objectives = objectives or pipeline.resolved_objectives
        self.log_names = list(dict.fromkeys([IMPRESSIONS, *(objective.log_name for objective in self.objectives)]))
        self._open_logs: dict[str, tuple[Source, RowValidator]] = {}
        for log_name in self.log_names:
            validator = create_row_validator(pipeline, log_name, self.objectives, impression_encoder, keep_ids)
            source = LogSource(pipeline.get_source(log_name), validator.columns, bool(pipeline.follow))
            self._open_logs[log_name] = (source, validator)

    def get_replay_start(self, resume_point: ResumePoint, offsets: Iterable[LogOffsets] = ()) -> int:
        """Return the second from which logs must be read again to rebuild the join's state at `resume_point`.

        It is earlier if one of the logs with `offsets` has truncated timestamps.
        """
        replay_seconds = max(objective.join.replay_seconds for objective in self.objectives)
        time_resolution = max((log_offsets.time_resolution for log_offsets in offsets), default=0)
        return max(resume_point.min_watermark - replay_seconds - time_resolution, 0)

    def plan_reads(
        self, offsets: dict[str, LogOffsets], resume_point: ResumePoint, is_exact: bool = False
    ) -> dict[str, FileChanges]:
        """Plan `offsets` to the current end of each log for a run from `resume_point`, and return each log's changes.

        With `is_exact`, every row is scanned. That is required after a reader finds rows out of order in a range that
        was planned from a sample, and to read the backlog of a live stream in event-time order.

        Raises:
            InputError: A log cannot be used.
        """
        replay_start = self.get_replay_start(resume_point, offsets.values())
        follow = bool(self.pipeline.follow)
        return plan_reads(self._open_logs, offsets, resume_point.max_watermark, replay_start, follow, is_exact)

    def list_partitions(self, log_name: str, offsets: LogOffsets) -> dict[str, Partition]:
        """Return the partitions of `log_name` by ID, including the files in `offsets` that rotation has renamed."""
        source, _ = self._open_logs[log_name]
        return source.list_partitions(offsets.uris)

    def create_reader(
        self,
        log_name: str,
        offsets: LogOffsets,
        resume_point: ResumePoint,
        task_index: int = 0,
        task_count: int = 1,
        clock: Clock = time,
    ) -> LogReader:
        """Return a reader of one log.

        Args:
            log_name: The log to read.
            offsets: That log's read plan.
            resume_point: How far the logs have already been learned.
            task_index: Which of the log's readers this is. Each reads a subset of the partitions.
            task_count: The number of readers of the log.
            clock: The wall clock.
        """
        source, validator = self._open_logs[log_name]
        return LogReader(
            log_name,
            source,
            validator,
            offsets,
            resume_watermark=resume_point.max_watermark,
            replay_start=self.get_replay_start(resume_point, [offsets]),
            lateness=self.pipeline.join.lateness,
            follow=bool(self.pipeline.follow),
            spill_directory=StateDirectory.from_pipeline(self.pipeline).spill,
            task_index=task_index,
            task_count=task_count,
            clock=clock,
        )

    def close(self) -> None:
        """Close the connections of every source. The sources stay usable."""
        for source, _ in self._open_logs.values():
            source.close()


def create_row_validator(
    pipeline: PipelineConfig,
    log_name: str,
    objectives: Sequence[Objective],
    impression_encoder: RowEncoder | None = None,
    keep_ids: bool = False,
) -> RowValidator:
    """Return the validator of one log's rows.

    Args:
        pipeline: The pipeline's settings.
        log_name: The log whose rows to validate.
        objectives: A feedback log's rows are encoded for those of these objectives that read it.
        impression_encoder: The encoder of impression rows. By default it hashes the pipeline's features.
        keep_ids: Whether impressions keep their raw ID.
    """
    source_config = pipeline.get_source(log_name)
    lateness = pipeline.join.lateness
    if log_name == IMPRESSIONS:
        return RowValidator(source_config, lateness, impression_encoder or ImpressionEncoder(pipeline), keep_ids)
    log_objectives = [objective for objective in objectives if objective.log_name == log_name]
    return RowValidator(source_config, lateness, EventEncoder(log_objectives))
