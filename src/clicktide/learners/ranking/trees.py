"""Fit boosted trees with LightGBM's `lambdarank` objective."""

from typing import Any

from clicktide.core.arrays import Array
from clicktide.models.trees import import_lightgbm

_BOOSTING_ROUNDS = 200
_LIGHTGBM_PARAMETERS = {
    "objective": "lambdarank",
    "learning_rate": 0.05,
    # Feature sampling and random split thresholds limit overfitting when there are few slates.
    "feature_fraction": 0.3,
    "extra_trees": True,
    # These make the trees the same on every machine.
    "seed": 0,
    "deterministic": True,
    "force_row_wise": True,
    "num_threads": 1,
    "verbose": -1,
}


def fit_trees(inputs: Any, labels: Array, slate_sizes: Array, positions: Array | None = None) -> str:
    """Return the fitted trees in LightGBM's text format.

    Args:
        inputs: A dense or sparse matrix with one row for each item. A slate's items are consecutive.
        labels: The relevance of each item. It is rounded to an integer.
        slate_sizes: The number of items in each slate.
        positions: The display position of each item, for LightGBM's position bias correction.

    Raises:
        MissingDependencyError: LightGBM is not installed.

    >>> import numpy as np
    >>> labels = np.tile([0.0, 1.0], 50)
    >>> "objective=lambdarank" in fit_trees(labels[:, None], labels, slate_sizes=np.full(50, 2))
    True
    """
    lightgbm = import_lightgbm()
    dataset = lightgbm.Dataset(inputs, labels.round(), group=slate_sizes, position=positions, params={"verbose": -1})
    return str(lightgbm.train(_LIGHTGBM_PARAMETERS, dataset, _BOOSTING_ROUNDS).model_to_string())
