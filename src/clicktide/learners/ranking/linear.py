"""An online linear ranker: one AdaGrad step for each slate, scaled by each feature's variance within slates."""

from math import sqrt

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.jit import kernel
from clicktide.core.slates import Slates
from clicktide.core.sparse_array import SparseArray
from clicktide.learners.ranking.losses import LOSSES, compute_gradients

DECAY = 0.9999  # of a feature's running sums at each of its updates, so that its step size never falls to zero
_GRADIENT_DAMPING = 10  # added to the sum of squared gradients, in units of the feature's variance
_VARIANCE_TOLERANCE_EPSILONS = 100  # a relative variance below this many machine epsilons is a rounding error

# The columns of the parameter table, which has one row for each feature. Checkpoints store the table, so these values
# are part of the checkpoint format.
_WEIGHT = 0
_AVERAGING_OFFSET = 1  # Σ step index × weight change, from which the mean weight over all steps is computed
_SQUARED_GRADIENTS = 2
_VARIANCE_SUM = 3
_UPDATE_COUNT = 4
_SLATE_GRADIENT = 5  # this column and the next two accumulate over one slate, and are zero between slates
_SLATE_VALUE_SUM = 6
_SLATE_SQUARED_VALUE_SUM = 7


class LinearRanker:
    """Learns one weight for each feature from the order of the labels within slates.

    Args:
        loss: A name in `LOSSES`.
        parameters: The parameter table, with a row of `COLUMN_COUNT` columns for each feature. It is updated in place.
            An untrained one is all zeros.
        learning_rate: The AdaGrad rate.

    >>> slates = Slates(
    ...     slate_starts=np.array([0, 2]),
    ...     labels=np.array([0, 1], np.float32),
    ...     item_starts=np.array([0, 1, 2]),
    ...     feature_indices=np.array([0, 1], np.uint32),
    ...     values=np.ones(2, np.float32),
    ... )
    >>> ranker = LinearRanker("listwise", np.zeros((2, LinearRanker.COLUMN_COUNT)), learning_rate=0.1)
    >>> ranker.learn_many(slates)
    1
    >>> np.sign(ranker.get_weights()).tolist()
    [-1.0, 1.0]
    """

    COLUMN_COUNT = 8

    def __init__(self, loss: str, parameters: Array, learning_rate: float) -> None:
        self._loss = LOSSES.index(loss)
        self._parameters = parameters
        self._learning_rate = learning_rate

    def learn_many(self, slates: Slates, contributions: Array | None = None) -> int:
        """Take one step for each of `slates` whose labels are not all equal, and return the number of steps.

        If `contributions` is given and not empty, it receives what each entry of `slates.values` added to its item's
        score before its slate was learned.
        """
        max_slate_size = int(np.diff(slates.slate_starts).max())
        scores, gradients, discounts = np.empty((3, max_slate_size))
        return _train_on_slates(
            slates=slates,
            loss=self._loss,
            learning_rate=self._learning_rate,
            variance_tolerance=_VARIANCE_TOLERANCE_EPSILONS * float(np.finfo(self._parameters.dtype).eps),
            parameters=self._parameters,
            contributions=np.empty(0, np.float32) if contributions is None else contributions,
            scores=scores,
            gradients=gradients,
            discounts=discounts,
        )

    def get_weights(self) -> Array:
        """Return a copy of the current weights."""
        return self._parameters[:, _WEIGHT].astype(np.float32)

    def get_averaged_weights(self, step_count: int) -> Array:
        """Return the mean weights over the `step_count` steps of the only call of `learn_many`.

        They are less noisy than the current weights, but do not follow drift.
        """
        offsets = self._parameters[:, _AVERAGING_OFFSET] / max(step_count, 1)
        return (self._parameters[:, _WEIGHT] - offsets).astype(np.float32)

    def get_state(self) -> SparseArray:
        """Return a copy of the updated rows of the parameter table."""
        return SparseArray.from_dense(self._parameters, self._parameters[:, _UPDATE_COUNT] != 0)


