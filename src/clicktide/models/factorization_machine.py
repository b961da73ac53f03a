"""The factorization machine's term: each pair of single-valued features adds the dot product of their vectors."""

from collections.abc import Callable
from typing import Any

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import u64
from clicktide.core.jit import inlined

SHARING_BITS = 3  # eight weight indices share one vector


def count_parameters(bits: int, factor_count: int) -> int:
    """Return the size of a weight table: 2**`bits` weights, then the vectors of `factor_count` values, then the bias.

    >>> count_parameters(8, 0), count_parameters(8, 2)
    (257, 321)
    """
    return 2**bits + 2 ** (bits - SHARING_BITS) * factor_count + 1


@inlined
def get_vector_offset(parameter_count: int, factor_count: int, weight_index: Any) -> Any:
    """Return the index at which the vector of the feature with `weight_index` starts."""
    weight_count = u64(parameter_count - 1) // u64(2**SHARING_BITS + factor_count) << u64(SHARING_BITS)
    return weight_count + (u64(weight_index) >> u64(SHARING_BITS)) * u64(factor_count)


def create_pair_sum(get_parameter: Callable[[Any, Any], Any], zero: Any) -> Callable[[Any, int, int, Array], Any]:
    """Return an inlined function that computes Σ_{i<j} v_i·v_j over the weight indices `fields`, in linear time.

    Args:
        get_parameter: An inlined function that takes the table and an index, and returns that parameter.
        zero: The initial sum, whose type sets the precision.
    """

    @inlined
    def sum_pairs(table: Any, parameter_count: int, factor_count: int, fields: Array) -> Any:
        total = zero
        for factor in range(factor_count):
            prefix_sum = zero
            for weight_index in fields:
                value = get_parameter(
                    table, get_vector_offset(parameter_count, factor_count, weight_index) + u64(factor)
                )
                total += prefix_sum * value
                prefix_sum += value
        return total

    return sum_pairs


@inlined
def _get_weight(weights: Array, index: Any) -> Any:
    return weights[index]


_sum_weight_pairs = create_pair_sum(_get_weight, 0.0)


@inlined
def sum_pair_interactions(weights: Array, factor_count: int, fields: Array) -> float:
    """Return the pairwise term for the weight indices `fields`, from a published table `weights`."""
    return _sum_weight_pairs(weights, len(weights), factor_count, fields)
