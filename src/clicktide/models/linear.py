"""The model of one objective, and the calibration that converts its logits to probabilities."""

import struct
from collections.abc import Buffer
from dataclasses import dataclass
from math import exp, log

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.jit import inlined, kernel
from clicktide.core.record_batch import RecordBatch
from clicktide.models.factorization_machine import sum_pair_interactions

# These limits are part of the model format. See docs/formats.md.
MAX_PROBABILITY = 1 - 1e-6
MAX_LOG_AMOUNT = 70.0
_MAX_LOGIT = 35


@dataclass
class LinearModel:
    """Logistic regression over hashed features, with an optional factorization machine term and amount model.

    Attributes:
        weights: The float32 table in the layout of `count_parameters`. The bias is last.
        keep_negatives: The fraction of negative examples that it was trained on.
        coverage: The fraction of events that arrive inside the window.
        factor_count: The length of the factorization machine's vectors, or 0 if it has none.
        amount_weights: The linear weights of the logarithm of an event's expected amount, or None.

    >>> model = LinearModel(np.zeros(257, np.float32), keep_negatives=0.25, coverage=0.8)
    >>> model.predict(RecordBatch(fields=np.array([[7]], np.uint32))).tolist()
    [0.25]
    """

    weights: Array
    keep_negatives: float
    coverage: float
    factor_count: int = 0
    amount_weights: Array | None = None

    def is_finite(self) -> bool:
        """Return whether every weight is finite."""
        return all(np.isfinite(table).all() for table in (self.weights, self.amount_weights) if table is not None)

    def encode_for_digest(self) -> list[Buffer]:
        """Return the weights, then `keep_negatives` and `coverage` as float64, then any amount weights."""
        calibration = struct.pack("<dd", self.keep_negatives, self.coverage)
        return [self.weights.data, calibration, b"" if self.amount_weights is None else self.amount_weights.data]

    def compute_logits(self, rows: RecordBatch) -> Array:
        """Return the uncalibrated logit of each of the encoded `rows`, as float64."""
        logits = _sum_linear_terms(self.weights, rows)
        if self.factor_count:
            _add_pair_interactions(self.weights, self.factor_count, rows["fields"], logits)
        return logits

    def predict(self, rows: RecordBatch) -> Array:
        """Return the event probability of each of the encoded `rows` or, with `amount_weights`, its expected amount."""
        probabilities = calibrate_logits(self.compute_logits(rows), self.keep_negatives, self.coverage)
        if self.amount_weights is None:
            return probabilities
        return probabilities * compute_mean_amounts(_sum_linear_terms(self.amount_weights, rows))


@inlined
def calibrate_logit(logit: float, keep_negatives: float, coverage: float) -> float:
    """Return the probability for `logit`, corrected for negative sampling and for events outside the window.

    `keep_negatives` and `coverage` are as in `LinearModel`. The result is at most `MAX_PROBABILITY`.
    """
    odds = exp(max(-_MAX_LOGIT, min(_MAX_LOGIT, logit + log(keep_negatives))))
    return min(odds / (1 + odds) / coverage, MAX_PROBABILITY)


def calibrate_logits(logits: Array, keep_negatives: float, coverage: float | Array) -> Array:
    """Return `calibrate_logit` of all `logits`, as float64. `coverage` is a scalar, or has one value for each logit.

    >>> calibrate_logits(np.zeros(1), 0.25, 0.8).tolist()
    [0.25]
    """
    values = logits.astype(np.float64)
    _overwrite_with_probabilities(values, float(keep_negatives), np.full(len(logits), coverage, np.float64))
    return values


def compute_mean_amounts(log_amounts: Array) -> Array:
    """Return the exponentials of `log_amounts`, which are first clipped to ±`MAX_LOG_AMOUNT` to prevent overflow."""
    return np.exp(log_amounts.clip(-MAX_LOG_AMOUNT, MAX_LOG_AMOUNT))


def _sum_linear_terms(weights: Array, rows: RecordBatch) -> Array:
    """Return the bias plus the weights of each row's features. The weights of a list of n items are divided by √n."""
    bias = weights[-1]
    sums = weights.take(rows["fields"]).sum(axis=1, dtype=np.float64) + bias
    items = rows.items
    if len(items):
        weight_indices = items.values[:, 0]
        list_lengths = items.values[:, 1]
        sums += np.add.reduceat(weights[weight_indices] / np.sqrt(list_lengths), items.starts[:-1])
    return sums


@kernel
def _overwrite_with_probabilities(logits: Array, keep_negatives: float, coverages: Array) -> None:
    for row in range(len(logits)):
        logits[row] = calibrate_logit(logits[row], keep_negatives, coverages[row])


@kernel
def _add_pair_interactions(weights: Array, factor_count: int, fields: Array, logits: Array) -> None:
    for row in range(len(logits)):
        logits[row] += sum_pair_interactions(weights, factor_count, fields[row])
