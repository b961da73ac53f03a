"""The result of a batch NMF, and functions that compare U Vᵀ with a sparse matrix X without forming U Vᵀ."""

from dataclasses import dataclass
from math import sqrt

import numpy as np
from scipy import sparse

from clicktide.core.arrays import Array
from clicktide.core.jit import vector_kernel

EPSILON = 1e-12  # keeps denominators and the arguments of logarithms above zero


@dataclass
class Factorization:
    """The factors of X ≈ U Vᵀ.

    Attributes:
        user_factors: U, in float32, with a row for each user and a column for each factor.
        item_factors: V, in float32, with a row for each item and a column for each factor.
        costs: After each iteration, ‖X − U Vᵀ‖ or, for the `kl` solver, the generalized KL divergence.
    """

    user_factors: Array
    item_factors: Array
    costs: list[float]


def compute_squared_norm(matrix: sparse.csr_array) -> float:
    """Return the sum of the squared entries of `matrix`."""
    return float(np.square(matrix.data, dtype=float).sum())


def compute_frobenius_error(squared_norm: float, inner_product: float, user_gram: Array, item_gram: Array) -> float:
    """Return ‖X − U Vᵀ‖, from the identity ‖X − U Vᵀ‖² = ‖X‖² − 2 ⟨X, U Vᵀ⟩ + ⟨UᵀU, VᵀV⟩.

    Args:
        squared_norm: ‖X‖².
        inner_product: ⟨X, U Vᵀ⟩.
        user_gram: UᵀU.
        item_gram: VᵀV.
    """
    squared_reconstruction_norm = float(np.vdot(user_gram.astype(float), item_gram))
    return sqrt(max(squared_norm - 2 * inner_product + squared_reconstruction_norm, 0))


def reconstruct_entries(matrix: sparse.csr_array, user_factors: Array, item_factors: Array) -> Array:
    """Return `user_factors @ item_factors.T` at each entry that `matrix` stores, in the order of `matrix.data`.

    >>> matrix = sparse.csr_array([[1, 0], [0, 1]])
    >>> reconstruct_entries(matrix, np.float32([[1], [2]]), np.float32([[3], [4]])).tolist()
    [3.0, 8.0]
    """
    reconstructed = np.empty(matrix.nnz, np.float32)
    _fill_entries(matrix.indptr, matrix.indices, user_factors, item_factors, reconstructed)
    return reconstructed


@vector_kernel
def _fill_entries(
    row_starts: Array, columns: Array, user_factors: Array, item_factors: Array, reconstructed: Array
) -> None:
    for row in range(len(user_factors)):
        for entry in range(row_starts[row], row_starts[row + 1]):
            dot_product = np.float32(0)
            for factor in range(user_factors.shape[1]):
                dot_product += user_factors[row, factor] * item_factors[columns[entry], factor]
            reconstructed[entry] = dot_product
