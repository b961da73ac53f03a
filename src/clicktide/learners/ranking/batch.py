"""Fit a ranker to the slates of a file, and score slates with it."""

import numpy as np
lazy from scipy import sparse

from clicktide.core.arrays import Array
from clicktide.core.slates import Slates
from clicktide.learners.ranking.linear import LinearRanker, score_linear
from clicktide.learners.ranking.trees import fit_trees
from clicktide.models.ranker import RankerModel
from clicktide.models.trees import TreeEnsemble

LEARNING_RATE = 0.1


def fit_ranker(slates: Slates, loss: str) -> RankerModel:
    """Return a ranker that is fitted to `slates`.

    Args:
        slates: The training data.
        loss: A name in `LOSSES` for one pass of the linear ranker, or "trees" for LightGBM.

    Raises:
        MissingDependencyError: `loss` is "trees", and LightGBM is not installed.

    >>> slates = Slates(
    ...     slate_starts=np.array([0, 2]),
    ...     labels=np.array([0, 1], np.float32),
    ...     item_starts=np.array([0, 1, 2]),
    ...     feature_indices=np.array([0, 1], np.uint32),
    ...     values=np.ones(2, np.float32),
    ... )
    >>> scores = score_slates(fit_ranker(slates, "pairwise"), slates)
    >>> bool(scores[1] > scores[0])
    True
    """
    if loss == "trees":
        trees = fit_trees(_build_feature_matrix(slates), slates.labels, np.diff(slates.slate_starts))
        return RankerModel(np.zeros(0, np.float32), trees=trees)
    ranker = LinearRanker(loss, np.zeros((slates.feature_count, LinearRanker.COLUMN_COUNT)), LEARNING_RATE)
    step_count = ranker.learn_many(slates)
    return RankerModel(ranker.get_averaged_weights(step_count))


def score_slates(ranker: RankerModel, slates: Slates) -> Array:
    """Return the score that `ranker` gives each item of `slates`. Features that it was not fitted on are ignored.

    Raises:
        MissingDependencyError: `ranker` has trees, and LightGBM is not installed.
    """
    if not ranker.trees:
        return score_linear(slates, ranker.weights)
    trees = TreeEnsemble(ranker.trees)
    matrix = _build_feature_matrix(slates).copy()  # `resize` works in place, and must not change `slates`
    matrix.resize(len(slates.labels), trees.feature_count)
    return trees.compute_scores(matrix)


def _build_feature_matrix(slates: Slates) -> sparse.csr_matrix:
    shape = (len(slates.labels), slates.feature_count)
    return sparse.csr_matrix((slates.values, slates.feature_indices, slates.item_starts), shape)
