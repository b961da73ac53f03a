"""The layout of the parameter table: one float32 row for each weight, with its optimizer state. The bias is last.

Keeping a weight's values together lets one cache line serve both scoring and learning. Checkpoints store the table, so
the column order is part of the checkpoint format.
"""

from typing import Any

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.jit import inlined

WEIGHT = 0
SERVED_WEIGHT = 1  # the weight at the start of the minute that is being served
UPDATE_MINUTE = 2  # uint32 bits: the minute of the last update, counted from 1, or 0 if there was none
STATE_1 = 3  # the optimizer's state starts here
STATE_2 = 4

f32: Any = np.float32
f64: Any = np.float64
ZERO = f32(0)
ONE = f32(1)


@inlined
def add_dithered(value: Any, change: Any, dither: Any) -> Any:
    """Return `value + change` with stochastic rounding, since a frequent weight's step can be below float32 precision.

    `dither` is uniform in ±2**-24, and is scaled by the power of two below `value`.
    """
    magnitude = np.uint32(f32(value).view(np.uint32) & np.uint32(0x7F800000)).view(f32)
    return value + (f32(change) + magnitude * dither)


@inlined
def store_state(parameters: Array, index: Any, column: int, value: float, dither: Any) -> None:
    """Round the float64 `value` stochastically into `parameters[index, column]`."""
    parameters[index, column] = add_dithered(parameters[index, column], value - parameters[index, column], dither)


@inlined
def store_weight(parameters: Array, index: Any, weight: float, dither: Any) -> None:
    """Like `store_state` for the weight, except that zero stays exact, so that L1 gives a sparse model."""
    if weight:
        store_state(parameters, index, WEIGHT, weight, dither)
    else:
        parameters[index, WEIGHT] = 0
