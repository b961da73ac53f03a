"""The gate: validate a candidate model version against the served one, on a sample of recent traffic.

A comparison rejects the candidate only if the difference is both large and statistically significant.
"""

from dataclasses import replace
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from clicktide.config.objectives import CLICK
from clicktide.config.sources import CLICKS
from clicktide.core.arrays import Array
from clicktide.labeling.segment_coverage import CoverageCorrection
from clicktide.learners.validation_sample import HORIZON_SECONDS, RECENT_HORIZON_SECONDS, ValidationSample
from clicktide.models.bundle import ModelBundle
from clicktide.models.linear import LinearModel, calibrate_logits
from clicktide.registry.loader import LoadedVersion
from clicktide.registry.metadata import ModelMetadata
from clicktide.training.traffic_sample import MIN_SAMPLE_ROWS, TrafficSample

RECENT_WINDOW_SECONDS = 900  # loss and calibration are compared on the traffic of this period
MAX_CHANGE_LAG_SECONDS = 3600  # a surge or a collapse is measured on the traffic from before this period

MAX_LOSS_RATIO = 1.03  # the candidate's log loss, relative to the served model's
MAX_CALIBRATION_ERROR_RATIO = 1.2  # the factor by which the candidate's calibration may be further from 1


MIN_STANDARD_ERRORS = 4  # a smaller difference is not significant
MIN_NEW_JOB_CLICKS = 1000  # with fewer clicks, a job needs `MIN_NEW_JOB_FRACTION` of the served model's examples
MIN_NEW_JOB_FRACTION = 0.5
MAX_NEW_JOB_TAIL_FRACTION = 0.05  # above this, a job has not seen its slowest clicks, and predicts too few
MIN_NEW_JOB_PREDICTION_RATIO = 0.9  # relative to the served model


class ChangeLimits(NamedTuple):
    """The bounds on the clicks that a candidate predicts on earlier traffic, relative to the baseline.

    They apply only if it differs from the served model, in the same direction, by more than `min_served_change` times.
    """

    min_ratio: float
    max_ratio: float
    min_served_change: float


RECENT_CHANGE_LIMITS = ChangeLimits(1 / 1.2, 1.2, min_served_change=1)
# These apply to each two hours of older traffic. A large lasting fall is more often real than a large lasting rise.
LASTING_CHANGE_LIMITS = ChangeLimits(1 / 4, 2, min_served_change=1.5)


class ValidationInput(NamedTuple):
    """What the gate needs to know about one objective.

    Attributes:
        sample: Its recent traffic.
        correction: The coverage correction that its published weights contain.
        tail_fraction: The fraction of its events whose delay exceeds half the job's age.
        is_warming_up: Whether its predictions may still change so much that they must not block the other models.
    """

    sample: ValidationSample
    correction: CoverageCorrection
    tail_fraction: float
    is_warming_up: bool


def validate_model(
    bundle: ModelBundle,
    metadata: ModelMetadata,
    served_version: LoadedVersion | None,
    inputs: dict[str, ValidationInput],
) -> str | None:
    """Return the reason why a candidate version must not be served, or None if it passes.

    Args:
        bundle: The candidate's models.
        metadata: The candidate's metadata.
        served_version: The version to compare with. If None, the only check is that the weights are finite.
        inputs: Recent traffic by objective name. An objective without an entry is not compared.

    >>> from pathlib import Path
    >>> from clicktide.registry.model_registry import ModelRegistry
    >>> metadata = ModelRegistry(Path("models")).list_metadata()[0]
    >>> diverged = LinearModel(np.full(3, np.nan, np.float32), 1.0, 1.0)
    >>> validate_model(ModelBundle({"click": diverged}), metadata, served_version=None, inputs={})
    'its weights are not finite; lower `learner.rate`, and rewind'
    """
    if not bundle.is_finite():
        return "its weights are not finite; lower `learner.rate`, and rewind"
    if served_version is None:
        return None
    if reason := _check_training_size(metadata, served_version.metadata):
        return reason
    for name, candidate in bundle.objectives.items():
        if name not in inputs or name not in served_version.bundle.objectives:
            continue
        if reason := _validate_objective(name, candidate, metadata, served_version, inputs[name]):
            return reason if name == CLICK else f"for {name}, {reason}"
    return None


