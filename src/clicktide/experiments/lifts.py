"""The statistics of an A/B test. One user's impressions are not independent, so the unit of analysis is the user."""

from dataclasses import dataclass
from math import exp, hypot

import numpy as np
from msgspec import Struct, field
from scipy.special import chdtrc, stdtrit

from clicktide.core.arrays import Array

SAMPLE_RATIO_THRESHOLD = 0.001  # a lower p-value is reported as a sample ratio mismatch
_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
_MAX_LOG_HALF_WIDTH = 50  # keeps the interval's bounds finite


class Lift(Struct):
    """One metric of one arm.

    All attributes but `value` are in percent. They are None for the control, and if either arm has too little data.

    Attributes:
        value: The metric itself, or None if its denominator is zero.
        lift: The relative difference from the control.
        low: The lower bound of the lift's 95% confidence interval.
        high: The upper bound of that interval.
        stderr: The standard error of the lift.
        control_stderr: The component of `stderr` that comes from the control, and is common to all arms.
    """

    value: float | None = field(name="value")
    lift: float | None = field(name="lift", default=None)
    low: float | None = field(name="low", default=None)
    high: float | None = field(name="high", default=None)
    stderr: float | None = field(name="stderr", default=None)
    control_stderr: float | None = field(name="control_stderr", default=None)


@dataclass
class RatioEstimate:
    """A ratio of two sums over users, such as clicks per impression.

    Attributes:
        value: The ratio, or None if its denominator is zero.
        relative_stderr: The standard error divided by `value`.
        degrees_of_freedom: The effective number of users, or 0 if the error cannot be estimated.

    >>> impressions = np.array([10, 20, 30, 40])
    >>> control = RatioEstimate.from_user_totals(np.array([1, 3, 2, 4]), impressions)
    >>> treatment = RatioEstimate.from_user_totals(np.array([2, 2, 3, 5]), impressions)
    >>> round(treatment.compute_lift(control).lift)
    20
    """

    value: float | None
    relative_stderr: float = 0
    degrees_of_freedom: float = 0

    @classmethod
    def from_user_totals(cls, numerators: Array, denominators: Array) -> RatioEstimate:
        """Estimate Σ `numerators` / Σ `denominators`, which have one element per user, by the delta method."""
        numerator = float(numerators.sum())
        denominator = float(denominators.sum())
        if not numerator or np.count_nonzero(denominators) < 2:
            return cls(numerator / denominator if denominator else None)
        # A heavy user moves the ratio toward their own, which shrinks their residual: dividing by 1 - weight corrects
        # that. A few heavy users also leave few degrees of freedom.
        weights = denominators / denominator
        squared_residuals = (numerators / numerator - weights) ** 2 / (1 - weights)
        return cls(
            value=numerator / denominator,
            relative_stderr=float(squared_residuals.sum() ** 0.5),
            degrees_of_freedom=max(1 / float(weights @ weights), 1),
        )

    def compute_lift(self, control: RatioEstimate) -> Lift:
        """Return the lift over `control`, with Welch's t interval on the logarithm of the ratio between the two."""
        if not (self.value and control.value and self.degrees_of_freedom and control.degrees_of_freedom):
            return Lift(self.value)
        ratio = self.value / control.value
        relative_stderr = hypot(self.relative_stderr, control.relative_stderr)
        welch_denominator = (
            self.relative_stderr**4 / self.degrees_of_freedom + control.relative_stderr**4 / control.degrees_of_freedom
        )
        interval_factor = 1.0
        if welch_denominator:
            critical_value = float(stdtrit(relative_stderr**4 / welch_denominator, _UPPER_QUANTILE))
            interval_factor = exp(min(relative_stderr * critical_value, _MAX_LOG_HALF_WIDTH))
        return Lift(
            value=self.value,
            lift=100 * (ratio - 1),
            low=100 * (ratio / interval_factor - 1),
            high=100 * (ratio * interval_factor - 1),
            stderr=100 * ratio * relative_stderr,
            control_stderr=100 * ratio * control.relative_stderr,
        )


def compute_split_p_value(user_counts: Array, planned_weights: Array) -> float:
    """Return the p-value of Pearson's chi-squared test that `user_counts` are proportional to `planned_weights`.

    >>> round(compute_split_p_value(np.array([5100, 4900]), np.array([1, 1])), 3)
    0.046
    """
    expected_counts = user_counts.sum() * planned_weights / planned_weights.sum()
    chi_squared = ((user_counts - expected_counts) ** 2 / expected_counts).sum()
    return float(chdtrc(len(user_counts) - 1, chi_squared))
