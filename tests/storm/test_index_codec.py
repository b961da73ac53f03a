import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from clicktide.storm.index_codec import EncodedIndices


@given(st.sampled_from([0, 1, 2, 300, 70_000]), st.integers(0, 3), st.integers(0, 28), st.integers(0, 99))
def test_indices_survive_a_round_trip(row_count, column_count, bits, seed):
    exponents = np.random.default_rng(seed).random((row_count, column_count))
    indices = ((2**bits) ** exponents - 0.5).astype(np.uint32)
    assert np.array_equal(EncodedIndices.encode(indices).decode(), indices)


def test_round_trip_with_more_distinct_values_than_ranks():
    indices = np.tile(np.random.default_rng(0).integers(0, 2**28, (50_000, 1), np.uint32), (2, 1))
    assert np.array_equal(EncodedIndices.encode(indices).decode(), indices)
