"""The gradient of each ranking loss with respect to the scores of one slate."""

from math import exp, log2

from clicktide.core.arrays import Array
from clicktide.core.jit import inlined, kernel

LOSSES = ("pointwise", "pairwise", "listwise", "lambdarank")
POINTWISE = LOSSES.index("pointwise")
PAIRWISE = LOSSES.index("pairwise")
LISTWISE = LOSSES.index("listwise")
LAMBDARANK = LOSSES.index("lambdarank")

_DISCOUNT_EPSILON = 1e-3  # lets LambdaRank start to learn when all scores, and so all discounts, are tied


@kernel
def compute_gradients(loss: int, labels: Array, scores: Array, gradients: Array, discounts: Array) -> None:
    """Fill `gradients` with the derivative of a slate's loss in each item's score.

    Args:
        loss: An index into `LOSSES`.
        labels: The relevance of each item, at least 0.
        scores: The score of each item.
        gradients: The output, at least as long as `labels`.
        discounts: Scratch space, at least as long as `labels`.

    >>> import numpy as np
    >>> gradients = np.empty(2)
    >>> compute_gradients(LISTWISE, np.array([0, 1], np.float32), np.zeros(2), gradients, np.empty(2))
    >>> gradients.tolist()
    [0.5, -0.5]
    """
    for i in range(len(labels)):
        gradients[i] = 0
    if loss == POINTWISE:
        _compute_pointwise_gradients(labels, scores, gradients)
    elif loss == LISTWISE:
        _compute_listwise_gradients(labels, scores, gradients)
    else:
        _compute_pairwise_gradients(loss == LAMBDARANK, labels, scores, gradients, discounts)


@inlined
def _compute_pointwise_gradients(labels: Array, scores: Array, gradients: Array) -> None:
    """Differentiate the squared error, with a free offset for each slate."""
    mean_error = 0.0
    for i in range(len(labels)):
        mean_error += (scores[i] - labels[i]) / len(labels)
    for i in range(len(labels)):
        gradients[i] = (scores[i] - labels[i] - mean_error) / len(labels)


@kernel
def _compute_listwise_gradients(labels: Array, scores: Array, gradients: Array) -> None:
    """Differentiate −Σ t_i log softmax(s)_i, where t_i is item i's fraction of the slate's total gain."""
    max_score = scores[0]
    for score in scores:
        max_score = max(max_score, score)
    normalizer = 0.0
    total_gain = 0.0
    for i in range(len(labels)):
        normalizer += exp(scores[i] - max_score)
        total_gain = total_gain + 2.0 ** labels[i] - 1
    if total_gain:
        for i in range(len(labels)):
            gradients[i] = exp(scores[i] - max_score) / normalizer - (2.0 ** labels[i] - 1) / total_gain


@kernel
def _compute_pairwise_gradients(
    is_lambdarank: bool, labels: Array, scores: Array, gradients: Array, discounts: Array
) -> None:
    """Differentiate the mean of log(1 + exp(s_j − s_i)) over the pairs with y_i > y_j.

    With `is_lambdarank`, a pair is weighted by the change in DCG that swapping it would cause.
    """
    if is_lambdarank:
        _compute_discounts(scores, discounts)
    total_weight = 0.0
    for i in range(len(labels)):
        if labels[i] <= 0:
            continue
        for j in range(len(labels)):
            if labels[i] > labels[j]:
                weight = 1.0
                if is_lambdarank:
                    gain_difference = 2.0 ** labels[i] - 2.0 ** labels[j]
                    weight = gain_difference * (abs(discounts[i] - discounts[j]) + _DISCOUNT_EPSILON)
                pair_gradient = weight / (1 + exp(scores[i] - scores[j]))
                gradients[i] -= pair_gradient
                gradients[j] += pair_gradient
                total_weight += weight
    if total_weight:
        for i in range(len(labels)):
            gradients[i] /= total_weight


@inlined
def _compute_discounts(scores: Array, discounts: Array) -> None:
    """Fill `discounts` with each item's DCG discount. Ties get their mean rank, so the input order has no effect."""
    for i in range(len(scores)):
        rank = 0.5  # the item's tie with itself adds the other 0.5
        for score in scores:
            rank += (score > scores[i]) + 0.5 * (score == scores[i])
        discounts[i] = 1 / log2(1 + rank)
