"""The `frobenius` and `kl` solvers: Lee and Seung's multiplicative updates.

An iteration updates the user factors, and then the item factors from the new user factors.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from clicktide.learners.nmf.factorization import (
    EPSILON,
    Factorization,
    compute_frobenius_error,
    compute_squared_norm,
    reconstruct_entries,
)


def iterate_frobenius_updates(matrix: sparse.csr_array, factorization: Factorization) -> Iterator[float]:
    """Update `factorization` in place to reduce its error ‖X − U Vᵀ‖ on `matrix`, and yield each iteration's error."""
    squared_norm = compute_squared_norm(matrix)
    user_factors = factorization.user_factors
    item_factors = factorization.item_factors
    item_gram = item_factors.T @ item_factors
    while True:
        user_factors *= (matrix @ item_factors) / (user_factors @ item_gram + EPSILON)
        item_projections = matrix.T @ user_factors
        user_gram = user_factors.T @ user_factors
        item_factors *= item_projections / (item_factors @ user_gram + EPSILON)
        item_gram = item_factors.T @ item_factors
        inner_product = float(np.vdot(item_projections.astype(float), item_factors))
        yield compute_frobenius_error(squared_norm, inner_product, user_gram, item_gram)


def iterate_kl_updates(matrix: sparse.csr_array, factorization: Factorization) -> Iterator[float]:
    """Update `factorization` in place to reduce its divergence from `matrix`, and yield each iteration's divergence.

    The divergence is Σ x ln(x / y) − x + y, over each entry x of `matrix` and its reconstruction y.
    """
    user_factors = factorization.user_factors
    item_factors = factorization.item_factors
    ratios = matrix.copy()

    def update_ratios() -> None:
        ratios.data = matrix.data / (reconstruct_entries(matrix, user_factors, item_factors) + EPSILON)

    update_ratios()
    while True:
        user_factors *= (ratios @ item_factors) / (item_factors.sum(axis=0) + EPSILON)
        update_ratios()
        item_factors *= (ratios.T @ user_factors) / (user_factors.sum(axis=0) + EPSILON)
        update_ratios()
        reconstruction_sum = user_factors.sum(axis=0, dtype=float) @ item_factors.sum(axis=0, dtype=float)
        yield float(matrix.data.astype(float) @ (np.log(ratios.data + EPSILON, dtype=float) - 1) + reconstruction_sum)
