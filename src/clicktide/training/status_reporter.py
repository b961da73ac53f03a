"""Build the job's status from the Learner, and keep the status file up to date."""

import logging
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from clicktide.config.pipeline import PipelineConfig
from clicktide.core.arrays import Array
from clicktide.core.errors import StorageError
from clicktide.join.counts import JoinCounter
from clicktide.learners.learner import Learner
from clicktide.learners.objective import ObjectiveLearner
from clicktide.metrics.classification import ClassificationMetrics
from clicktide.metrics.types import Ledger, MetricSummary
from clicktide.training.data_problems import DataProblemFinder, require_valid_new_rows
from clicktide.training.recent_rows import RecentRowTracker
from clicktide.training.state_directory import StateDirectory
from clicktide.training.status import DataProblem, JobState, JobStatus, ObjectiveStatus, read_status, write_status

_RECENT_WINDOW_SECONDS = 3600  # of event time
_SNAPSHOT_INTERVAL_SECONDS = 600  # of event time
_WRITE_INTERVAL_SECONDS = 2

_logger = logging.getLogger(__name__)


class _MetricsSnapshot(NamedTuple):
    learned_until: int
    histogram: Array

    @classmethod
    def from_learner(cls, learner: ObjectiveLearner) -> _MetricsSnapshot:
        return cls(learner.learned_until, learner.metrics.histogram.copy())


class StatusReporter:
    """Writes the status of `learner` to the state directory of `pipeline`, and logs each new problem of its logs.

    `latest_late_seconds` is as for `DataProblemFinder`.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> from clicktide.learners.learner import LearnerState
    >>> from clicktide.training.status import read_status
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> reporter = StatusReporter(pipeline, Learner(pipeline, LearnerState()), latest_late_seconds={})
    >>> reporter.report_status("running", "", ledgers={"click": {}})
    >>> read_status(StateDirectory.from_pipeline(pipeline)).state
    'running'
    """

    def __init__(self, pipeline: PipelineConfig, learner: Learner, latest_late_seconds: Mapping[str, int]) -> None:
        self._pipeline = pipeline
        self._learner = learner
        self._state = StateDirectory.from_pipeline(pipeline)
        previous_status = None
        with suppress(StorageError):
            previous_status = read_status(self._state)
        self._recent_rows = RecentRowTracker(previous_status, bool(pipeline.follow))
        self._problem_finder = DataProblemFinder(pipeline, latest_late_seconds)
        self._problems = previous_status.data_problems if previous_status else []
        self._logged_problem_kinds: set[str] = set()
        self._last_write_time = 0.0
        self._last_state_and_reason: tuple[JobState, str] | None = None
        self._snapshots = {
            name: deque([_MetricsSnapshot.from_learner(objective_learner)])
            for name, objective_learner in learner.objectives.items()
        }

    def is_due(self, job_state: JobState, reason: str) -> bool:
        """Return whether `job_state` or `reason` differs from the last report, or the write interval has passed."""
        has_changed = (job_state, reason) != self._last_state_and_reason
        return has_changed or time.monotonic() - self._last_write_time >= _WRITE_INTERVAL_SECONDS

    def report_status(
        self, job_state: JobState, reason: str, ledgers: dict[str, Ledger], is_replay_pending: bool = False
    ) -> None:
        """Write the status file, with `job_state`, the `reason` for a pause, and each objective in `ledgers`.

        If `is_replay_pending`, late rows are about to be learned, and so are not a problem.

        Raises:
            StorageError: The file cannot be written.
            InputError: The run has finished, and it rejected all new rows of a log.
        """
        is_finished = job_state == "finished"
        baselines = self._recent_rows.select_baselines(ledgers, time.monotonic(), is_finished)
        objectives = {
            name: self._build_objective_status(name, ledger, baselines.get(name, {}))
            for name, ledger in ledgers.items()
        }
        if is_finished or self._pipeline.follow:  # a finite run reads its late rows first, so it is checked at its end
            self._update_problems(objectives, is_replay_pending)
        status = JobStatus(
            state=job_state,
            reason=reason,
            is_following=bool(self._pipeline.follow),
            written_timestamp=time.time(),
            objectives=objectives,
            data_problems=self._problems,
        )
        write_status(self._state, status)
        self._last_state_and_reason = (job_state, reason)
        self._last_write_time = time.monotonic()
        if is_finished and self._recent_rows.has_new_rows(ledgers):
            require_valid_new_rows(self._pipeline, objectives)

    def _update_problems(self, statuses: dict[str, ObjectiveStatus], is_replay_pending: bool) -> None:
        problems: dict[str, DataProblem] = {}
        for name, status in statuses.items():
            objective = self._learner.objectives[name].objective
            outage = self._learner.get_open_outage(name)
            for problem in self._problem_finder.find_problems(objective, status, outage, is_replay_pending):
                problems.setdefault(problem.kind, problem)
        self._problems = list(problems.values())
        for kind, problem in problems.items():
            if kind not in self._logged_problem_kinds and not problem.is_accepted(self._state):
                _logger.warning("%s", problem.message)
        self._logged_problem_kinds = set(problems)

    def _build_objective_status(self, name: str, ledger: Ledger, baseline: Ledger) -> ObjectiveStatus:
        learner = self._learner.objectives[name]
        self._update_snapshots(name)
        return ObjectiveStatus(
            ledger=ledger,
            learned_until=learner.learned_until,
            window_impressions=_count_window_impressions(learner),
            coverage=learner.coverage,
            overall=learner.summarize_metrics(),
            recent=self._summarize_recent_metrics(name),
            baseline=baseline,
            is_testing_for_outage=self._learner.is_testing_for_outage(name),
        )

    def _update_snapshots(self, name: str) -> None:
        """Add a snapshot if one is due, and keep only the newest of those from before the recent window."""
        learner = self._learner.objectives[name]
        snapshots = self._snapshots[name]
        if learner.learned_until >= snapshots[-1].learned_until + _SNAPSHOT_INTERVAL_SECONDS:
            snapshots.append(_MetricsSnapshot.from_learner(learner))
        while len(snapshots) > 1 and snapshots[1].learned_until <= learner.learned_until - _RECENT_WINDOW_SECONDS:
            snapshots.popleft()

    def _summarize_recent_metrics(self, name: str) -> MetricSummary:
        """Return the metrics of the scores that were added since the oldest snapshot."""
        histogram = self._learner.objectives[name].metrics.histogram
        return ClassificationMetrics(histogram - self._snapshots[name][0].histogram).compute_summary()


def _count_window_impressions(learner: ObjectiveLearner) -> int:
    totals = learner.join_totals.totals or [0] * len(JoinCounter)
    resolved_count = (
        totals[JoinCounter.DUPLICATE_IMPRESSIONS] + totals[JoinCounter.CLOSED_UNCLICKED] + totals[JoinCounter.JOINED]
    )
    return totals[JoinCounter.IMPRESSIONS] - resolved_count
