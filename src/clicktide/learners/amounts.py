"""Online Poisson regression for the expected amount of an event, given that the event occurs.

The gradient is μ − y, so the sum of the predictions tracks the sum of the amounts. It is divided by the dispersion,
which makes the updates independent of the amount's unit.
"""

from math import exp, log, sqrt
from typing import Any

import numpy as np
from msgspec import Struct, field

from clicktide.core.arrays import Array
from clicktide.core.jit import inlined, kernel
from clicktide.core.record_batch import RecordBatch
from clicktide.core.sparse_array import SparseArray
from clicktide.learners.optimizers.bayes import BIAS_PRIOR_VARIANCE, add_drift
from clicktide.models.linear import MAX_LOG_AMOUNT

MAX_AMOUNT_RATIO = 1000  # an amount is clipped to this multiple of the mean amount
_MAX_LOG_MEAN_INCREASE = 2  # for one update
_LOG_MEAN_PRIOR_VARIANCE = 1.0  # divided equally among a row's terms
_DECAY_PER_EVENT = 1 - 1e-4
_MEMORY_MINUTES = 30

# The columns of the parameter table. Checkpoints store the table, so these values are part of the checkpoint format.
_WEIGHT = 0
_VARIANCE = 1
_UPDATE_MINUTE = 2  # counted from 1, or 0 if the weight was never updated
_COLUMN_COUNT = 3

# The indices of the running sums. Checkpoints store the sums, so these values are part of the checkpoint format.
_DECAYED_EVENT_COUNT = 0
_DECAYED_AMOUNT = 1
_DECAYED_SQUARED_AMOUNT = 2
_TOTAL_PREDICTED = 3
_TOTAL_AMOUNT = 4
_SUM_COUNT = 5


class PoissonState(Struct):
    """The checkpointed state of a `PoissonRegression`: the updated rows of its `parameters`, and its running `sums`."""

    parameters: SparseArray = field(name="cells")
    sums: Array = field(name="sums")


class PoissonRegression:
    """Poisson regression over hashed features, with a Gaussian posterior for each weight.

    Args:
        bits: The weight table has 2**`bits` entries, followed by the bias.
        term_count: The number of terms in a row.
        state: The state to resume from, or None for an untrained model.

    >>> model = PoissonRegression(bits=8, term_count=1, state=None)
    >>> fields = np.array([[7], [9]] * 100, np.uint32)
    >>> amounts = np.array([10, 40] * 100, np.float32)
    >>> model.learn_many(RecordBatch(second=np.zeros(200, np.uint32), fields=fields, amount=amounts))
    >>> weights = model.get_weights()
    >>> np.exp(weights[[7, 9]] + weights[-1]).round(-1).tolist()
    [10.0, 40.0]
    """

    def __init__(self, bits: int, term_count: int, state: PoissonState | None) -> None:
        self._prior_variance = _LOG_MEAN_PRIOR_VARIANCE / term_count
        self._parameters = state.parameters.to_dense() if state else np.zeros((2**bits + 1, _COLUMN_COUNT))
        self._sums = state.sums.copy() if state else np.zeros(_SUM_COUNT)

    @property
    def calibration(self) -> float | None:
        """The predicted total over the actual total, or None if that is 0. Each prediction precedes its update."""
        if not self._sums[_TOTAL_AMOUNT]:
            return None
        return float(self._sums[_TOTAL_PREDICTED] / self._sums[_TOTAL_AMOUNT])

    def get_weights(self) -> Array:
        """Return a copy of the weights, with the bias last. Before the first positive amount, they predict almost 0."""
        weights = self._parameters[:, _WEIGHT].astype(np.float32)
        if not self._sums[_DECAYED_EVENT_COUNT]:
            weights[-1] = -MAX_LOG_AMOUNT
        return weights

    def get_state(self) -> PoissonState:
        """Return a copy of the state, from which a new instance continues identically."""
        is_updated = self._parameters[:, _UPDATE_MINUTE] != 0
        return PoissonState(SparseArray.from_dense(self._parameters, is_updated), self._sums.copy())

    def learn_many(self, events: RecordBatch) -> None:
        """Learn the `amount` of each row of `events` from its `fields` and `items`. Rows are in order of `second`."""
        if len(events):
            _train_on_events(
                parameters=self._parameters,
                sums=self._sums,
                feature_prior_variance=self._prior_variance,
                seconds=events["second"],
                fields=events["fields"],
                item_starts=events.items.starts,
                items=events.items.values,
                amounts=events["amount"],
            )


