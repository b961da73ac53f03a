"""The default optimizer: a Gaussian posterior for each weight, updated by one Newton step for each example."""

from math import log, sqrt
from typing import Any

from clicktide.core.arrays import Array
from clicktide.core.jit import inlined
from clicktide.learners.optimizers.base import BIAS_ROLE, FACTOR_ROLE, Optimizer, Step
from clicktide.learners.parameter_layout import (
    ONE,
    STATE_1,
    WEIGHT,
    add_dithered,
    f32,
)

VARIANCE = STATE_1
BIAS_PRIOR_VARIANCE = 4.0
DRIFT_PER_MINUTE = 0.01 / 1440  # as a fraction of the prior variance

_HALF = f32(0.5)


class Bayes(Optimizer):
    """Online Laplace approximation with a diagonal covariance. `rate` is the prior variance of a feature's weight."""

    DEFAULT_RATE = 1.5
    DIVIDES_RATE_BY_TERMS = True

    def update_weight(self, parameters: Array, index: Any, value: Any, step: Step) -> None:
        """Apply the Newton step of the example to the weight's mean and variance."""
        curvature = step.curvature
        damping = compute_damping(step)
        gradient = step.gradient * damping
        convexity = curvature * (_HALF - step.probability) * damping * damping
        update_posterior(parameters, index, gradient * value, curvature * value**2, convexity * value**3, step.dither)

    def decay_state(self, parameters: Array, index: Any, role: int, idle_minutes: int) -> None:
        """Set a new weight's variance to its prior, or increase an existing one's for the drift since its update."""
        if role == BIAS_ROLE:
            prior_variance = BIAS_PRIOR_VARIANCE
        elif role == FACTOR_ROLE:
            prior_variance = compute_factor_prior_variance(self)
        else:
            prior_variance = self.rate
        variance = parameters[index, VARIANCE]
        parameters[index, VARIANCE] = (
            add_drift(variance, prior_variance, idle_minutes, self.memory_minutes) if idle_minutes else prior_variance
        )

    def waits_for_first_click(self) -> bool:
        """Return True: steps down from a probability of 0.5 would exhaust the bias's variance before it converged."""
        return True

    def initialize_bias(self, parameters: Array, exposure: float) -> None:
        """Set the bias to the log-odds of half a click in `exposure` impressions, with variance 1."""
        parameters[len(parameters) - 1, WEIGHT] = -log(2 * exposure + 1)
        parameters[len(parameters) - 1, VARIANCE] = 1


@inlined
def compute_factor_prior_variance(optimizer: Optimizer) -> float:
    """Return the prior variance of each component of a factor vector."""
    return 1.0 / optimizer.term_count / sqrt(max(optimizer.factor_count, 1))


@inlined
def compute_damping(step: Step) -> Any:
    """Return the Newton step's factor 1 / (1 + h · Var(logit)).

    h is the curvature of one whole impression. If its click and the parts of its exposure were damped differently, they
    would not cancel. Only an example that stands for several clicks is damped more, to keep its step stable.
    """
    curvature = max(step.probability * (ONE - step.probability), step.curvature - ONE)
    return ONE / (ONE + curvature * step.logit_variance)


@inlined
def add_drift(variance: float, prior_variance: float, minutes: float, memory_minutes: float) -> float:
    """Return `variance` after `minutes` of drift, up to `prior_variance`. It averages `memory_minutes` or more."""
    drift_per_minute = min(DRIFT_PER_MINUTE * prior_variance, variance / memory_minutes)
    return min(prior_variance, variance + minutes * drift_per_minute)


@inlined
def update_posterior(parameters: Array, index: Any, gradient: Any, curvature: Any, convexity: Any, dither: Any) -> None:
    """Update the mean and the variance in the row `index`, given the damped `gradient` and the `curvature`.

    The sigmoid is convex at small probabilities, so steps that average zero would raise the mean prediction. The
    `convexity` term cancels that. Without it, the weights of old campaigns rise, the bias falls to compensate, and new
    campaigns start too low.
    """
    variance = parameters[index, VARIANCE]
    parameters[index, VARIANCE] = variance / (ONE + curvature * variance)
    change = -variance * (gradient + convexity * variance)
    parameters[index, WEIGHT] = add_dithered(parameters[index, WEIGHT], change, dither)
