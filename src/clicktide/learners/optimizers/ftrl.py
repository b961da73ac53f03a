"""FTRL-Proximal (McMahan et al., 2013), with beta = 1."""

from math import sqrt
from typing import Any

from clicktide.core.arrays import Array
from clicktide.learners.optimizers.base import Optimizer, Step
from clicktide.learners.parameter_layout import STATE_1, STATE_2, WEIGHT, f64, store_state, store_weight

_SQUARED_GRADIENTS = STATE_1  # n in the paper
_LINEAR_TERM = STATE_2  # z in the paper


class Ftrl(Optimizer):
    """Follow the regularized leader, with L1 and L2 penalties on every weight but the bias."""

    DEFAULT_RATE = 0.1
    STATE_SIZE = 2

    def update_weight(self, parameters: Array, index: Any, value: Any, step: Step) -> None:
        """Update n and z, and solve for the weight in closed form."""
        is_bias = index == len(parameters) - 1
        l1 = 0.0 if is_bias else self.l1
        l2 = 0.0 if is_bias else self.l2
        gradient = step.gradient * value
        previous_squares = f64(parameters[index, _SQUARED_GRADIENTS])
        squares = previous_squares + gradient * gradient
        proximal_strength = (sqrt(squares) - sqrt(previous_squares)) / self.rate
        linear_term = f64(parameters[index, _LINEAR_TERM])
        linear_term += gradient - proximal_strength * f64(parameters[index, WEIGHT])
        thresholded_term = linear_term - max(-l1, min(l1, linear_term))
        weight = 0.0 - thresholded_term / ((1 + sqrt(squares)) / self.rate + l2)
        store_state(parameters, index, _SQUARED_GRADIENTS, squares, step.dither)
        store_state(parameters, index, _LINEAR_TERM, linear_term, step.dither)
        store_weight(parameters, index, weight, step.dither)

    def shift_bias(self, parameters: Array, shift: float) -> None:
        """Add `shift` to the bias, and change z so that the closed form keeps it."""
        index = len(parameters) - 1
        parameters[index, WEIGHT] += shift
        parameters[index, _LINEAR_TERM] -= shift * (1 + sqrt(parameters[index, _SQUARED_GRADIENTS])) / self.rate
