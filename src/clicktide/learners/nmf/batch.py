"""Factorize a sparse matrix X as U Vᵀ, with non-negative user factors U and item factors V."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from clicktide.learners.nmf.factorization import Factorization
from clicktide.learners.nmf.hals import iterate_hals
from clicktide.learners.nmf.initialization import initialize_factors
from clicktide.learners.nmf.multiplicative_updates import iterate_frobenius_updates, iterate_kl_updates

# A solver updates the factorization of a matrix in place, and yields the cost after each iteration, without end.
type Solver = Callable[[sparse.csr_array, Factorization], Iterator[float]]

SOLVERS: dict[str, Solver] = {"hals": iterate_hals, "frobenius": iterate_frobenius_updates, "kl": iterate_kl_updates}
_CONVERGENCE_ITERATIONS = 4


def factorize(
    matrix: sparse.sparray,
    rank: int,
    solver: str = "hals",
    iterations: int = 300,
    tolerance: float = 4e-6,
    on_iteration: Callable[[int, float], None] = lambda *_: None,
) -> Factorization:
    """Return a non-negative factorization of `matrix`. The result is deterministic.

    Args:
        matrix: Non-negative values, with a row for each user and a column for each item.
        rank: The number of factors.
        solver: A key of `SOLVERS`. "kl" minimizes the generalized KL divergence, and the others the squared error.
        iterations: The maximum number of iterations.
        tolerance: Stop earlier if the last four iterations changed the cost by at most this fraction of it.
        on_iteration: Called after each iteration with its number, counted from 1, and the cost.

    >>> factorization = factorize(sparse.csr_array([[1, 2], [2, 4], [3, 6]]), rank=1)
    >>> (factorization.user_factors @ factorization.item_factors.T).round().tolist()
    [[1.0, 2.0], [2.0, 4.0], [3.0, 6.0]]
    """
    matrix = sparse.csr_array(matrix, dtype=np.float32)
    user_factors, item_factors = initialize_factors(matrix, rank, allow_zeros=solver == "hals")
    costs: list[float] = []
    factorization = Factorization(user_factors, item_factors, costs)
    for cost in SOLVERS[solver](matrix, factorization):
        costs.append(cost)
        on_iteration(len(costs), cost)
        if len(costs) >= iterations or _has_converged(costs, tolerance):
            break
    return factorization


def _has_converged(costs: list[float], tolerance: float) -> bool:
    if len(costs) <= _CONVERGENCE_ITERATIONS:
        return False
    recent_costs = costs[-_CONVERGENCE_ITERATIONS - 1 :]
    return max(recent_costs) - min(recent_costs) <= tolerance * costs[-1]
