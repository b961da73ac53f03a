"""Deterministic sampling of rows by the hash of their ID."""

import numpy as np
from msgspec import Struct, field

from clicktide.core.arrays import Array

_DRAW_RANGE = 2**32
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # in units of 2**-64


class HashSampler(Struct):
    """Selects the rows whose draw, 32 bits of the ID hash, is below a threshold.

    An impression and its clicks get the same decision, and lowering the threshold selects a subset of the earlier rows.

    Attributes:
        threshold: From 0 (no row) to 2**32 (every row).
        shift: The position of the draw's lowest bit in the hash. Samplers with shifts 0 and 32 are independent.

    >>> HashSampler.from_fraction(0.5).select(np.array([1, 2**31 - 1, 2**31], np.uint64)).tolist()
    [True, True, False]
    """

    threshold: int = field(name="threshold", default=_DRAW_RANGE)
    shift: int = field(name="shift", default=0)

    @classmethod
    def from_fraction(cls, fraction: float) -> HashSampler:
        """Return a sampler that selects `fraction` of the rows."""
        return cls(int(fraction * _DRAW_RANGE))

    @property
    def row_weight(self) -> float:
        """The number of rows that each selected row represents."""
        return _DRAW_RANGE / self.threshold

    def select(self, keys: Array) -> Array:
        """Return the mask of the selected rows, given their 64-bit ID hashes."""
        draws = (keys >> self.shift if self.shift else keys).astype(np.uint32)
        return draws <= self.threshold - 1

    def halve_rate(self) -> None:
        """Select half as many rows from now on."""
        self.threshold //= 2

    def double_rate(self) -> None:
        """Select twice as many rows from now on, up to all."""
        self.threshold = min(2 * self.threshold, _DRAW_RANGE)


def rehash_keys(keys: Array, salt: int) -> Array:
    """Return 64-bit hashes that are independent of the ID hashes `keys`, and of their hashes with another `salt`.

    >>> rehash_keys(np.array([7], np.uint64), salt=1) == rehash_keys(np.array([7], np.uint64), salt=2)
    array([False])
    """
    products = (keys + np.uint64(salt * _GOLDEN_RATIO % 2**64)) * np.uint64(_GOLDEN_RATIO)
    return (products ^ products >> 32) * np.uint64(_GOLDEN_RATIO)


def draw_uniform(keys: Array, salt: int) -> Array:
    """Return a number in [0, 1) for each of the ID hashes `keys`. `salt` is as for `rehash_keys`."""
    return (rehash_keys(keys, salt) >> 11) / 2.0**53
