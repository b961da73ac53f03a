"""The `hals` solver: coordinate descent on the squared error, with extrapolation (Ang and Gillis, 2019).

Hierarchical alternating least squares (HALS) updates one side's factors at a time, while the other side's are fixed.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import prefetch_row
from clicktide.core.jit import vector_kernel
from clicktide.learners.nmf.factorization import EPSILON, Factorization, compute_frobenius_error, compute_squared_norm

_THREAD_COUNT = 2  # fixed, so that the result does not depend on the machine
_TILE_ROWS = 64
_SWEEP_COUNT = 2
_PREFETCH_ENTRIES = 12

# The momentum is the fraction of the last step by which the item factors are extrapolated.
_INITIAL_MOMENTUM = 0.5
_MAX_MOMENTUM = 0.9
_MOMENTUM_MULTIPLIER = 1.05  # after an iteration that did not increase the cost
_MOMENTUM_DIVISOR = 1.5  # after one that did


def iterate_hals(matrix: sparse.csr_array, factorization: Factorization) -> Iterator[float]:
    """Update `factorization` in place to reduce its error ‖X − U Vᵀ‖ on `matrix`, and yield each iteration's error."""
    squared_norm = compute_squared_norm(matrix)
    transposed = sparse.csr_array(matrix.T)
    user_factors = factorization.user_factors
    item_factors = factorization.item_factors.copy()
    momentum = _INITIAL_MOMENTUM
    previous_cost = np.inf
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        while True:
            _, user_gram = _update_factors(executor, matrix, item_factors, item_factors.T @ item_factors, user_factors)
            inner_product, item_gram = _update_factors(executor, transposed, user_factors, user_gram, item_factors)
            cost = compute_frobenius_error(squared_norm, inner_product, user_gram, item_gram)
            if cost <= previous_cost:
                extrapolation = np.float32(momentum)
                momentum = min(_MOMENTUM_MULTIPLIER * momentum, _MAX_MOMENTUM)
            else:
                extrapolation = np.float32(0)
                momentum /= _MOMENTUM_DIVISOR
            previous_cost = cost
            previous_item_factors = factorization.item_factors
            factorization.item_factors = item_factors
            item_factors = np.maximum(item_factors + extrapolation * (item_factors - previous_item_factors), 0)
            yield cost


def _update_factors(
    executor: ThreadPoolExecutor, matrix: sparse.csr_array, fixed_factors: Array, fixed_gram: Array, factors: Array
) -> tuple[float, Array]:
    """Update `factors`, those of the rows of `matrix`, given the `fixed_factors` of its columns and their Gram matrix.

    Each thread takes a range of rows with an equal number of entries.

    Returns:
        ⟨X, U Vᵀ⟩ and the Gram matrix of `factors`, both after the update.
    """
    rank = factors.shape[1]

    def update_row_range(row_range: tuple[int, int]) -> tuple[float, Array]:
        start_row, end_row = row_range
        block = factors[start_row:end_row]
        tile_projections, tile_factors = np.empty((2, rank, _TILE_ROWS), np.float32)
        inner_product = _update_rows(
            row_starts=matrix.indptr[start_row : end_row + 1],
            columns=matrix.indices,
            values=matrix.data,
            fixed_factors=fixed_factors,
            fixed_gram=fixed_gram,
            factors=block,
            tile_projections=tile_projections,
            tile_factors=tile_factors,
            scratch=np.empty(_TILE_ROWS + rank, np.float32),
        )
        return inner_product, block.T @ block

    split_rows = matrix.indptr.searchsorted(np.arange(1, _THREAD_COUNT) * matrix.nnz // _THREAD_COUNT)
    row_ranges = pairwise([0, *split_rows, len(factors)])
    inner_products, grams = zip(*executor.map(update_row_range, row_ranges), strict=True)
    return sum(inner_products), np.sum(grams, axis=0)


@vector_kernel
def _update_rows(
    row_starts: Array,
    columns: Array,
    values: Array,
    fixed_factors: Array,
    fixed_gram: Array,
    factors: Array,
    tile_projections: Array,
    tile_factors: Array,
    scratch: Array,
) -> float:
    """Update each row of `factors` for the CSR matrix (`row_starts`, `columns`, `values`), and return ⟨X, U Vᵀ⟩.

    Rows are processed in tiles. `tile_projections` (X times `fixed_factors`) and `tile_factors` hold a tile transposed,
    with one lane for each row, so that a vector instruction updates several rows. `scratch` has an element for each
    lane, followed by one for each factor.
    """
    rank = factors.shape[1]
    inner_product = 0.0
    projection = scratch[_TILE_ROWS:]
    for first_row in range(0, len(factors), _TILE_ROWS):
        for lane in range(_TILE_ROWS):
            row = min(first_row + lane, len(factors) - 1)  # the last tile is padded, and its extra lanes are discarded
            for factor in range(rank):
                projection[factor] = 0
            if row == first_row + lane:
                for entry in range(row_starts[row], row_starts[row + 1]):
                    prefetch_row(fixed_factors, columns[min(entry + _PREFETCH_ENTRIES, len(columns) - 1)])
                    value = values[entry]
                    column_factors = fixed_factors[columns[entry]]
                    for factor in range(rank):
                        projection[factor] += value * column_factors[factor]
            for factor in range(rank):
                tile_projections[factor, lane] = projection[factor]
                tile_factors[factor, lane] = factors[row, factor]
        for _ in range(_SWEEP_COUNT):
            for factor in range(rank):
                _update_coordinate(
                    projections=tile_projections[factor],
                    gram_row=fixed_gram[factor],
                    tile_factors=tile_factors,
                    coordinates=tile_factors[factor],
                    negative_gradients=scratch,
                    curvature=fixed_gram[factor, factor],
                )
        for lane in range(min(_TILE_ROWS, len(factors) - first_row)):
            for factor in range(rank):
                factors[first_row + lane, factor] = tile_factors[factor, lane]
                inner_product += tile_factors[factor, lane] * tile_projections[factor, lane]
    return inner_product


@vector_kernel
def _update_coordinate(
    projections: Array,
    gram_row: Array,
    tile_factors: Array,
    coordinates: Array,
    negative_gradients: Array,
    curvature: Any,
) -> None:
    """Minimize each lane's error over `coordinates`, one row of `tile_factors`. `negative_gradients` is scratch."""
    for lane in range(_TILE_ROWS):
        negative_gradients[lane] = projections[lane]
    for factor in range(len(gram_row)):
        for lane in range(_TILE_ROWS):
            negative_gradients[lane] -= gram_row[factor] * tile_factors[factor, lane]
    step_size = np.float32(1) / curvature if curvature > EPSILON else np.float32(0)
    for lane in range(_TILE_ROWS):
        coordinates[lane] = max(coordinates[lane] + negative_gradients[lane] * step_size, np.float32(0))
