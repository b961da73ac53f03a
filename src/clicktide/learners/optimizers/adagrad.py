"""AdaGrad (Duchi, Hazan and Singer, 2011)."""

from math import sqrt
from typing import Any

from clicktide.core.arrays import Array
from clicktide.learners.optimizers.base import Optimizer, Step
from clicktide.learners.parameter_layout import STATE_1, WEIGHT, f64, store_state, store_weight

_SQUARED_GRADIENTS = STATE_1


class AdaGrad(Optimizer):
    """Gradient steps that are scaled, for each weight, by its sum of squared gradients."""

    DEFAULT_RATE = 0.1

    def update_weight(self, parameters: Array, index: Any, value: Any, step: Step) -> None:
        """Apply w −= rate · g / √(1 + Σ g²)."""
        gradient = step.gradient * value
        squared_gradients = f64(parameters[index, _SQUARED_GRADIENTS]) + gradient * gradient
        weight = f64(parameters[index, WEIGHT]) - self.rate * gradient / sqrt(1 + squared_gradients)
        store_state(parameters, index, _SQUARED_GRADIENTS, squared_gradients, step.dither)
        store_weight(parameters, index, weight, step.dither)
