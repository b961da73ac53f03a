"""Initial factors for the batch solvers, by NNDSVD (Boutsidis and Gallopoulos, 2008)."""

from math import sqrt

import numpy as np
from scipy import sparse

from clicktide.core.arrays import Array
from clicktide.learners.nmf.factorization import EPSILON

_OVERSAMPLING = 5  # basis vectors beyond the rank, in the randomized SVD
_POWER_ITERATIONS = 4
_MIN_FACTOR_FRACTION = 0.1  # of the constant factor value that would reproduce the matrix's mean


def initialize_factors(matrix: sparse.csr_array, rank: int, allow_zeros: bool) -> tuple[Array, Array]:
    """Return user and item factors from the positive or the negative part of singular vectors, whichever is larger.

    Args:
        matrix: The float32 matrix to factorize.
        rank: The number of factors.
        allow_zeros: If false, every value is positive, because a multiplicative update cannot change an exact zero.

    >>> matrix = sparse.csr_array(np.eye(3, 4, dtype=np.float32))
    >>> user_factors, item_factors = initialize_factors(matrix, rank=2, allow_zeros=False)
    >>> user_factors.shape, item_factors.shape, bool((user_factors > 0).all())
    ((3, 2), (4, 2), True)
    """
    user_factors, right_vectors = _compute_truncated_svd(matrix, rank)
    positive_fractions = _compute_positive_fractions(user_factors) + _compute_positive_fractions(right_vectors)
    signs = np.where(positive_fractions < 1, -1, 1).astype(np.float32)
    # Each side gets the square root of the singular value.
    scales = _compute_squared_column_norms(user_factors).clip(EPSILON) ** 0.25
    user_factors *= signs / scales
    item_factors = right_vectors * signs * scales

    min_value: float | np.float32 = 0
    if not allow_zeros:
        mean_entry = matrix.sum() / (matrix.shape[0] * matrix.shape[1])
        min_value = np.float32(_MIN_FACTOR_FRACTION * sqrt(mean_entry / rank))
    return user_factors.clip(min_value, out=user_factors), item_factors.clip(min_value, out=item_factors)


def _compute_truncated_svd(matrix: sparse.csr_array, rank: int) -> tuple[Array, Array]:
    """Return the first `rank` left singular vectors times their singular values, and the right singular vectors."""
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], rank + _OVERSAMPLING), np.float32)
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis)).Q
    projected = matrix @ basis
    eigenvectors = np.linalg.eigh((projected.T @ projected).astype(float)).eigenvectors  # by ascending eigenvalue
    rotation = eigenvectors[:, ::-1][:, :rank].astype(np.float32)
    return projected @ rotation, basis @ rotation


def _compute_positive_fractions(vectors: Array) -> Array:
    """Return the fraction of each column's squared norm that its positive values contribute."""
    return _compute_squared_column_norms(np.maximum(vectors, 0)) / (_compute_squared_column_norms(vectors) + EPSILON)


def _compute_squared_column_norms(vectors: Array) -> Array:
    return np.einsum("ij,ij->j", vectors, vectors)
