"""Stochastic gradient descent."""

from math import sqrt
from typing import Any

from clicktide.core.arrays import Array
from clicktide.learners.optimizers.base import Optimizer, Step
from clicktide.learners.parameter_layout import WEIGHT, f64, store_weight

DECAY_EXAMPLES = 1000


class Sgd(Optimizer):
    """Gradient steps whose size decays with the square root of the number of examples."""

    DEFAULT_RATE = 1.0
    DIVIDES_RATE_BY_TERMS = True

    def update_weight(self, parameters: Array, index: Any, value: Any, step: Step) -> None:
        """Apply w −= rate · g / √(1 + examples / 1000)."""
        step_size = self.rate / sqrt(1 + step.example_count / DECAY_EXAMPLES)
        weight = f64(parameters[index, WEIGHT]) - step_size * (step.gradient * value)
        store_weight(parameters, index, weight, step.dither)
