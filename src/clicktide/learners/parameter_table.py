"""Keep two versions of each weight: the current one, and the one that hosts were serving.

An impression is learned `wait` after it occurred, but it was served by the model of the minute boundary before it. So
each row of the parameter table also holds its weight at that boundary, and a queue of pending updates holds the values
between the two.
"""

from typing import Any, NamedTuple

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import prefetch_row, u64
from clicktide.core.jit import inlined
from clicktide.learners.optimizers.base import Optimizer, decay_state
from clicktide.learners.parameter_layout import SERVED_WEIGHT, STATE_1, UPDATE_MINUTE, WEIGHT

# The columns of a pending update: a weight at the end of a minute in which it changed, to be served after that minute.
_PENDING_INDEX = 0
_PENDING_MINUTE = 1
_PENDING_WEIGHT = 2
PENDING_COLUMN_COUNT = 3

# The indices of the counters. Minutes count from 1, so that 0 means never. Checkpoints store these and the above.
CURRENT_MINUTE = 0
SERVING_MINUTE = 1
FIRST_MINUTE = 2  # of the first example
EXAMPLE_COUNT = 3
PENDING_COUNT = 4
HAS_CLICK = 5
EXPOSURE_BEFORE_CLICK = 6  # in units of `EXPOSURE_UNIT`
COUNTER_COUNT = 7

EXPOSURE_UNIT = 2.0**-20


class KernelState(NamedTuple):
    """The arrays that the training kernel reads and updates.

    Attributes:
        parameters: The parameter table.
        parameter_bits: The same memory as uint32, for `UPDATE_MINUTE`.
        pending_updates: The queue of pending updates as float32, for their weights.
        pending_update_bits: The same memory as uint32, for their indices and minutes.
        counters: The scalar state.
        factor_sums: Scratch space for the sum of each factor over an example's fields.
    """

    parameters: Array
    parameter_bits: Array
    pending_updates: Array
    pending_update_bits: Array
    counters: Array
    factor_sums: Array


@inlined
def advance_serving_minute(state: KernelState, minute: Any) -> None:
    """Apply the pending updates from before `minute`, so that the served weights are those at its start."""
    pending = state.pending_update_bits
    pending_count = state.counters[PENDING_COUNT]
    remaining_count = 0
    for entry in range(pending_count):
        if pending[entry, _PENDING_MINUTE] < minute:
            prefetch_row(state.parameters, pending[min(entry + 16, pending_count - 1), _PENDING_INDEX])
            weight = state.pending_updates[entry, _PENDING_WEIGHT]
            state.parameters[pending[entry, _PENDING_INDEX], SERVED_WEIGHT] = weight
        else:
            for column in range(PENDING_COLUMN_COUNT):
                pending[remaining_count, column] = pending[entry, column]
            remaining_count += 1
    state.counters[SERVING_MINUTE] = minute
    state.counters[PENDING_COUNT] = remaining_count


@inlined
def get_served_weight(state: KernelState, index: Any) -> Any:
    """Return the weight `index` as it was at the start of the serving minute."""
    is_unchanged = state.parameter_bits[index, UPDATE_MINUTE] < state.counters[SERVING_MINUTE]
    return state.parameters[index, WEIGHT if is_unchanged else SERVED_WEIGHT]


@inlined
def add_term(
    optimizer: Optimizer, state: KernelState, index: Any, role: int, value: Any, minute: Any, sums: Any
) -> Any:
    """Return `sums`, which are (served logit, logit, logit variance), plus the weight `index` times `value`."""
    if state.parameter_bits[index, UPDATE_MINUTE] < minute:
        snapshot_and_decay(optimizer, state, index, role)
    parameters = state.parameters
    return (
        sums[0] + parameters[index, SERVED_WEIGHT] * value,
        sums[1] + parameters[index, WEIGHT] * value,
        sums[2] + parameters[index, STATE_1] * value * value,
    )


@inlined
def snapshot_and_decay(optimizer: Optimizer, state: KernelState, index: Any, role: int) -> None:
    """Before the first update of the weight `index` in the current minute, save its value and decay its state."""
    parameters = state.parameters
    counters = state.counters
    last_minute = np.int64(state.parameter_bits[index, UPDATE_MINUTE])
    decay_state(optimizer, parameters, index, role, counters[CURRENT_MINUTE] - last_minute if last_minute else 0)
    # Most weights last changed before the serving minute and need no entry. It is written anyway, to avoid a branch.
    entry = u64(counters[PENDING_COUNT])
    is_pending = last_minute >= counters[SERVING_MINUTE]
    state.pending_update_bits[entry, _PENDING_INDEX] = index
    state.pending_update_bits[entry, _PENDING_MINUTE] = last_minute
    state.pending_updates[entry, _PENDING_WEIGHT] = parameters[index, WEIGHT]
    parameters[index, SERVED_WEIGHT] = parameters[index, SERVED_WEIGHT if is_pending else WEIGHT]
    counters[PENDING_COUNT] += is_pending
    state.parameter_bits[index, UPDATE_MINUTE] = counters[CURRENT_MINUTE]