@kernel
def _train_on_events(
    parameters: Array,
    sums: Array,
    feature_prior_variance: float,
    seconds: Array,
    fields: Array,
    item_starts: Array,
    items: Array,
    amounts: Array,
) -> None:
    """Apply one damped Newton step for each event."""
    bias_index = len(parameters) - 1
    for row in range(len(seconds)):
        amount = np.float64(amounts[row])
        minute = seconds[row] // 60 + 1
        if not sums[_DECAYED_EVENT_COUNT]:  # the first positive amount sets the scale
            if not amount:
                continue
            parameters[bias_index, _WEIGHT] = log(amount)
            sums[_DECAYED_EVENT_COUNT] = 1
            sums[_DECAYED_AMOUNT] = amount
            sums[_DECAYED_SQUARED_AMOUNT] = amount * amount
        amount = min(amount, MAX_AMOUNT_RATIO * sums[_DECAYED_AMOUNT] / sums[_DECAYED_EVENT_COUNT])
        row_items = items[item_starts[row] : item_starts[row + 1]] if len(items) else items
        term_count = fields.shape[1] + len(row_items) + 1

        log_mean = 0.0
        log_mean_variance = 0.0
        for term in range(term_count):
            index, value = _get_term(fields[row], row_items, bias_index, term)
            prior_variance = BIAS_PRIOR_VARIANCE if index == bias_index else feature_prior_variance
            _advance_variance(parameters, index, prior_variance, minute)
            log_mean += parameters[index, _WEIGHT] * value
            log_mean_variance += parameters[index, _VARIANCE] * value**2
        mean = exp(max(-MAX_LOG_AMOUNT, min(MAX_LOG_AMOUNT, log_mean)))
        _update_sums(sums, mean, amount)

        dispersion = sums[_DECAYED_SQUARED_AMOUNT] / sums[_DECAYED_AMOUNT]
        curvature = mean / dispersion
        gradient = (mean - amount) / dispersion
        step = max(gradient / (1 + curvature * log_mean_variance), -_MAX_LOG_MEAN_INCREASE / log_mean_variance)
        for term in range(term_count):
            index, value = _get_term(fields[row], row_items, bias_index, term)
            parameters[index, _WEIGHT] -= parameters[index, _VARIANCE] * value * step
            parameters[index, _VARIANCE] /= 1 + curvature * parameters[index, _VARIANCE] * value**2


@inlined
def _get_term(fields: Array, items: Array, bias_index: int, term: int) -> tuple[Any, float]:
    """Return the weight index and the value of a row's `term`, which counts its `fields`, its `items` and the bias."""
    if term < len(fields):
        return np.int64(fields[term]), 1.0
    item = term - len(fields)
    if item < len(items):
        return np.int64(items[item, 0]), 1 / sqrt(items[item, 1])
    return bias_index, 1.0


@inlined
def _advance_variance(parameters: Array, index: int, prior_variance: float, minute: int) -> None:
    """Set a new weight's variance to `prior_variance`, or increase an existing one's for the drift up to `minute`."""
    last_minute = parameters[index, _UPDATE_MINUTE]
    if last_minute:
        variance = parameters[index, _VARIANCE]
        parameters[index, _VARIANCE] = add_drift(variance, prior_variance, minute - last_minute, _MEMORY_MINUTES)
    else:
        parameters[index, _VARIANCE] = prior_variance
    parameters[index, _UPDATE_MINUTE] = minute


@inlined
def _update_sums(sums: Array, predicted: float, amount: float) -> None:
    sums[_DECAYED_EVENT_COUNT] = sums[_DECAYED_EVENT_COUNT] * _DECAY_PER_EVENT + 1
    sums[_DECAYED_AMOUNT] = sums[_DECAYED_AMOUNT] * _DECAY_PER_EVENT + amount
    sums[_DECAYED_SQUARED_AMOUNT] = sums[_DECAYED_SQUARED_AMOUNT] * _DECAY_PER_EVENT + amount * amount
    sums[_TOTAL_PREDICTED] += predicted
    sums[_TOTAL_AMOUNT] += amount
