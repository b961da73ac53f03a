"""Inference with boosted trees. LightGBM is an optional dependency, and is imported on first use."""

from typing import Any

import numpy as np
lazy import lightgbm

from clicktide.core.arrays import Array
from clicktide.core.errors import MissingDependencyError


def import_lightgbm() -> Any:
    """Return the `lightgbm` module. Raises `MissingDependencyError` if it is not installed."""
    try:
        return lightgbm
    except ImportError:
        raise MissingDependencyError.from_extra("A ranker with boosted trees", "trees") from None


class TreeEnsemble:
    """Boosted trees, loaded from `model_text` in LightGBM's text format.

    Attributes:
        feature_count: The number of input columns.

    Raises:
        MissingDependencyError: LightGBM is not installed.

    >>> inputs = np.arange(100.0).reshape(100, 1)
    >>> booster = import_lightgbm().train({"verbose": -1}, import_lightgbm().Dataset(inputs, inputs[:, 0]), 5)
    >>> TreeEnsemble(booster.model_to_string()).compute_scores(np.array([[90.0], [10.0]])).argsort().tolist()
    [1, 0]
    """

    def __init__(self, model_text: str) -> None:
        self._booster = import_lightgbm().Booster(model_str=model_text)
        self.feature_count: int = self._booster.num_feature()

    def compute_scores(self, inputs: Any) -> Array:
        """Return the score of each row of `inputs`, a dense or sparse matrix with `feature_count` columns."""
        if inputs.shape[0] == 0:
            return np.empty(0)
        return self._booster.predict(inputs, num_threads=1)
