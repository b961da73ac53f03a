import numpy as np
import pytest

from clicktide.core.sampling import HashSampler

KEYS = np.random.default_rng(0).integers(0, 2**64, 200_000, np.uint64)


@pytest.mark.parametrize("fraction", [0, 0.02, 0.5, 1])
@pytest.mark.parametrize("shift", [0, 32])
def test_selection_equals_the_reference(fraction, shift):
    sampler = HashSampler(int(fraction * 2**32), shift)
    expected = [(key >> shift) % 2**32 < fraction * 2**32 for key in KEYS.tolist()]
    assert sampler.select(KEYS).tolist() == expected


def test_halving_selects_a_subset_with_twice_the_weight():
    sampler = HashSampler.from_fraction(0.5)
    earlier = sampler.select(KEYS)
    sampler.halve_rate()
    later = sampler.select(KEYS)
    assert not (later & ~earlier).any()
    assert later.sum() * sampler.row_weight == pytest.approx(len(KEYS), rel=0.02)


def test_doubling_stops_at_every_row():
    sampler = HashSampler.from_fraction(0.75)
    sampler.double_rate()
    assert sampler.row_weight == 1
