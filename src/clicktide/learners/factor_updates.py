"""The factorization machine's part of a training step. It uses the Bayesian optimizer's update."""

from math import sqrt
from typing import Any

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import mix_bits, prefetch_row, u64
from clicktide.core.jit import kernel
from clicktide.learners.optimizers.base import FACTOR_ROLE, Optimizer, Step
from clicktide.learners.optimizers.bayes import (
    VARIANCE,
    compute_damping,
    compute_factor_prior_variance,
    update_posterior,
)
from clicktide.learners.parameter_layout import UPDATE_MINUTE, WEIGHT, ZERO, f32
from clicktide.learners.parameter_table import KernelState, get_served_weight, snapshot_and_decay
from clicktide.models.factorization_machine import create_pair_sum, get_vector_offset

INITIAL_SCALE = 0.1  # a vector starts at random, within this fraction of its prior standard deviation
CURVATURE_SCALE = 0.3  # a vector's gradient depends on other uncertain vectors, so each example is less informative

_sum_served_pairs = create_pair_sum(get_served_weight, ZERO)


@kernel
def sum_served_pairs(state: KernelState, fields: Array) -> Any:
    """Return the pairwise term for the weight indices `fields`, from the vectors that were being served."""
    return _sum_served_pairs(state, len(state.parameters), len(state.factor_sums), fields)


@kernel
def add_pair_terms(
    optimizer: Optimizer, state: KernelState, fields: Array, upcoming_fields: Array, minute: Any, sums: Any
) -> Any:
    """Return `sums`, which are (served logit, logit, logit variance), plus the pairwise term of `fields`.

    Each vector component is treated as a weight whose feature value is the logit's derivative in it: the sum of that
    component over the other vectors. The vectors of `upcoming_fields` are prefetched.
    """
    parameters = state.parameters
    factor_sums = state.factor_sums
    factor_count = len(factor_sums)
    served_logit, logit, logit_variance = sums
    for factor in range(factor_count):
        factor_sums[factor] = 0
    for column in range(len(fields)):
        prefetch_row(parameters, get_vector_offset(len(parameters), factor_count, upcoming_fields[column]))
        offset = get_vector_offset(len(parameters), factor_count, fields[column])
        for factor in range(factor_count):
            index = offset + u64(factor)
            last_minute = state.parameter_bits[index, UPDATE_MINUTE]
            if last_minute < minute:
                snapshot_and_decay(optimizer, state, index, FACTOR_ROLE)
                if not last_minute:  # if all vectors started at zero, every gradient would stay zero
                    scale = INITIAL_SCALE * sqrt(compute_factor_prior_variance(optimizer))
                    parameters[index, WEIGHT] = scale * (np.int64(mix_bits(index)) / 2.0**63)
            logit += factor_sums[factor] * parameters[index, WEIGHT]
            factor_sums[factor] += parameters[index, WEIGHT]
    for weight_index in fields:
        offset = get_vector_offset(len(parameters), factor_count, weight_index)
        for factor in range(factor_count):
            derivative = factor_sums[factor] - parameters[offset + u64(factor), WEIGHT]
            logit_variance += parameters[offset + u64(factor), VARIANCE] * derivative * derivative
    return f32(served_logit + sum_served_pairs(state, fields)), f32(logit), f32(logit_variance)


@kernel
def update_factors(state: KernelState, fields: Array, step: Step) -> None:
    """Apply `step` to the vectors of `fields`. `add_pair_terms` must have filled `state.factor_sums` for them."""
    parameters = state.parameters
    gradient = step.gradient * compute_damping(step)
    for weight_index in fields:
        offset = get_vector_offset(len(parameters), len(state.factor_sums), weight_index)
        for factor in range(len(state.factor_sums)):
            index = offset + u64(factor)
            derivative = state.factor_sums[factor] - parameters[index, WEIGHT]
            factor_curvature = CURVATURE_SCALE * step.curvature * derivative * derivative
            update_posterior(parameters, index, gradient * derivative, factor_curvature, ZERO, step.dither)
