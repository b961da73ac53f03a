"""The training loop of the logistic regression. It is compiled once for each optimizer."""

from math import exp, sqrt
from typing import Any

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import prefetch_row, u64
from clicktide.core.jit import inlined, kernel
from clicktide.labeling.examples import Examples
from clicktide.learners.factor_updates import add_pair_terms, sum_served_pairs, update_factors
from clicktide.learners.optimizers.base import (
    BIAS_ROLE,
    FEATURE_ROLE,
    Optimizer,
    Step,
    initialize_bias,
    shift_bias,
    update_weight,
    waits_for_first_click,
)
from clicktide.learners.parameter_layout import ONE, UPDATE_MINUTE, ZERO, f32
from clicktide.learners.parameter_table import (
    CURRENT_MINUTE,
    EXAMPLE_COUNT,
    EXPOSURE_BEFORE_CLICK,
    EXPOSURE_UNIT,
    FIRST_MINUTE,
    HAS_CLICK,
    SERVING_MINUTE,
    KernelState,
    add_term,
    advance_serving_minute,
    get_served_weight,
    snapshot_and_decay,
)

_MAX_LOGIT = f32(35)
_PREFETCH_ROWS = 4
_PREFETCH_ITEMS = 32


@kernel
def train_on_examples(
    optimizer: Optimizer, state: KernelState, first_labels: Examples, delayed: Examples, wait: int, served_logits: Array
) -> None:
    """Learn both sets of examples in order of time. Within a second, `first_labels` come before `delayed`.

    `served_logits` receives the logits of `first_labels`, followed by those of `delayed`.
    """
    counters = state.counters
    label_count = len(first_labels.seconds)
    label_row = 0
    delayed_row = 0
    while label_row < label_count or delayed_row < len(delayed.seconds):
        is_first_label = delayed_row == len(delayed.seconds) or (
            label_row < label_count and first_labels.seconds[label_row] <= delayed.seconds[delayed_row]
        )
        examples, row = (first_labels, label_row) if is_first_label else (delayed, delayed_row)
        second = np.int64(examples.seconds[row])
        counters[CURRENT_MINUTE] = second // 60 + 1
        impression_minute = (second - wait) // 60 + 1
        if impression_minute > counters[SERVING_MINUTE]:
            advance_serving_minute(state, impression_minute)
        served_logit = _train_on_row(optimizer, state, examples, row)
        had_model = 0 < counters[FIRST_MINUTE] < counters[SERVING_MINUTE]
        served_logits[row if is_first_label else label_count + row] = served_logit if had_model else np.nan
        label_row += is_first_label
        delayed_row += not is_first_label


@kernel
def apply_bias_shift(optimizer: Optimizer, state: KernelState, second: int, shift: float) -> None:
    """Add `shift` to the bias at the event time `second`, provided that a click has been learned."""
    if state.counters[HAS_CLICK]:
        state.counters[CURRENT_MINUTE] = second // 60 + 1
        _prepare_bias_update(optimizer, state)
        shift_bias(optimizer, state.parameters, shift)