def _check_training_size(metadata: ModelMetadata, served_metadata: ModelMetadata) -> str | None:
    """Return a rejection reason if a job that started from scratch has learned too little to replace an older one."""
    click_count = metadata.ledger.get(CLICKS, {}).get("joined", 0)
    has_few_examples = metadata.example_count < MIN_NEW_JOB_FRACTION * served_metadata.example_count
    if has_few_examples and click_count < MIN_NEW_JOB_CLICKS:
        return (
            f"it has learned only {click_count:,} clicks and {metadata.example_count:,} examples, and the model in "
            f"service {served_metadata.example_count:,} examples"
        )
    return None


def _validate_objective(
    name: str,
    candidate: LinearModel,
    metadata: ModelMetadata,
    served_version: LoadedVersion,
    recent_input: ValidationInput,
) -> str | None:
    traffic = TrafficSample.from_validation_sample(recent_input.sample)
    if reason := _check_delay_horizon(name, candidate, metadata, served_version, traffic, recent_input.tail_fraction):
        return reason
    if recent_input.is_warming_up or not traffic.has_enough_rows():
        return None
    candidate = _remove_correction(candidate, recent_input.correction)
    served_model = _remove_correction(served_version.bundle.objectives[name], recent_input.correction)
    served_second = served_version.metadata.get_learned_until_timestamp(name)
    # This is not `learned_until`, which a few rows with a wrong timestamp can move far ahead.
    now = int(np.sort(traffic.impressions["second"])[-MIN_SAMPLE_ROWS])
    sample_duration = now - int(traffic.impressions["second"].min())

    # A job that starts from scratch beside an older job's model has a stricter check for its first two hours.
    has_fewer_examples = metadata.example_count < served_version.metadata.example_count
    is_new_job = name == CLICK and has_fewer_examples and sample_duration < RECENT_HORIZON_SECONDS

    recent = traffic.select_time_range(start_second=now - RECENT_WINDOW_SECONDS)
    # After the last first label come only delayed examples, which the served model may have learned too.
    unseen = recent.select_time_range(served_second, metadata.get_learned_until_timestamp(name))
    change_lag = min(MAX_CHANGE_LAG_SECONDS, sample_duration / 2)
    periods = [(traffic.select_time_range(now - RECENT_HORIZON_SECONDS, now - change_lag), RECENT_CHANGE_LIMITS)]
    for lag in range(RECENT_HORIZON_SECONDS, HORIZON_SECONDS, RECENT_HORIZON_SECONDS):
        periods.append(
            (traffic.select_time_range(now - lag - RECENT_HORIZON_SECONDS, now - lag), LASTING_CHANGE_LIMITS)
        )
    change_reasons = (_check_rate_change(candidate, served_model, *period) for period in periods)
    return (
        _check_recent_quality(candidate, served_model, recent)
        or _check_progressive_loss(served_model, unseen, is_new_job)
        or next(filter(None, change_reasons), None)
    )


def _check_delay_horizon(
    name: str,
    candidate: LinearModel,
    metadata: ModelMetadata,
    served_version: LoadedVersion,
    traffic: TrafficSample,
    tail_fraction: float,
) -> str | None:
    """Return a rejection reason if a job that started from scratch is too young to know the slow clicks.

    Its own traffic cannot show this, so its predictions are compared with those of the older job's model.
    """
    is_younger = metadata.example_count < served_version.metadata.example_count
    event_count = metadata.objectives.get(name, metadata).ledger.get(CLICKS, {}).get("joined", 0)
    may_lack_slow_events = tail_fraction > MAX_NEW_JOB_TAIL_FRACTION or event_count < MIN_SAMPLE_ROWS
    if not (is_younger and may_lack_slow_events and len(traffic.impressions)):
        return None
    served_model = served_version.bundle.objectives[name]
    ratio = candidate.predict(traffic.impressions).sum() / served_model.predict(traffic.impressions).sum()
    if ratio < MIN_NEW_JOB_PREDICTION_RATIO:
        return f"the job is too young to have seen the slow events, and predicts {ratio:.2f} times the model in service"
    return None


def _remove_correction(model: LinearModel, correction: CoverageCorrection) -> LinearModel:
    """Return the model of the clicks inside the window, which are those of the sample."""
    if not len(correction.indices):
        return model
    weights = model.weights.copy()
    correction.add_to_weights(weights, sign=-1)
    return replace(model, weights=weights)


