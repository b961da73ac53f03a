"""Correct the predictions for feature values whose clicks miss the window more or less often than the others.

The model predicts σ(z) for a click inside the window, and serving divides by one coverage c. The correction adds a
weight u to a few feature values, so that σ(z + Σ u) / c predicts all of their clicks. It is added to the published
weights, so it costs serving nothing. A value gets a weight only if the evidence is strong.
"""

import numpy as np
from msgspec import Struct, field

from clicktide.core.arrays import Array
from clicktide.core.record_batch import RecordBatch

MIN_STANDARD_ERRORS = 4.5  # thousands of values are tested at each fit
_MAX_SELECTION_ROUNDS = 8
_SWEEP_COUNT = 12
_PRIOR_CLICKS = 1.0
_MAX_STEP = 1.0
_MAX_WEIGHT = 5.0


class CoverageCorrection(Struct):
    """What to add to the logit: `bias`, and for each of the ascending weight `indices` its entry in `weights`.

    >>> correction = CoverageCorrection(np.uint32([7]), np.float32([1.5]), bias=-0.5)
    >>> correction.compute_logit_changes(np.uint32([[7], [8]])).tolist()
    [1.0, -0.5]
    """

    indices: Array = field(name="indices", default_factory=lambda: np.empty(0, np.uint32))
    weights: Array = field(name="weights", default_factory=lambda: np.empty(0, np.float32))
    bias: float = field(name="bias", default=0.0)

    def add_to_weights(self, weights: Array, sign: int = 1) -> None:
        """Add the correction times `sign` to the table `weights`, whose last entry is the bias."""
        weights[self.indices] += sign * self.weights
        weights[-1] += sign * self.bias

    def compute_logit_changes(self, fields: Array) -> Array:
        """Return the correction for each row of `fields`, which are weight indices."""
        if not len(self.indices):
            return np.zeros(len(fields), np.float32)
        ranks = self.indices.searchsorted(fields).clip(max=len(self.indices) - 1)
        return (self.weights[ranks] * (self.indices[ranks] == fields)).sum(axis=1) + np.float32(self.bias)


class _CorrectionFit:
    """Solves for the weights with which the clicks inside the window predict the observed clicks after it."""

    def __init__(self, clicks: RecordBatch, observed_fractions: Array, coverage: float) -> None:
        self.indices, codes = np.unique(clicks["fields"], return_inverse=True)
        self.weights = np.zeros(len(self.indices))
        self.bias = 0.0
        self._codes: Array = codes.reshape(clicks["fields"].shape)
        self._is_late = clicks["delay"] > 0
        self._logits = clicks["logit"].astype(float)
        self._changes = np.zeros(len(clicks))
        self._observed_fractions = np.where(self._is_late, 0, observed_fractions)
        self._scales = (1 + np.exp(-self._logits)) / coverage
        self._selected_values: dict[int, Array] = {}  # for each column of `fields`, a mask over `indices`

    def select_values(self) -> bool:
        """Select the values that deviate significantly, of the column that deviates most. Return whether any did."""
        _, totals = self._predict_clicks()
        expected = totals - self._observed_fractions
        residuals = self._is_late - expected
        # With few late clicks, either estimate of the variance alone is too small in one direction.
        empirical_variances = self._sum_by_value(residuals**2)
        null_variances = self._sum_by_value(np.abs(expected) * (1 + np.abs(expected)))
        scores = self._sum_by_value(residuals) ** 2 / (np.maximum(empirical_variances, null_variances) + _PRIOR_CLICKS)
        scores[scores < MIN_STANDARD_ERRORS**2] = 0
        if not scores.any():
            return False
        column_values = [np.bincount(codes, minlength=len(scores)) > 0 for codes in self._codes.T]
        column = int(np.argmax([scores[has_value].sum() for has_value in column_values]))
        is_selected = column_values[column] & (scores > 0)
        self._selected_values[column] = is_selected | self._selected_values.get(column, False)
        return True

    def fit_weights(self) -> None:
        """Fit the bias and the selected weights by iterative scaling."""
        for _ in range(_SWEEP_COUNT):
            for column, is_selected in self._selected_values.items():
                codes = self._codes[:, column]
                steps = self._compute_steps(codes, len(self.weights)) * is_selected
                steps = (self.weights + steps).clip(-_MAX_WEIGHT, _MAX_WEIGHT) - self.weights
                self.weights += steps
                self._changes += steps[codes]
            bias_step = float(self._compute_steps(np.zeros(len(self._codes), int), 1)[0])
            self.bias += bias_step
            self._changes += bias_step
            if not self._selected_values and abs(bias_step) < 1e-3:
                break

    def _predict_clicks(self) -> tuple[Array, Array]:
        """Return σ(z + Σ u), and how many clicks each click inside the window stands for, times its observed part."""
        probabilities = 1 / (1 + np.exp(-self._logits - self._changes))
        return probabilities, probabilities * self._scales * self._observed_fractions

    def _compute_steps(self, groups: Array, group_count: int) -> Array:
        probabilities, totals = self._predict_clicks()
        actual, predicted, slopes = (
            np.bincount(groups, values, group_count) + _PRIOR_CLICKS
            for values in (self._is_late + self._observed_fractions, totals, totals * (1 - probabilities))
        )
        return (np.log(actual / predicted) * predicted / slopes).clip(-_MAX_STEP, _MAX_STEP)

    def _sum_by_value(self, values: Array) -> Array:
        return np.bincount(self._codes.ravel(), np.repeat(values, self._codes.shape[1]), len(self.indices))


def fit_coverage_correction(clicks: RecordBatch, observed_fractions: Array, coverage: float) -> CoverageCorrection:
    """Return the correction that makes the predictions of `clicks` cover the clicks after the window.

    Args:
        clicks: Clicked impressions, with their `fields`, their served `logit`, and a `delay` of 0 inside the window.
        observed_fractions: For each, the fraction of the clicks after the window that arrive by its impression's age.
        coverage: The value by which serving divides.

    Value 7 has three late clicks for each in the window, and value 8 has none:

    >>> clicks = RecordBatch(
    ...     fields=np.repeat(np.uint32([[7], [7], [8]]), [1000, 3000, 4000], axis=0),
    ...     delay=np.repeat([0, 900, 0], [1000, 3000, 4000]),
    ...     logit=np.full(8000, -9.0),
    ... )
    >>> correction = fit_coverage_correction(clicks, np.ones(8000), coverage=0.625)
    >>> (np.exp(correction.compute_logit_changes(np.uint32([[7], [8]]))) / 0.625).round(1).tolist()
    [4.0, 1.0]
    """
    if np.count_nonzero(clicks["delay"]) < MIN_STANDARD_ERRORS**2:
        return CoverageCorrection()
    fit = _CorrectionFit(clicks, observed_fractions, coverage)
    fit.fit_weights()
    for _ in range(_MAX_SELECTION_ROUNDS):
        if not fit.select_values():
            break
        fit.fit_weights()
    has_weight = fit.weights != 0
    if not has_weight.any():
        return CoverageCorrection()
    return CoverageCorrection(fit.indices[has_weight], fit.weights[has_weight].astype(np.float32), fit.bias)
