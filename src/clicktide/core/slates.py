"""The input of learning to rank: items with sparse numeric features, grouped into slates."""

from typing import NamedTuple

from clicktide.core.arrays import Array


class Slates(NamedTuple):
    """Slates of items, whose features form a matrix in compressed sparse row format.

    Attributes:
        slate_starts: Slate s has the items `slate_starts[s]:slate_starts[s + 1]`.
        labels: Each item's relevance grade.
        item_starts: Item i has the entries `item_starts[i]:item_starts[i + 1]`.
        feature_indices: Each entry's feature index.
        values: Each entry's feature value.

    >>> import numpy as np
    >>> slates = Slates(np.array([0, 2]), np.array([1, 0]), np.array([0, 1, 2]), np.array([0, 4]), np.ones(2))
    >>> slates.feature_count
    5
    """

    slate_starts: Array
    labels: Array
    item_starts: Array
    feature_indices: Array
    values: Array

    @property
    def feature_count(self) -> int:
        """The number of columns of the matrix: one more than the highest feature index, and at least 1."""
        return int(self.feature_indices.max(initial=0)) + 1