def score_linear(slates: Slates, weights: Array) -> Array:
    """Return the score of each item of `slates`. A feature whose index is beyond `weights` has weight 0."""
    scores = np.empty(len(slates.labels))
    _score_items(slates, weights, 0, scores)
    return scores


@kernel
def _score_items(slates: Slates, weights: Array, first_item: int, scores: Array) -> None:
    """Fill `scores` for the consecutive items that start at `first_item`."""
    for item in range(len(scores)):
        score = 0.0
        for entry in range(slates.item_starts[first_item + item], slates.item_starts[first_item + item + 1]):
            if slates.feature_indices[entry] < len(weights):
                score += weights[slates.feature_indices[entry]] * slates.values[entry]
        scores[item] = score


@kernel
def _train_on_slates(
    slates: Slates,
    loss: int,
    learning_rate: float,
    variance_tolerance: float,
    parameters: Array,
    contributions: Array,
    scores: Array,
    gradients: Array,
    discounts: Array,
) -> int:
    """Implement `LinearRanker.learn_many`. `scores`, `gradients` and `discounts` are scratch space for one slate."""
    step_count = 0
    for slate in range(len(slates.slate_starts) - 1):
        first_item = slates.slate_starts[slate]
        slate_size = slates.slate_starts[slate + 1] - first_item
        start_entry = slates.item_starts[first_item]
        end_entry = slates.item_starts[first_item + slate_size]
        if len(contributions):
            for entry in range(start_entry, end_entry):
                contributions[entry] = parameters[slates.feature_indices[entry], _WEIGHT] * slates.values[entry]

        labels = slates.labels[first_item : first_item + slate_size]
        has_distinct_labels = False
        for label in labels:
            has_distinct_labels |= label != labels[0]
        if not has_distinct_labels:
            continue

        _score_items(slates, parameters[:, _WEIGHT], first_item, scores[:slate_size])
        compute_gradients(loss, labels, scores[:slate_size], gradients, discounts)
        for item in range(slate_size):
            for entry in range(slates.item_starts[first_item + item], slates.item_starts[first_item + item + 1]):
                feature = parameters[slates.feature_indices[entry]]
                value = np.float64(slates.values[entry])
                feature[_SLATE_GRADIENT] += gradients[item] * value
                feature[_SLATE_VALUE_SUM] += value
                feature[_SLATE_SQUARED_VALUE_SUM] += value * value
        for entry in range(start_entry, end_entry):
            index = slates.feature_indices[entry]
            if parameters[index, _SLATE_SQUARED_VALUE_SUM]:  # zero once the feature has been updated for this slate
                _update_feature(parameters[index], slate_size, learning_rate, variance_tolerance, step_count)
        step_count += 1
    return step_count


@kernel
def _update_feature(
    feature: Array, slate_size: int, learning_rate: float, variance_tolerance: float, step_index: int
) -> None:
    """Apply the slate's gradient to `feature`, a row of the parameter table, and reset its sums for the next slate."""
    squared_value_sum = feature[_SLATE_SQUARED_VALUE_SUM]
    variance = squared_value_sum / slate_size - (feature[_SLATE_VALUE_SUM] / slate_size) ** 2
    # A feature that is constant within the slate has no effect on its order.
    if variance > variance_tolerance * squared_value_sum / slate_size:
        gradient = feature[_SLATE_GRADIENT]
        feature[_VARIANCE_SUM] = DECAY * feature[_VARIANCE_SUM] + variance
        feature[_UPDATE_COUNT] = DECAY * feature[_UPDATE_COUNT] + 1
        feature[_SQUARED_GRADIENTS] = DECAY * feature[_SQUARED_GRADIENTS] + gradient**2
        mean_variance = feature[_VARIANCE_SUM] / feature[_UPDATE_COUNT]
        scale = sqrt(mean_variance * (feature[_SQUARED_GRADIENTS] + _GRADIENT_DAMPING * mean_variance))
        change = -learning_rate * gradient / scale
        feature[_WEIGHT] += change
        feature[_AVERAGING_OFFSET] += step_index * change
    feature[_SLATE_GRADIENT] = 0
    feature[_SLATE_VALUE_SUM] = 0
    feature[_SLATE_SQUARED_VALUE_SUM] = 0
