"""A set of event times."""

from collections.abc import Iterable
from itertools import batched

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.record_batch import END_OF_TIME


class TimeRanges:
    """The union of `ranges`, each of which is [start, end) in seconds.

    >>> TimeRanges([(100, 200)]).overlaps(np.array([50, 95, 150, 200]), duration=10).tolist()
    [False, True, True, False]
    """

    def __init__(self, ranges: Iterable[tuple[int, int]] = ()) -> None:
        self._boundaries: list[int] = []
        for start, end in sorted(ranges):
            if self._boundaries and start <= self._boundaries[-1]:
                self._boundaries[-1] = max(self._boundaries[-1], end)
            elif start < end:
                self._boundaries += [start, end]

    def overlaps(self, start_seconds: Array, duration: int = 0) -> Array:
        """Return, for each of `start_seconds`, whether it or one of the `duration` seconds after it is in the set."""
        if not self._boundaries:
            return np.zeros(len(start_seconds), bool)
        starts = start_seconds.astype(np.int64)
        boundaries_before_start = np.searchsorted(self._boundaries, starts, "right")
        boundaries_before_end = np.searchsorted(self._boundaries, starts + duration, "right")
        return (boundaries_before_start % 2 == 1) | (boundaries_before_start != boundaries_before_end)

    def __contains__(self, second: int) -> bool:
        return bool(self.overlaps(np.array([second]))[0])


def pair_boundaries(boundaries: list[int]) -> list[tuple[int, int]]:
    """Return the ranges whose starts and ends alternate in `boundaries`. With an odd length, the last never ends.

    >>> pair_boundaries([1, 5, 9])
    [(1, 5), (9, 4200000000)]
    """
    return [(pair[0], pair[1] if len(pair) == 2 else END_OF_TIME) for pair in batched(boundaries, 2, strict=False)]
