"""Select the rank of a batch NMF by its error on held-out entries."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from clicktide.core.arrays import Array
from clicktide.learners.nmf.batch import factorize
from clicktide.learners.nmf.factorization import Factorization, reconstruct_entries

_CANDIDATE_RANKS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48, 64)
_HOLDOUT_FRACTION = 0.1
_MAX_TRIALS_WITHOUT_IMPROVEMENT = 3
_TRIAL_TOLERANCE = 4e-4


def compute_max_rank(matrix: sparse.csr_array) -> int:
    """Return nm / (n + m) for an n × m `matrix`, and at least 1. At a higher rank, the factors would be larger than it.

    >>> compute_max_rank(sparse.csr_array((1500, 120)))
    111
    """
    user_count, item_count = matrix.shape
    return max(user_count * item_count // (user_count + item_count), 1)


def select_rank(matrix: sparse.csr_array, on_trial: Callable[[int, float], None] = lambda *_: None) -> int:
    """Return the rank whose factorization best predicts a held-out tenth of `matrix`.

    Ranks are tried in ascending order, until three in a row bring no improvement. `on_trial` is called with each rank
    and its held-out squared error.

    >>> two_blocks = np.kron(np.eye(2, dtype=np.float32), np.ones((30, 20), np.float32))
    >>> select_rank(sparse.csr_array(two_blocks))
    2
    """
    is_held_out = np.random.default_rng(0).random(matrix.nnz) < _HOLDOUT_FRACTION
    training_matrix = matrix.copy()
    training_matrix.data[is_held_out] = 0
    max_rank = compute_max_rank(matrix)
    errors: dict[int, float] = {}
    for rank in _CANDIDATE_RANKS:
        if rank > max_rank:
            break
        factorization = factorize(training_matrix, rank, tolerance=_TRIAL_TOLERANCE)
        errors[rank] = _compute_holdout_error(matrix, is_held_out, factorization)
        on_trial(rank, errors[rank])
        best_rank = min(errors, key=errors.__getitem__)
        if best_rank not in list(errors)[-_MAX_TRIALS_WITHOUT_IMPROVEMENT:]:
            break
    return best_rank


def _compute_holdout_error(matrix: sparse.csr_array, is_held_out: Array, factorization: Factorization) -> float:
    """Return the squared error on the stored entries in the mask `is_held_out`, and on an equal fraction of zeros."""
    user_factors = factorization.user_factors / np.float32(
        1 - _HOLDOUT_FRACTION
    )  # corrects for the entries that were zeroed
    item_factors = factorization.item_factors
    reconstructed = reconstruct_entries(matrix, user_factors, item_factors).astype(float)
    stored_error = np.square(matrix.data - reconstructed)[is_held_out].sum()
    # Zeros are held out at the same rate, so they contribute that fraction of the error on all zeros.
    squared_reconstruction_norm = np.vdot(user_factors.T @ user_factors, item_factors.T @ item_factors)
    error_on_zeros = squared_reconstruction_norm - reconstructed @ reconstructed
    return float(stored_error + _HOLDOUT_FRACTION * error_on_zeros)
