"""Estimate a distribution of delays from clicks whose impressions have been observed for different times.

The slow clicks of recent impressions have not arrived yet. So for each bin of delays, P(delay is in the bin | delay is
at most the bin's upper edge) is measured only on the impressions that are older than that edge. The distribution
function is a product of these conditional probabilities (Lynden-Bell, 1971).
"""

from math import log2

import numpy as np

from clicktide.core.arrays import Array

BINS_PER_OCTAVE = 4
_PRIOR_CLICKS = 5  # limits the effect of a bin that only a few clicks have reached


def create_geometric_edges(first_edge: int, max_edge: int) -> Array:
    """Return `first_edge` times each power of 2^(1 / `BINS_PER_OCTAVE`), rounded, up to `max_edge`.

    >>> create_geometric_edges(100, 200).tolist()
    [100, 119, 141, 168, 200]
    """
    edge_count = int(BINS_PER_OCTAVE * log2(max_edge / first_edge)) + 1
    return np.array([round(first_edge * 2 ** (index / BINS_PER_OCTAVE)) for index in range(edge_count)])


def count_delays(edges: Array, delays: Array, ages: Array) -> Array:
    """Return two counts for each bin: the clicks in it, and the clicks in it or in an earlier bin.

    Args:
        edges: The inclusive upper edge of each bin, in seconds. The first bin has all shorter delays.
        delays: The delay of each click.
        ages: For each click, for how long its impression has been observed. A bin counts it if this exceeds its edge.

    >>> count_delays(np.array([1, 2, 4]), delays=np.array([1, 2, 1]), ages=np.array([9, 9, 3])).tolist()
    [[2.0, 2.0], [1.0, 3.0], [0.0, 2.0]]
    """
    first_bins = edges.searchsorted(delays)
    end_bins = edges.searchsorted(ages)
    is_counted = first_bins < end_bins
    entering_counts = np.bincount(first_bins[is_counted], minlength=len(edges) + 1)
    leaving_counts = np.bincount(end_bins[is_counted], minlength=len(edges) + 1)
    return np.column_stack([entering_counts, np.cumsum(entering_counts - leaving_counts)])[:-1].astype(float)


def estimate_cumulative_fractions(counts: Array) -> Array:
    """Return the fraction of the clicks up to each edge, given the `counts` of `count_delays`. The last is 1.

    >>> estimate_cumulative_fractions(np.array([[3000, 3000], [1000, 4000]])).round(2).tolist()
    [0.75, 1.0]
    """
    in_bin_counts, up_to_bin_counts = counts[1:].T
    earlier_fractions = 1 - in_bin_counts / (up_to_bin_counts + _PRIOR_CLICKS)
    return np.append(np.cumprod(earlier_fractions[::-1])[::-1], 1.0)
