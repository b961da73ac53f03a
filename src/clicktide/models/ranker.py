"""The published form of a trained ranker."""

from collections.abc import Buffer

import msgspec
import numpy as np
from msgspec import Struct, field

from clicktide.config.features import FeatureConfig
from clicktide.core.arrays import Array


class RankerModel(Struct):
    """A linear ranker, with optional boosted trees.

    Attributes:
        weights: The weight of each feature index.
        features: How the rows of a stream are hashed. None for a ranker that was fitted to a file, whose features are
            already numbered.
        position_bias: The term that each display position added to the score in training. Serving omits it.
        trees: The trees in LightGBM's text format, or None.

    >>> RankerModel(np.array([0.5, np.inf], np.float32)).is_finite()
    False
    """

    weights: Array = field(name="weights")
    features: FeatureConfig | None = field(name="features", default=None)
    position_bias: list[float] = field(name="position_bias", default_factory=list)
    trees: str | None = field(name="trees", default=None)

    def is_finite(self) -> bool:
        """Return whether all `weights` are finite."""
        return bool(np.isfinite(self.weights).all())

    def encode_for_digest(self) -> list[Buffer]:
        """Return the model as one msgpack map. Its keys and their order are part of the model format."""
        features = self.features and {
            "categorical": self.features.categorical,
            "numeric": self.features.numeric,
            "lists": self.features.lists,
            "crosses": self.features.crosses,
            "bits": self.features.bits,
            "factors": self.features.factors,
        }
        fields = {
            "weights": self.weights.tobytes(),
            "features": features,
            "position_bias": self.position_bias,
            "trees": self.trees,
        }
        return [msgspec.msgpack.encode(fields)]
