"""The estimate of a delay distribution from censored clicks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clicktide.labeling.delay_distribution import count_delays, create_geometric_edges, estimate_cumulative_fractions

EDGES = np.array([0, 1, 3, 8, 20])


@given(st.lists(st.tuples(st.integers(0, 25), st.integers(0, 25)), max_size=30))
def test_counts_equal_the_reference(clicks):
    expected = []
    for previous_edge, edge in zip([-1, *EDGES], EDGES, strict=False):
        observed_delays = [delay for delay, age in clicks if age > edge and delay <= edge]
        expected.append([sum(delay > previous_edge for delay in observed_delays), len(observed_delays)])
    delays, ages = np.array(clicks, int).reshape(-1, 2).T
    assert count_delays(EDGES, delays, ages).tolist() == expected


def test_estimate_is_unbiased_although_recent_slow_clicks_are_missing():
    random = np.random.default_rng(0)
    delays = random.exponential(300, 200_000)
    ages = random.uniform(0, 1500, len(delays))
    edges = create_geometric_edges(10, 1000)
    fractions = estimate_cumulative_fractions(count_delays(edges, delays[delays < ages], ages[delays < ages]))
    np.testing.assert_allclose(fractions, np.expm1(-edges / 300) / np.expm1(-edges[-1] / 300), atol=0.005)
