"""The kernel that finds the intervals in which no click joins an impression, although many should.

A silence is an interval without joined clicks. It is an outage if it has lasted `MIN_OUTAGE_SECONDS` and recent
traffic predicts `MIN_EXPECTED_CLICKS` for it, or if an operator skipped it. An interval whose clicks were partly
deleted is an outage too. The kernel also cuts the remaining time into the blocks that `partial_outages` tests.
"""

from enum import IntEnum
from math import gcd, sqrt

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.jit import inlined, kernel
from clicktide.core.time_format import DAY
from clicktide.join.counts import JoinCounter

MIN_OUTAGE_SECONDS = 30
MIN_EXPECTED_CLICKS = 30
MIN_BLOCK_CLICKS = 100
MIN_BLOCK_SECONDS = 10
_MIN_DEFICIT_STANDARD_ERRORS = 3
_RATE_HORIZON_CLICKS = 1000  # the click rates are averaged over about this many recent clicks

# Until clicks arrive, the expected click rate is one in a thousand.
_PRIOR_CLICKS = 0.1
_PRIOR_IMPRESSIONS = 100.0


class ScanStop(IntEnum):
    """Why a scan has returned."""

    END_OF_INPUT = 0
    SKIP = 1
    BLOCK_END = 2
    DEFICIT = 3  # the incomplete block has significantly fewer clicks than expected


class ScanField(IntEnum):
    """The indices of the scan's state vector. Checkpoints store it, so changing a value needs a migration."""

    LABEL_WATERMARK = 0  # every earlier second is classified
    DECAYED_CLICKS = 1
    DECAYED_IMPRESSIONS = 2
    SILENCE_IMPRESSIONS = 3
    SILENCE_START = 4  # the second of the silence's first impression
    IS_IN_OUTAGE = 5
    DECAYED_FAST_CLICKS = 6  # those within `MIN_OUTAGE_SECONDS` of their impression
    DECAYED_SECONDS = 7
    SILENCE_ORPHANS = 8
    LAST_JOIN_SECOND = 9
    LAST_IMPRESSION_SECOND = 10
    TIME_RESOLUTION = 11  # the greatest common divisor of a day and the seconds of all clicks
    BLOCK_SECONDS = 12
    BLOCK_IMPRESSIONS = 13
    BLOCK_CLICKS = 14
    BLOCK_ORPHANS = 15
    FOLLOWS_OUTAGE = 16  # whether the previous silence was an outage
    BLOCK_HAS_DEFICIT = 17


@inlined
def _is_block_complete(vector: Array) -> bool:
    """Return whether the block in the state `vector` is long enough to be tested."""
    impressions = vector[ScanField.DECAYED_IMPRESSIONS.value] + _PRIOR_IMPRESSIONS
    click_rate = vector[ScanField.DECAYED_CLICKS.value] / impressions
    # A block that lacks most of its clicks ends early, because it is learned before it is tested.
    is_overdue = click_rate * vector[ScanField.BLOCK_IMPRESSIONS.value] >= 2 * MIN_BLOCK_CLICKS
    has_enough_clicks = vector[ScanField.BLOCK_CLICKS.value] >= MIN_BLOCK_CLICKS
    return (has_enough_clicks or is_overdue) and vector[ScanField.BLOCK_SECONDS.value] >= MIN_BLOCK_SECONDS


@inlined
def _has_new_deficit(vector: Array) -> bool:
    """Return whether the block lacks clicks, both per impression and per second, and this has not been reported."""
    duration = vector[ScanField.BLOCK_SECONDS.value]
    # In a busy log, a block is too short for its missing clicks to affect the model.
    if vector[ScanField.BLOCK_HAS_DEFICIT.value] or duration < MIN_OUTAGE_SECONDS:
        return False
    impressions = vector[ScanField.DECAYED_IMPRESSIONS.value] + _PRIOR_IMPRESSIONS
    relative_traffic = vector[ScanField.BLOCK_IMPRESSIONS.value] / impressions
    relative_volume = min(relative_traffic, duration / vector[ScanField.DECAYED_SECONDS.value])
    expected_clicks = vector[ScanField.DECAYED_CLICKS.value] * relative_volume
    deficit = expected_clicks - vector[ScanField.BLOCK_CLICKS.value]
    return deficit > _MIN_DEFICIT_STANDARD_ERRORS * sqrt(expected_clicks + 1)


@inlined
def _end_silence(vector: Array, second: float, joined_count: int, fast_count: int) -> None:
    """Add the clicks of `second` to the rates and to the block, and also the silence before it, unless an outage."""
    elapsed_seconds = second - (vector[ScanField.LAST_JOIN_SECOND.value] or second)
    if not vector[ScanField.IS_IN_OUTAGE.value]:
        vector[ScanField.DECAYED_SECONDS.value] += elapsed_seconds
        vector[ScanField.DECAYED_IMPRESSIONS.value] += vector[ScanField.SILENCE_IMPRESSIONS.value]
    # Outages that only single clicks separate are tested as one partial outage.
    if not vector[ScanField.IS_IN_OUTAGE.value] or vector[ScanField.FOLLOWS_OUTAGE.value]:
        vector[ScanField.BLOCK_SECONDS.value] += elapsed_seconds
        vector[ScanField.BLOCK_IMPRESSIONS.value] += vector[ScanField.SILENCE_IMPRESSIONS.value]
        vector[ScanField.BLOCK_ORPHANS.value] += vector[ScanField.SILENCE_ORPHANS.value]
    vector[ScanField.BLOCK_CLICKS.value] += joined_count
    vector[ScanField.DECAYED_CLICKS.value] += joined_count
    vector[ScanField.DECAYED_FAST_CLICKS.value] += fast_count

    decay = 1 / (1 + joined_count / _RATE_HORIZON_CLICKS)
    vector[ScanField.DECAYED_CLICKS.value] *= decay
    vector[ScanField.DECAYED_FAST_CLICKS.value] *= decay
    vector[ScanField.DECAYED_IMPRESSIONS.value] *= decay
    vector[ScanField.DECAYED_SECONDS.value] *= decay

    vector[ScanField.LAST_JOIN_SECOND.value] = second
    vector[ScanField.FOLLOWS_OUTAGE.value] = vector[ScanField.IS_IN_OUTAGE.value]
    vector[ScanField.SILENCE_IMPRESSIONS.value] = 0
    vector[ScanField.SILENCE_ORPHANS.value] = 0
    vector[ScanField.IS_IN_OUTAGE.value] = 0


