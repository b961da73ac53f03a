"""Compute each arm's lift over the control from a pipeline's logs. docs/ab.md defines the metrics."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct, field

from clicktide.config.base import normalize_column_name
from clicktide.config.blend import Blend
from clicktide.config.objectives import CLICK
from clicktide.config.pipeline import PipelineConfig
from clicktide.core.errors import ConfigError, InputError, format_suggestion
from clicktide.core.record_batch import END_OF_TIME
from clicktide.core.time_format import format_time
from clicktide.evaluation.replay import replay_logs
from clicktide.experiments.lifts import SAMPLE_RATIO_THRESHOLD, Lift, RatioEstimate, compute_split_p_value
from clicktide.experiments.user_totals import ArmColumns, compute_user_totals
from clicktide.sources.files import read_log_column_names

_MAX_MULTI_ARM_USER_FRACTION = 0.01
_MAX_LISTED_ARMS = 20

type _ArmTotals = dict[str, pl.DataFrame]  # the user totals of one arm, by objective name


class ArmResult(Struct):
    """One arm's size, its planned fraction of the users, and its metrics by name."""

    name: str = field(name="arm")
    user_count: int = field(name="users")
    impression_count: int = field(name="impressions")
    planned_fraction: float = field(name="planned_share")
    metrics: dict[str, Lift] = field(name="metrics")


class AbResult(Struct):
    """The analysis of an A/B test, as `clicktide ab --json` prints it.

    Attributes:
        control: The name of the control arm.
        start: The time of the test's first impression, in ISO 8601.
        arms: The result of each arm. The control is first.
        split_p_value: The p-value of the hypothesis that users were assigned in the planned proportions.
        multi_arm_user_count: The number of users who appear in more than one arm.
        warnings: Signs of an error in assignment or logging, which make the lifts unreliable.
    """

    control: str = field(name="control")
    start: str = field(name="start")
    arms: list[ArmResult] = field(name="arms")
    split_p_value: float = field(name="split_p_value")
    multi_arm_user_count: int = field(name="users_in_several_arms")
    warnings: list[str] = field(name="warnings")


class _RatioMetric(NamedTuple):
    """A metric that divides two columns of an objective's user totals."""

    objective_name: str
    numerator: str
    denominator: str


def analyze_ab_test(
    pipeline: PipelineConfig,
    columns: ArmColumns,
    control: str,
    shares: dict[str, float],
    published_blend: Blend,
    start_second: int = 0,
    end_second: int = END_OF_TIME,
) -> AbResult:
    """Join the logs of `pipeline`, and return each arm's metrics and their lifts over the control.

    Args:
        pipeline: The logs and the objectives.
        columns: The columns to read. `click_price` is read from the click log if that log has it.
        control: The name of the control arm, in any letter case.
        shares: The planned traffic split by arm name, in any unit. It may be empty.
        published_blend: Its split is the plan if `shares` is empty and it has all of the logged arms. If neither
            applies, the plan is an even split.
        start_second: The start of the period to analyze.
        end_second: The exclusive end of that period.

    Raises:
        ConfigError: `control` does not match exactly one arm, `shares` omits an arm, or there are too many arms.
        InputError: A log cannot be used, or the period has fewer than two arms.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> result = analyze_ab_test(pipeline, ArmColumns(arm="format", user="user"), "0", {}, Blend())
    >>> result.control, list(result.arms[1].metrics)
    ('0', ['ctr', 'buy', 'like', 'watch'])
    """
    totals_by_arm, first_second = _read_totals_by_arm(pipeline, columns, start_second, end_second)
    arm_names = _sort_arm_names(list(totals_by_arm), control)
    control_name = arm_names[0]
    planned_shares = _select_planned_shares(arm_names, shares, published_blend)
    planned_weights = np.array([planned_shares.get(name, 1) for name in arm_names], float)
    metrics = _define_metrics(pipeline, has_prices=bool(columns.click_price or columns.impression_price))
    control_estimates = _estimate_metrics(totals_by_arm[control_name], metrics)

    arms = []
    for arm_name, planned_fraction in zip(arm_names, planned_weights / planned_weights.sum(), strict=True):
        if arm_name == control_name:
            lifts = {name: Lift(estimate.value) for name, estimate in control_estimates.items()}
        else:
            estimates = _estimate_metrics(totals_by_arm[arm_name], metrics)
            lifts = {name: estimate.compute_lift(control_estimates[name]) for name, estimate in estimates.items()}
        click_totals = totals_by_arm[arm_name][CLICK]
        arms.append(
            ArmResult(
                name=arm_name,
                user_count=len(click_totals),
                impression_count=int(click_totals["impressions"].sum()),
                planned_fraction=float(planned_fraction),
                metrics=lifts,
            )
        )

    user_hashes = pl.concat([totals[CLICK]["unit"] for totals in totals_by_arm.values()])
    result = AbResult(
        control=control_name,
        start=format_time(first_second),
        arms=arms,
        split_p_value=compute_split_p_value(np.array([arm.user_count for arm in arms]), planned_weights),
        multi_arm_user_count=user_hashes.filter(user_hashes.is_duplicated()).n_unique(),
        warnings=[],
    )
    result.warnings = _check_assignment(result, planned_shares, user_count=user_hashes.n_unique())
    return result