@inlined
def _train_on_row(optimizer: Optimizer, state: KernelState, examples: Examples, row: int) -> float:
    """Learn from one row, and return its served logit."""
    parameters = state.parameters
    fields = examples.fields[row]
    upcoming_fields = examples.fields[min(row + _PREFETCH_ROWS, len(examples.seconds) - 1)]
    items = examples.items[examples.starts[row] : examples.starts[row + 1]] if len(examples.items) else examples.items
    learns_negatives = state.counters[HAS_CLICK] or not waits_for_first_click(optimizer)
    if not (examples.clicks[row] or (examples.exposure[row] and learns_negatives)):
        served_logit = _score_linear_terms(state, fields, upcoming_fields, items)
        if examples.exposure[row]:
            _count_negative_before_first_click(optimizer, state, examples.exposure[row])
        return served_logit + (sum_served_pairs(state, fields) if optimizer.factor_count else ZERO)

    bias_index = u64(len(parameters) - 1)
    minute = np.uint32(state.counters[CURRENT_MINUTE])
    sums = add_term(optimizer, state, bias_index, BIAS_ROLE, ONE, minute, (ZERO, ZERO, ZERO))
    for column in range(len(fields)):
        prefetch_row(parameters, upcoming_fields[column])
        sums = add_term(optimizer, state, fields[column], FEATURE_ROLE, ONE, minute, sums)
    for item in range(len(items)):
        upcoming_item = min(examples.starts[row] + item + _PREFETCH_ITEMS, len(examples.items) - 1)
        prefetch_row(parameters, examples.items[upcoming_item, 0])
        sums = add_term(
            optimizer, state, items[item, 0], FEATURE_ROLE, _compute_item_value(items[item, 1]), minute, sums
        )
    if optimizer.factor_count:
        sums = add_pair_terms(optimizer, state, fields, upcoming_fields, minute, sums)
    served_logit, logit, logit_variance = sums

    probability = ONE / (ONE + exp(-max(-_MAX_LOGIT, min(_MAX_LOGIT, logit))))
    expected_clicks = examples.exposure[row] * probability
    gradient = expected_clicks - f32(examples.clicks[row])
    example_count = state.counters[EXAMPLE_COUNT]
    dither = f32((example_count * 0x9E3779 & 0xFFFFFF) - 0x7FFFFF) * f32(2.0**-47)  # uniform in ±2**-24
    step = Step(gradient, probability, expected_clicks * (ONE - probability), logit_variance, example_count, dither)
    if optimizer.factor_count:
        update_factors(state, fields, step)
    update_weight(optimizer, parameters, bias_index, ONE, step)
    for column in range(len(fields)):
        update_weight(optimizer, parameters, u64(fields[column]), ONE, step)
    for item in range(len(items)):
        update_weight(optimizer, parameters, u64(items[item, 0]), _compute_item_value(items[item, 1]), step)
    state.counters[HAS_CLICK] = 1
    _count_example(state)
    return served_logit


@inlined
def _score_linear_terms(state: KernelState, fields: Array, upcoming_fields: Array, items: Array) -> Any:
    served_logit = get_served_weight(state, u64(len(state.parameters) - 1))
    for column in range(len(fields)):
        prefetch_row(state.parameters, upcoming_fields[column])
        served_logit += get_served_weight(state, fields[column])
    for item in range(len(items)):
        served_logit += get_served_weight(state, items[item, 0]) * _compute_item_value(items[item, 1])
    return served_logit


@kernel
def _count_negative_before_first_click(optimizer: Optimizer, state: KernelState, exposure: float) -> None:
    _prepare_bias_update(optimizer, state)
    _count_example(state)
    state.counters[EXPOSURE_BEFORE_CLICK] += np.int64(exposure / EXPOSURE_UNIT)
    initialize_bias(optimizer, state.parameters, state.counters[EXPOSURE_BEFORE_CLICK] * EXPOSURE_UNIT)


@inlined
def _prepare_bias_update(optimizer: Optimizer, state: KernelState) -> None:
    bias_index = len(state.parameters) - 1
    if state.parameter_bits[bias_index, UPDATE_MINUTE] < state.counters[CURRENT_MINUTE]:
        snapshot_and_decay(optimizer, state, bias_index, BIAS_ROLE)


@inlined
def _count_example(state: KernelState) -> None:
    if not state.counters[EXAMPLE_COUNT]:
        state.counters[FIRST_MINUTE] = state.counters[CURRENT_MINUTE]
    state.counters[EXAMPLE_COUNT] += 1


@inlined
def _compute_item_value(list_length: int) -> Any:
    """Return the feature value of a list's item, such that the whole list has the norm of one feature."""
    return ONE / sqrt(f32(list_length))