@inlined
def _is_silence_significant(vector: Array, second: float) -> bool:
    """Return whether the silence up to and including `second` has the duration and the expected clicks of an outage."""
    duration = second + 1 - vector[ScanField.SILENCE_START.value]
    # A log whose times are truncated has no click between two multiples of its resolution.
    if duration < max(MIN_OUTAGE_SECONDS, 2 * vector[ScanField.TIME_RESOLUTION.value]):
        return False
    clicks = vector[ScanField.DECAYED_CLICKS.value] + _PRIOR_CLICKS
    fast_clicks = vector[ScanField.DECAYED_FAST_CLICKS.value] + _PRIOR_CLICKS
    impressions = vector[ScanField.DECAYED_IMPRESSIONS.value] + _PRIOR_IMPRESSIONS
    relative_traffic = vector[ScanField.SILENCE_IMPRESSIONS.value] / impressions
    # Slow clicks do not follow a burst of impressions at once, so at most their recent rate per second is expected.
    relative_duration = min(relative_traffic, duration / vector[ScanField.DECAYED_SECONDS.value])
    return fast_clicks * relative_traffic + (clicks - fast_clicks) * relative_duration >= MIN_EXPECTED_CLICKS


@kernel
def scan_counts(
    seconds: Array, counts: Array, fast_counts: Array, vector: Array, classified_vector: Array, boundaries: Array
) -> tuple[int, int, int]:
    """Advance the state `vector` over `seconds`, up to the first one with a reason to stop.

    Args:
        seconds: Distinct seconds in ascending order.
        counts: The `JoinCounter` counts of each second.
        fast_counts: For each second, the joined clicks that came within `MIN_OUTAGE_SECONDS` of their impression.
        vector: The state after the previous scan.
        classified_vector: Receives a copy of `vector` whenever the label watermark advances.
        boundaries: Receives the start and end seconds of outages.

    Returns:
        The number of seconds that were scanned, the number of `boundaries`, and the `ScanStop`.
    """
    boundary_count = 0
    for row in range(len(seconds)):
        second = np.float64(seconds[row])
        impression_count = counts[row, JoinCounter.IMPRESSIONS.value]
        click_count = counts[row, JoinCounter.CLICKS.value]
        joined_count = counts[row, JoinCounter.JOINED.value]
        has_skip = counts[row, JoinCounter.SKIPS.value] != 0
        has_loss = counts[row, JoinCounter.LOSSES.value] != 0

        if not vector[ScanField.SILENCE_IMPRESSIONS.value]:
            vector[ScanField.SILENCE_START.value] = second
        vector[ScanField.SILENCE_IMPRESSIONS.value] += impression_count
        distinct_click_count = click_count - counts[row, JoinCounter.DUPLICATE_CLICKS.value]
        vector[ScanField.SILENCE_ORPHANS.value] += distinct_click_count - joined_count
        if impression_count:
            vector[ScanField.LAST_IMPRESSION_SECOND.value] = second
        if click_count:
            resolution = np.int64(vector[ScanField.TIME_RESOLUTION.value] or DAY)
            vector[ScanField.TIME_RESOLUTION.value] = gcd(resolution, np.int64(second))

        if joined_count and not has_loss:
            if vector[ScanField.IS_IN_OUTAGE.value]:
                boundaries[boundary_count] = second
                boundary_count += 1
            _end_silence(vector, second, joined_count, fast_counts[row])
        elif not vector[ScanField.IS_IN_OUTAGE.value] and (
            has_skip or has_loss or (impression_count != 0 and _is_silence_significant(vector, second))
        ):
            vector[ScanField.IS_IN_OUTAGE.value] = 1
            boundaries[boundary_count] = vector[ScanField.LABEL_WATERMARK.value]
            boundary_count += 1

        has_new_deficit = _has_new_deficit(vector)
        if has_new_deficit:
            vector[ScanField.BLOCK_HAS_DEFICIT.value] = 1
        if joined_count or counts[row, JoinCounter.HEARTBEATS.value] or vector[ScanField.IS_IN_OUTAGE.value]:
            vector[ScanField.LABEL_WATERMARK.value] = second + 1
            for index in range(len(vector)):
                classified_vector[index] = vector[index]
        if has_skip:
            return row + 1, boundary_count, ScanStop.SKIP.value
        if _is_block_complete(vector):
            return row + 1, boundary_count, ScanStop.BLOCK_END.value
        if has_new_deficit:
            return row + 1, boundary_count, ScanStop.DEFICIT.value
    return len(seconds), boundary_count, ScanStop.END_OF_INPUT.value
