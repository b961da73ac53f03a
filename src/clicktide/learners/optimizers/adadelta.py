"""AdaDelta (Zeiler, 2012)."""

from math import sqrt
from typing import Any

from clicktide.core.arrays import Array
from clicktide.learners.optimizers.base import Optimizer, Step
from clicktide.learners.parameter_layout import STATE_1, STATE_2, WEIGHT, f64, store_state, store_weight

DECAY = 0.9999  # the usual 0.95 forgets rare clicks, and so predicts too few
UPDATE_EPSILON = 1e-6
GRADIENT_EPSILON = 1e-2
_MEAN_SQUARED_GRADIENT = STATE_1
_MEAN_SQUARED_UPDATE = STATE_2


class AdaDelta(Optimizer):
    """Gradient steps that are scaled, for each weight, by moving averages of its squared updates and gradients."""

    DEFAULT_RATE = 1.0
    STATE_SIZE = 2

    def update_weight(self, parameters: Array, index: Any, value: Any, step: Step) -> None:
        """Apply w −= rate · g · RMS(update) / RMS(g)."""
        gradient = step.gradient * value
        squared_gradient = DECAY * f64(parameters[index, _MEAN_SQUARED_GRADIENT]) + (1 - DECAY) * gradient * gradient
        squared_update = f64(parameters[index, _MEAN_SQUARED_UPDATE])
        update = sqrt((squared_update + UPDATE_EPSILON) / (squared_gradient + GRADIENT_EPSILON)) * gradient
        squared_update = DECAY * squared_update + (1 - DECAY) * update * update
        store_state(parameters, index, _MEAN_SQUARED_GRADIENT, squared_gradient, step.dither)
        store_state(parameters, index, _MEAN_SQUARED_UPDATE, squared_update, step.dither)
        store_weight(parameters, index, f64(parameters[index, WEIGHT]) - self.rate * update, step.dither)
