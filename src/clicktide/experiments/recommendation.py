"""Decide between a study's best parameters and its control."""

from dataclasses import dataclass

import numpy as np

from clicktide.core.arrays import Array
from clicktide.experiments.acquisition import RECOMMENDATION_SAMPLE_COUNT, find_best_point
from clicktide.experiments.study_file import Params
from clicktide.experiments.surrogate import SurrogateModel


@dataclass
class Recommendation:
    """The result of `Study.advise`.

    Attributes:
        params: The recommended value of each parameter. With `keep_control`, these are the control's values, or {} if
            the study does not have them.
        keep_control: Whether the recommendation is to keep the control. The reward and all lifts are then zero.
        reward: The posterior mean and standard deviation of the reward at `params`.
        metrics: The posterior mean and standard deviation of each metric's lift at `params`, in percent. A study
            without weights has only the metric `reward`.
        safety: The probability that `params` satisfy all guardrails and ceilings.
    """

    params: Params
    keep_control: bool
    reward: tuple[float, float]
    metrics: dict[str, tuple[float, float]]
    safety: float


def compute_recommendation(surrogate: SurrogateModel, random: np.random.Generator) -> Recommendation:
    """Return the recommendation of `surrogate`, whose study must have a result. `random` drives the search.

    >>> from clicktide import Study
    >>> compute_recommendation(*Study.fit_surrogate(Study("study.json").read())).keep_control
    False
    """
    study = surrogate.study
    best_point = find_best_point(surrogate, random)
    if best_point is not None:
        samples = surrogate.sample_posterior(best_point[None], RECOMMENDATION_SAMPLE_COUNT)
        mean_reward, reward_deviation = _summarize_samples(samples.rewards)
        is_reward_a_lift = bool(study.weights or study.control)  # otherwise, its sign means nothing
        if mean_reward > 0 or not is_reward_a_lift:
            return Recommendation(
                params=surrogate.decode_point(best_point),
                keep_control=False,
                reward=(mean_reward, reward_deviation),
                metrics={name: _summarize_samples(lifts) for name, lifts in samples.metrics.items()},
                safety=float(samples.is_safe.mean()),
            )
    return Recommendation(
        params=study.control,
        keep_control=True,
        reward=(0.0, 0.0),
        metrics=dict.fromkeys(study.metrics, (0.0, 0.0)),
        safety=1.0,
    )


def _summarize_samples(samples: Array) -> tuple[float, float]:
    return float(samples.mean()), float(samples.std())
