"""The surrogate model of a study: one Gaussian process per metric, and the reward and guardrails derived from them."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from clicktide.core.arrays import Array
from clicktide.experiments.gaussian_process import GaussianProcess
from clicktide.experiments.study_file import REWARD, Params, StudyFile

GUARDRAIL_CONFIDENCE = 0.95  # a recommendation satisfies all guardrails with at least this probability
_PARAMETER_DIGITS = 3  # after the leading digit of a parameter's range


@dataclass
class PosteriorSamples:
    """Samples of a `SurrogateModel`. Each array has one row per sample and one column per point.

    Attributes:
        metrics: The lifts in percent by metric name, or only `reward` if the study has no weights.
        rewards: The reward of those lifts.
        is_safe: Whether those lifts satisfy all guardrails and ceilings.
    """

    metrics: dict[str, Array]
    rewards: Array
    is_safe: Array

    @property
    def safety_probabilities(self) -> Array:
        """The probability that each point satisfies all guardrails and ceilings."""
        return self.is_safe.mean(axis=0)


class SurrogateModel:
    """The posterior of each metric over the parameters, whose bounds are scaled to the unit cube.

    Args:
        study: The settings and the results to fit. Without results, the model can only convert points.
        random: The generator for fitting and for all later samples.

    Attributes:
        observed_points: The point of each finished arm, one per row.

    >>> from clicktide import Study
    >>> surrogate = SurrogateModel(Study("study.json").read(), np.random.default_rng(0))
    >>> points = surrogate.encode_params([{"like": 0.5}, {"like": 1.5}])
    >>> points.tolist(), surrogate.decode_point(points[0])
    ([[0.25], [0.75]], {'like': 0.5})
    >>> surrogate.sample_posterior(points).rewards.shape
    (96, 2)
    """

    def __init__(self, study: StudyFile, random: np.random.Generator) -> None:
        self.study = study
        self._random = random
        self._lower_bounds, upper_bounds = np.array(list(study.bounds.values())).T
        self._widths = upper_bounds - self._lower_bounds
        self.observed_points = self.encode_params([arm.params for arm in study.finished_arms])
        self._processes = {name: self._fit_metric(name) for name in study.metrics} if study.finished_arms else {}

    def encode_params(self, params_list: list[Params]) -> Array:
        """Return the point of each element of `params_list`, one per row."""
        values = np.array([[params[name] for name in self.study.bounds] for params in params_list])
        return (values.reshape(-1, len(self._lower_bounds)) - self._lower_bounds) / self._widths

    def decode_point(self, point: Array) -> Params:
        """Return the parameters at `point`, rounded to about a thousandth of their range so that they copy easily."""
        values = self._lower_bounds + point * self._widths
        params = {}
        for value, (name, (low, high)) in zip(values, self.study.bounds.items(), strict=True):
            decimal_count = _PARAMETER_DIGITS - int(np.floor(np.log10(high - low)))
            params[name] = min(max(round(float(value), decimal_count), low), high)
        return params

    def sample_posterior(self, points: Array, sample_count: int = 96, jointly: bool = False) -> PosteriorSamples:
        """Return `sample_count` samples at `points`. Correlations between points are correct only with `jointly`."""
        metrics = {
            name: process.sample_posterior(points, sample_count, self._random, jointly)
            for name, process in self._processes.items()
        }
        rewards = compute_reward(self.study, metrics)
        is_safe = satisfies_guardrails(self.study, metrics) & np.ones(rewards.shape, bool)
        return PosteriorSamples(metrics, rewards, is_safe)

    def _fit_metric(self, metric: str) -> GaussianProcess:
        arms = self.study.finished_arms
        measurements = [arm.results[metric] for arm in arms]
        points = self.observed_points
        values = np.array([measurement.value for measurement in measurements])
        is_error_unknown = np.array([measurement.stderr is None for measurement in measurements])

        stderrs = np.array([measurement.stderr or 0.0 for measurement in measurements])
        control_stderrs = np.minimum([measurement.control_stderr for measurement in measurements], stderrs)
        test_ids = np.array([arm.test_id or arm.name for arm in arms])
        control_covariance = np.outer(control_stderrs, control_stderrs) * (test_ids[:, None] == test_ids)
        noise_covariance = control_covariance + np.diag(stderrs**2 - control_stderrs**2)

        if self.study.control and self.study.weights:  # the control's lift over itself is exactly zero
            points = np.vstack([points, self.encode_params([self.study.control])])
            values = np.pad(values, (0, 1))
            noise_covariance = np.pad(noise_covariance, (0, 1))
            is_error_unknown = np.pad(is_error_unknown, (0, 1))
        return GaussianProcess(points, values, noise_covariance, is_error_unknown, self._random)


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context manager that limits BLAS to one thread, for fitting and sampling a `SurrogateModel`.

    On matrices this small, more threads take ten times as long, and change the last digits of the results.
    """
    return threadpool_limits(1, "blas")


def compute_reward(study: StudyFile, lifts: dict[str, Array]) -> Array:
    """Return Σ weight × lift over `lifts`, with each negative term multiplied by `study.loss_weight`.

    If `study` has no weights, the result is `lifts["reward"]`.

    >>> study = StudyFile(bounds={"like": (0, 1)}, weights={"ctr": 1, "cpc": -0.5})
    >>> float(compute_reward(study, {"ctr": np.array(3.0), "cpc": np.array(2.0)}))
    1.0
    """
    if not study.weights:
        return lifts[REWARD]
    terms = [weight * lifts[metric] for metric, weight in study.weights.items()]
    return np.sum([np.where(term < 0, study.loss_weight * term, term) for term in terms], axis=0)


def satisfies_guardrails(study: StudyFile, lifts: dict[str, Array]) -> Array:
    """Return a mask of where `lifts` satisfy all guardrails and ceilings of `study`, or a scalar True if it has none.

    >>> study = StudyFile(bounds={"like": (0, 1)}, weights={"like": 1}, guardrails={"ctr": 2})
    >>> satisfies_guardrails(study, {"ctr": np.array([-1.0, -3.0])}).tolist()
    [True, False]
    """
    guardrail_masks = [lifts[metric] >= -max_decrease for metric, max_decrease in study.guardrails.items()]
    ceiling_masks = [lifts[metric] <= max_increase for metric, max_increase in study.ceilings.items()]
    return np.all(guardrail_masks + ceiling_masks, axis=0)