def _read_totals_by_arm(
    pipeline: PipelineConfig, columns: ArmColumns, start_second: int, end_second: int
) -> tuple[dict[str, _ArmTotals], int]:
    """Return the user totals of each arm that has impressions for the click objective, and the test's first second."""
    objectives = pipeline.resolved_objectives
    if columns.click_price and columns.click_price in read_log_column_names(pipeline.clicks):
        objectives[0] = objectives[0]._replace(amount=columns.click_price)
        columns = replace(columns, click_price=None)
    totals_by_objective, first_second = replay_logs(
        pipeline, lambda replay: compute_user_totals(replay, objectives, start_second, end_second), columns, objectives
    )
    if CLICK not in totals_by_objective:
        raise InputError(f"No impression in the analyzed period has both {columns.arm!r} and {columns.user!r}.")
    totals_by_arm: dict[str, _ArmTotals] = {}
    for objective_name, totals in totals_by_objective.items():
        for (arm_hash,), rows in totals.partition_by("arm", as_dict=True).items():
            totals_by_arm.setdefault(columns.arm_names[arm_hash], {})[objective_name] = rows
    return {name: totals for name, totals in totals_by_arm.items() if CLICK in totals}, first_second


def _sort_arm_names(arm_names: list[str], control: str) -> list[str]:
    """Return `arm_names` with the control first, and the others by length and name, so that arm2 precedes arm10."""
    matches = [name for name in arm_names if normalize_column_name(name) == normalize_column_name(control)]
    if len(matches) != 1:
        listed_names = ", ".join(map(repr, sorted(arm_names)[:_MAX_LISTED_ARMS]))
        raise ConfigError(
            f"--control: {control!r} must match exactly one arm.{format_suggestion(control, arm_names)} "
            f"The arms are {listed_names}."
        )
    if len(arm_names) < 2:
        raise InputError(f"Every impression in the analyzed period is in {control!r}, so there is no arm to compare.")
    return matches + sorted(set(arm_names) - set(matches), key=lambda name: (len(name), name))


def _select_planned_shares(arm_names: list[str], shares: dict[str, float], published_blend: Blend) -> dict[str, float]:
    """Return the planned split by arm name, or {} for an even split."""
    if shares:
        if unplanned_names := set(arm_names) - shares.keys():
            raise ConfigError(f"--shares: there is no value for the arm {min(unplanned_names)!r}.")
        return shares
    if published_blend.user_fractions.keys() >= set(arm_names):
        return published_blend.user_fractions
    return {}


def _define_metrics(pipeline: PipelineConfig, has_prices: bool) -> dict[str, _RatioMetric]:
    metrics = {"ctr": _RatioMetric(CLICK, "events", "impressions")}
    for objective in pipeline.resolved_objectives[1:]:
        numerator = "amount" if objective.amount else "events"
        metrics[objective.name] = _RatioMetric(objective.name, numerator, "impressions")
    if has_prices:
        metrics["cpc"] = _RatioMetric(CLICK, "spend", "events")
        metrics["revenue_per_request"] = _RatioMetric(CLICK, "spend", "requests")
    return metrics


def _estimate_metrics(arm_totals: _ArmTotals, metrics: dict[str, _RatioMetric]) -> dict[str, RatioEstimate]:
    estimates = {}
    for name, metric in metrics.items():
        user_totals = arm_totals.get(metric.objective_name)
        if user_totals is None:
            estimates[name] = RatioEstimate(None)
        else:
            estimates[name] = RatioEstimate.from_user_totals(
                user_totals[metric.numerator].to_numpy(), user_totals[metric.denominator].to_numpy()
            )
    return estimates


def _check_assignment(result: AbResult, planned_shares: dict[str, float], user_count: int) -> list[str]:
    """Return the warnings about how users were assigned to arms. Their text is part of the JSON output."""
    warnings = []
    if result.split_p_value < SAMPLE_RATIO_THRESHOLD:
        plan = "the plan" if planned_shares else "an even one (state another with --shares)"
        warnings.append(f"The split of users is off: it differs from {plan}, with p = {result.split_p_value:.2g}.")
    if empty_arm_names := planned_shares.keys() - {arm.name for arm in result.arms}:
        warnings.append(f"The split of users is off: the arm {min(empty_arm_names)!r} has none.")
    if result.multi_arm_user_count > _MAX_MULTI_ARM_USER_FRACTION * user_count:
        warnings.append(
            f"{result.multi_arm_user_count:,} users are in several arms. Keep to one test with --from and --until."
        )
    return warnings
