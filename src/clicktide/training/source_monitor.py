"""Track the read progress of each log, and report when a stalled or idle log has paused learning."""

import logging
import time
from collections.abc import Mapping

from clicktide.config.objectives import CLICK
from clicktide.config.pipeline import PipelineConfig
from clicktide.config.sources import CLICKS, IMPRESSIONS
from clicktide.core.time_format import format_time
from clicktide.ingest.bulk_end import compute_log_ends_ms
from clicktide.ingest.clock import Clock
from clicktide.ingest.offsets import LogOffsets
from clicktide.ingest.progress import ReaderHints, ReadProgress
from clicktide.training.sibling_delay import SiblingDelay
from clicktide.training.skips import format_skip_command
from clicktide.training.state_directory import StateDirectory

_IDLE_TIMEOUT_SECONDS = 30
_LAGGING_IDLE_TIMEOUT_SECONDS = 2  # for a feedback log that is at least `_MIN_LAG_SECONDS` behind the impressions
_MIN_LAG_SECONDS = 30  # of event time
_STALL_WARNING_INTERVAL_SECONDS = 30
_logger = logging.getLogger(__name__)


class SourceMonitor:
    """Collects the progress reports of the readers of `pipeline`, and derives their hints and the pause state.

    A log is *stalled* if its reader cannot continue. A feedback log is *idle* if it has no new rows while the
    impression log has. Either pauses learning.

    Args:
        pipeline: The pipeline's settings.
        offsets: The offsets of each log, which the caller keeps up to date. Without them, no time is an outlier.
        sibling_delays: The delay for the new files of each log.
        clock: The wall clock.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> from clicktide.ingest.progress import Stall
    >>> monitor = SourceMonitor(load_pipeline(Path("pipeline.yaml")))
    >>> monitor.record_progress(ReadProgress("clicks", stall=Stall("Cannot read feedback.tsv.")))
    >>> monitor.update_pause_state()
    >>> monitor.is_paused, monitor.pause_reason
    (True, 'Cannot read feedback.tsv.')
    """

    def __init__(
        self,
        pipeline: PipelineConfig,
        offsets: Mapping[str, LogOffsets] | None = None,
        sibling_delays: Mapping[str, SiblingDelay] | None = None,
        clock: Clock = time,
    ) -> None:
        self._offsets = offsets or {}
        self._sibling_delays = {} if sibling_delays is None else sibling_delays
        self._clock = clock
        self._lateness_ms = 1000 * pipeline.join.lateness
        self._state = StateDirectory.from_pipeline(pipeline)
        self._pipeline_file = pipeline.file
        self._feedback_log_names = pipeline.log_names[1:]
        # The latest report of each reader, by log name and task index.
        self._reports: dict[str, dict[int, ReadProgress]] = {log_name: {} for log_name in pipeline.log_names}
        self._last_advance_times = dict.fromkeys(pipeline.log_names, self._clock.monotonic())
        self._log_ends_ms = self._compute_log_ends_ms()
        self._idle_reasons: dict[str, str] = {}
        self._stall_reason = ""
        self._stall_warning_time = 0.0

    @property
    def is_paused(self) -> bool:
        """Whether a log was stalled or idle at the last `update_pause_state`."""
        return bool(self.pause_reason)

    @property
    def pause_reason(self) -> str:
        """The cause of the pause and its remedy, or "" if learning is not paused."""
        return self._stall_reason or next(iter(self._idle_reasons.values()), "")

    @property
    def is_live(self) -> bool:
        """Whether the job has caught up with a live log, so that learning waits for new rows."""
        return any(self._is_drained(log_name) for log_name in self._reports)

    def record_progress(self, report: ReadProgress) -> None:
        """Store `report` as the latest of its reader."""
        previous_ms = self._get_reached_ms(report.log_name)
        self._reports[report.log_name][report.task_index] = report
        self._log_ends_ms = self._compute_log_ends_ms()
        if self._get_reached_ms(report.log_name) != previous_ms:
            self._last_advance_times[report.log_name] = self._clock.monotonic()

    def get_reader_hints(self, log_name: str) -> ReaderHints:
        """Return the hints for the readers of `log_name`."""
        other_log_names = self._feedback_log_names if log_name == IMPRESSIONS else [IMPRESSIONS]
        other_log_ms = max(map(self._get_latest_ms, other_log_names))
        sibling_delay = self._sibling_delays.get(log_name)
        return ReaderHints(
            this_log_ms=self._get_latest_ms(log_name),
            other_log_ms=other_log_ms,
            skips=self._state.list_skip_end_seconds(log_name),
            log_end_ms=self._log_ends_ms.get(log_name, 0),
            sibling_delay_seconds=sibling_delay.seconds if sibling_delay else 0,
        )

    def update_pause_state(self) -> None:
        """Update `pause_reason` from the latest reports, and log a warning when learning pauses or resumes."""
        self._update_stall_state()
        for log_name in self._feedback_log_names:
            self._update_idle_state(log_name)

    def _update_stall_state(self) -> None:
        reports = (report for log_reports in self._reports.values() for report in log_reports.values())
        reason = max(map(self._describe_stall, reports), default="")
        if reason == self._stall_reason:
            return
        if not reason:
            _logger.warning("Learning has resumed: the logs can be read again.")
            self._stall_reason = ""
        elif (
            not self._stall_reason
            or self._clock.monotonic() - self._stall_warning_time > _STALL_WARNING_INTERVAL_SECONDS
        ):
            _logger.warning("Learning is paused. %s", reason)
            self._stall_reason = reason
            self._stall_warning_time = self._clock.monotonic()

    def _describe_stall(self, report: ReadProgress) -> str:
        if not report.stall:
            return ""
        if report.stall.skip_until is None:
            return report.stall.reason
        command = format_skip_command(self._pipeline_file, report.log_name, report.stall.skip_until)
        return f"{report.stall.reason} To continue without them, run: {command}"

    def _update_idle_state(self, log_name: str) -> None:
        impression_second = self._get_reached_ms(IMPRESSIONS) // 1000
        feedback_second = self._get_reached_ms(log_name) // 1000
        is_idle = not self._stall_reason and self._is_idle(log_name, lag_seconds=impression_second - feedback_second)
        display_name = CLICK if log_name == CLICKS else log_name
        if is_idle and log_name not in self._idle_reasons:
            idle_since = format_time(feedback_second) if feedback_second else "the start"
            command = format_skip_command(self._pipeline_file, log_name, impression_second + 1)
            self._idle_reasons[log_name] = (
                f"the {display_name} log has been silent since {idle_since}, while impressions continue to arrive. "
                f"Learning resumes at its next row or heartbeat. To skip the missing rows, run: {command}"
            )
            _logger.warning("Learning is paused: %s", self._idle_reasons[log_name])
        elif not is_idle and log_name in self._idle_reasons:
            del self._idle_reasons[log_name]
            _logger.warning(
                "Learning has resumed: the %s log has reached %s.", display_name, format_time(feedback_second)
            )

    def _is_idle(self, log_name: str, lag_seconds: int) -> bool:
        """Return whether the feedback log `log_name`, which is `lag_seconds` behind the impressions, has timed out."""
        if any(report.is_awaiting_rows for report in self._reports[log_name].values()):
            return False
        has_newer_impressions = lag_seconds > 0 or not self._is_drained(IMPRESSIONS)
        timeout_seconds = _LAGGING_IDLE_TIMEOUT_SECONDS if lag_seconds >= _MIN_LAG_SECONDS else _IDLE_TIMEOUT_SECONDS
        idle_seconds = self._clock.monotonic() - self._last_advance_times[log_name]
        return self._is_drained(log_name) and has_newer_impressions and idle_seconds >= timeout_seconds

    def _compute_log_ends_ms(self) -> dict[str, int]:
        top_times = {log_name: offsets.top_times_ms for log_name, offsets in self._offsets.items()}
        return compute_log_ends_ms(top_times, self._lateness_ms, 1000 * self._clock.time())

    def _get_reached_ms(self, log_name: str) -> int:
        """Return the event time that the rows of `log_name` without outliers, or a skip, have reached."""
        rows_end_ms = self._log_ends_ms.get(log_name) or self._get_latest_ms(log_name)
        return max([rows_end_ms, *(report.skip_ms for report in self._reports[log_name].values())])

    def _get_latest_ms(self, log_name: str) -> int:
        reports = list(self._reports[log_name].values())  # a copy, because the prefetch thread also calls this
        return max((report.latest_ms for report in reports), default=0)

    def _is_drained(self, log_name: str) -> bool:
        """Return whether `log_name` is a live log whose readers have all reached its current end."""
        reports = self._reports[log_name].values()
        return bool(reports) and all(report.is_drained and report.stable_watermark is None for report in reports)
