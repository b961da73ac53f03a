"""Find the problems of a job's logs, from its recent row counts and its open outages."""

from collections.abc import Iterator, Mapping

from clicktide.config.objectives import CLICK, Objective
from clicktide.config.pipeline import PipelineConfig
from clicktide.config.sources import CLICKS, IMPRESSIONS
from clicktide.core.errors import InputError
from clicktide.core.time_format import HOUR, format_time
from clicktide.labeling.outages import Outage
from clicktide.metrics.ledger_arithmetic import compute_click_rate, compute_fraction
from clicktide.training.skips import format_skip_command
from clicktide.training.state_directory import StateDirectory
from clicktide.training.status import DataProblem, ObjectiveStatus

MAX_LATE_FRACTION = 0.01
MAX_REJECTED_FRACTION = 0.05
MAX_DUPLICATE_FRACTIONS = {IMPRESSIONS: 0.2, CLICKS: 0.5}
MIN_JOINED_FRACTION = 0.5  # of the clicks that the coverage predicts to join
MIN_CLICK_RATE_RATIO = 0.2  # the recent joined click rate, relative to the earlier one
MIN_OUTAGE_SECONDS = 300  # the click log of a finite run often ends a little before the impression log

_MIN_AFFECTED_ROWS = 10
_MIN_TESTED_CLICKS = 100
_MIN_REJECTED_RUN_ROWS = 3  # the partly written last line of a file is rejected until it is complete

_OUTAGE_CAUSES = {
    "silence": "no click has joined an impression. Check the log's writers",
    "collapse": "under a tenth of the usual clicks join. Check the log's writers",
    "orphans": "the missing clicks are orphans. Check that both logs still have the same IDs and the same clock",
    "partitions": "the missing clicks are those of partitions that stopped. Check the log's writers",
}


class DataProblemFinder:
    """Describes the problems of the logs of `pipeline`.

    Args:
        pipeline: The job's settings.
        latest_late_seconds: The event time of the latest late row of each log. The caller keeps it up to date.
    """

    def __init__(self, pipeline: PipelineConfig, latest_late_seconds: Mapping[str, int]) -> None:
        self._pipeline = pipeline
        self._latest_late_seconds = latest_late_seconds

    def find_problems(
        self, objective: Objective, status: ObjectiveStatus, outage: Outage | None, is_replay_pending: bool
    ) -> list[DataProblem]:
        """Return the problems that the `status` and the open `outage` of `objective` show.

        If `is_replay_pending`, late rows are ignored.
        """
        problems: list[DataProblem] = []
        for side, counts in status.recent_ledger.items():
            log_name = IMPRESSIONS if side == IMPRESSIONS else objective.log_name
            checked_counts = counts | {"late": 0} if is_replay_pending else counts
            problems += self._iter_row_problems(
                log_name, checked_counts, MAX_DUPLICATE_FRACTIONS[side], status.learned_until
            )
        if outage and outage.end_second - outage.start_second >= MIN_OUTAGE_SECONDS:
            return [self._describe_outage(objective, outage), *problems]
        return problems + list(_iter_join_problems(objective, status))

    def _iter_row_problems(
        self, log_name: str, counts: dict[str, int], max_duplicate_fraction: float, learned_until: int
    ) -> Iterator[DataProblem]:
        late_until = self._latest_late_seconds.get(log_name, learned_until) + 1
        skip_command = format_skip_command(self._pipeline.file, log_name, late_until)
        remedies = {
            "late": "They arrived behind the watermark and have not been replayed. Raise `join.lateness`, or keep the "
            f"logs for longer. To accept the loss, run: {skip_command}",
            "rejected": f"{StateDirectory.from_pipeline(self._pipeline).rejected_rows} has the reason for each. "
            "Correct the log's writer, or the log's settings.",
            "duplicate": "Check that no file is delivered twice, and that `id` identifies a single impression.",
        }
        limits = {"late": MAX_LATE_FRACTION, "rejected": MAX_REJECTED_FRACTION, "duplicate": max_duplicate_fraction}
        for outcome, limit in limits.items():
            fraction = compute_fraction(counts, outcome) or 0
            if fraction > limit and counts[outcome] >= _MIN_AFFECTED_ROWS:
                message = f"{fraction:.0%} of the recent rows of `{log_name}` are {outcome}. {remedies[outcome]}"
                yield DataProblem(f"{log_name} {outcome}", message, log_name, late_until if outcome == "late" else None)

    def _describe_outage(self, objective: Objective, outage: Outage) -> DataProblem:
        log_name = objective.log_name
        message = (
            f"`{log_name}` has had {'a partial' if outage.is_partial else 'an'} outage{_format_objective(objective)} "
            f"since {format_time(outage.start_second)}: {_OUTAGE_CAUSES[outage.cause]}. That time is not learned "
            "unless its clicks arrive. To accept the loss, run: "
            f"{format_skip_command(self._pipeline.file, log_name, outage.end_second)}"
        )
        return DataProblem(f"{objective.name} outage", message, log_name, skip_until=outage.end_second)


def require_valid_new_rows(pipeline: PipelineConfig, statuses: Mapping[str, ObjectiveStatus]) -> None:
    """Raise `InputError` if all recent rows of a log were rejected. `statuses` has each objective of `pipeline`."""
    for objective in pipeline.resolved_objectives:
        for side, counts in statuses[objective.name].recent_ledger.items():
            if counts["rejected"] >= _MIN_REJECTED_RUN_ROWS and compute_fraction(counts, "rejected") == 1:
                log_name = IMPRESSIONS if side == IMPRESSIONS else objective.log_name
                raise InputError(
                    f"All {counts['rejected']:,} new rows of `{log_name}` were rejected. "
                    f"{StateDirectory.from_pipeline(pipeline).rejected_rows} has the reason for each."
                )


def _iter_join_problems(objective: Objective, status: ObjectiveStatus) -> Iterator[DataProblem]:
    log_name = objective.log_name
    counts = status.recent_ledger[CLICKS]
    expected_count = status.coverage * (counts["joined"] + counts["orphan"])
    if expected_count >= _MIN_TESTED_CLICKS and counts["joined"] < MIN_JOINED_FRACTION * expected_count:
        yield DataProblem(
            f"{objective.name} orphans",
            f"{compute_fraction(counts, 'orphan'):.0%} of the recent rows of `{log_name}`"
            f"{_format_objective(objective)} are orphans. Check that no impressions are missing, and that both logs "
            "have the same IDs and the same clock.",
            log_name,
        )
    earlier_rate = compute_click_rate(status.baseline)
    # With a long window, the recent clicks are mostly those of earlier impressions.
    if objective.join.window > HOUR or not earlier_rate:
        return
    has_enough_impressions = earlier_rate * status.recent_ledger[IMPRESSIONS]["unclicked"] >= _MIN_TESTED_CLICKS
    # The impressions that are `open` or `unlabelled` may have clicks that have not been read.
    labeled_rate = counts["joined"] / max(counts["joined"] + status.recent_ledger[IMPRESSIONS]["unclicked"], 1)
    if has_enough_impressions and labeled_rate < MIN_CLICK_RATE_RATIO * earlier_rate:
        yield DataProblem(
            f"{objective.name} click rate",
            f"The joined rate of `{log_name}`{_format_objective(objective)} has fallen from {earlier_rate:.2%} to "
            f"{labeled_rate:.2%}, and this is learned. If clicks were lost, run `clicktide rewind --exclude`.",
            log_name,
        )


def _format_objective(objective: Objective) -> str:
    return "" if objective.name in (CLICK, objective.log_name) else f" for {objective.name}"