def _check_recent_quality(candidate: LinearModel, served_model: LinearModel, recent: TrafficSample) -> str | None:
    """Return a rejection reason if `candidate` has a worse calibration or log loss than `served_model` on `recent`."""
    if not recent.has_enough_rows():
        return None
    predicted_clicks = recent.predict_clicks(candidate)
    observed_clicks = recent.click_weights
    candidate_calibration = predicted_clicks.sum() / observed_clicks.sum()
    served_calibration = recent.predict_clicks(served_model).sum() / observed_clicks.sum()

    predicted_relative_error = _compute_standard_error(predicted_clicks) / predicted_clicks.sum()
    observed_relative_error = _compute_standard_error(observed_clicks) / observed_clicks.sum()
    log_standard_error = sqrt(predicted_relative_error**2 + observed_relative_error**2)
    tolerance = max(log(MAX_CALIBRATION_ERROR_RATIO), MIN_STANDARD_ERRORS * log_standard_error)
    if abs(log(candidate_calibration)) > abs(log(served_calibration)) + tolerance:
        return (
            f"on recent traffic it predicts {candidate_calibration:.2f} times the observed clicks, "
            f"and the model in service {served_calibration:.2f}"
        )
    candidate_losses = recent.compute_model_losses(candidate)
    return _check_loss_increase(candidate_losses, recent.compute_model_losses(served_model), MIN_STANDARD_ERRORS)


def _check_progressive_loss(served_model: LinearModel, unseen: TrafficSample, is_new_job: bool) -> str | None:
    """Return a rejection reason if the job's progressive loss exceeds that of `served_model` on `unseen`.

    A model that overfits has a low loss on rows that it has learned. This check therefore uses the scores that the
    job computed before it learned each row, on the rows that `served_model` has not learned either.
    """
    if not unseen.has_enough_rows():
        return None
    return _check_loss_increase(
        unseen.compute_progressive_losses(),
        unseen.compute_model_losses(served_model),
        min_standard_errors=0 if is_new_job else MIN_STANDARD_ERRORS,
    )


def _check_loss_increase(candidate_losses: Array, served_losses: Array, min_standard_errors: float) -> str | None:
    """Return a rejection reason if the paired loss terms show a large and significant increase."""
    differences = candidate_losses - served_losses
    max_increase = (MAX_LOSS_RATIO - 1) * served_losses.sum()
    if differences.sum() > max(max_increase, min_standard_errors * _compute_standard_error(differences)):
        relative_increase = candidate_losses.sum() / served_losses.sum() - 1
        return f"on recent traffic its loss is {relative_increase:.0%} above that of the model in service"
    return None


def _check_rate_change(
    candidate: LinearModel, served_model: LinearModel, earlier: TrafficSample, limits: ChangeLimits
) -> str | None:
    """Return a rejection reason if `candidate` predicts far too many or too few clicks on `earlier`.

    A model that has learned fake or missing clicks is accurate on the traffic that has them, so it is tested on
    earlier traffic. The baseline is the scores of that time, because `served_model` would drift with the candidate,
    one version at a time.
    """
    if not earlier.has_enough_rows():
        return None
    predicted_clicks = earlier.predict_clicks(candidate)
    scored_clicks = earlier.exposures * calibrate_logits(earlier.impressions["logit"], 1.0, 1.0)
    is_rise = predicted_clicks.sum() > scored_clicks.sum()
    # The scores lag a change in the click rate, so the observed count is the baseline if it is closer.
    observed_ratio = earlier.click_weights.sum() / scored_clicks.sum()
    baseline_clicks = scored_clicks * (max(observed_ratio, 1) if is_rise else min(observed_ratio, 1))
    limit = limits.max_ratio if is_rise else limits.min_ratio
    excess_clicks = predicted_clicks - limit * baseline_clicks
    standard_error = _compute_standard_error(np.append(excess_clicks, min(limit, 1) * earlier.click_weights))
    direction = 1 if is_rise else -1
    if direction * excess_clicks.sum() <= MIN_STANDARD_ERRORS * standard_error:
        return None
    if (predicted_clicks.sum() / earlier.predict_clicks(served_model).sum()) ** direction <= limits.min_served_change:
        return None
    ratio = predicted_clicks.sum() / baseline_clicks.sum()
    suspicion = "a click flood" if is_rise else "lost clicks"
    return f"it predicts {ratio:.2f} times the clicks of earlier traffic, which suggests {suspicion}"


def _compute_standard_error(terms: Array) -> float:
    """Return the standard error of the sum of `terms`, which has one term for each sampled row."""
    return sqrt(np.square(terms).sum())
