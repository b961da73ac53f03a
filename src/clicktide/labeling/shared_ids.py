"""Refuse an ID column whose values several different impressions share, such as the ID of a request with three ads.

The join would keep one impression of each ID and give it the clicks of all.
"""

from clicktide.core.arrays import Array
from clicktide.core.errors import InputError
from clicktide.join.counts import JoinCounter

MAX_CONFLICT_FRACTION = 0.1
_MIN_CONFLICT_COUNT = 500
_HORIZON_IMPRESSIONS = 100_000


def describe_shared_ids(conflict_fraction: float) -> str:
    """Return the cause and the remedy for a log in which `conflict_fraction` of the rows reuse another one's ID."""
    return (
        f"at least {conflict_fraction:.0%} of the impressions duplicate the ID of an impression with other features, "
        "so a click cannot be attributed to one of them. Both logs need a column that identifies a single "
        "impression, and not its request, session or user"
    )


class SharedIdCheck:
    """Tracks the fraction of recent impressions that reuse the ID of a different impression."""

    def __init__(self) -> None:
        self._impression_count = 0.0
        self._conflict_count = 0.0

    def add_counts(self, counts: Array) -> None:
        """Add rows of `JoinCounter` counts. Raises `InputError` if the fraction exceeds `MAX_CONFLICT_FRACTION`."""
        new_count = counts[:, JoinCounter.IMPRESSIONS].sum()
        decay = 1 / (1 + new_count / _HORIZON_IMPRESSIONS)
        self._impression_count = decay * self._impression_count + new_count
        self._conflict_count = decay * self._conflict_count + counts[:, JoinCounter.CONFLICTING_IMPRESSIONS].sum()
        if self._conflict_count >= max(_MIN_CONFLICT_COUNT, MAX_CONFLICT_FRACTION * self._impression_count):
            raise InputError(f"`impressions.id`: {describe_shared_ids(self._conflict_count / self._impression_count)}.")
