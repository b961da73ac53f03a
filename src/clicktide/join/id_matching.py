"""The kernel that classifies each impression and click as unmatched, joined or a duplicate, using an `IdTable`.

An entry of the table packs a time in milliseconds with a state in its low three bits. The entry under an ID's hash
describes its latest impression, or a click that preceded it. Auxiliary entries are stored under the hash XOR a salt.
"""

from typing import Any, NamedTuple

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import u64
from clicktide.core.jit import inlined, kernel
from clicktide.join.id_table import ENTRY_COLUMN, PREFETCH_DISTANCE, IdTable, find_entry, prefetch_key, store_entry

# The states of rows and of entries.
UNMATCHED = 1  # an impression without a click so far, or a click without an impression
JOINED = 2
DUPLICATE = 3  # in an entry: the ID's latest impression is a duplicate, and the original is under `ORIGINAL_SALT`
_EARLY_CLICK = 4  # only in an entry: a click has arrived, and its impression may still follow

_STATE_BITS = 3
STATE_MASK = u64((1 << _STATE_BITS) - 1)

ORIGINAL_SALT = u64(0xA0761D6478BD642F)  # the first impression of an ID that has duplicates
LAST_CLICK_SALT = u64(0xE7037ED1A0B428DB)  # the latest click of an ID
PENDING_CLICK_SALT = u64(0x8EBC6AF09C88C6E3)  # an early click of an ID whose main entry marks a duplicate

_MAX_SECOND = np.uint32(2**32 - 1)

# A click's timestamp that is a multiple of one of these may have been truncated to it.
_TIME_RESOLUTIONS_MS = (1000, 10_000, 60_000, 300_000, 600_000, 900_000, 1_800_000, 3_600_000, 86_400_000)


class EventColumns(NamedTuple):
    """The `second`, `key` and `milli` columns of rows in canonical order."""

    seconds: Array
    keys: Array
    milliseconds: Array


class MatchLimits(NamedTuple):
    """The times within which rows match.

    Attributes:
        window_ms: How long after an impression a click joins it, and after a row another one is its duplicate.
        lateness_ms: How long before an impression a click joins it, in addition to any truncation of its time.
        resolution_ms: The coarsest resolution to which a click's time may have been truncated.
    """

    window_ms: int
    lateness_ms: int
    resolution_ms: int


class MatchResult(NamedTuple):
    """The outcome of each row: `UNMATCHED`, `JOINED` or `DUPLICATE`.

    Attributes:
        impression_states: For each impression. It is `JOINED` only if its click came first.
        click_states: For each click. It is `UNMATCHED` if its impression comes later.
        impression_seconds: For each click, the second of its impression if it is `JOINED`, and otherwise 0.
    """

    impression_states: Array
    click_states: Array
    impression_seconds: Array


@inlined
def _get_time_ms(entry: Any) -> Any:
    return np.int64(entry >> u64(_STATE_BITS))


@inlined
def _get_state(entry: Any) -> Any:
    return np.int64(entry & STATE_MASK)


@inlined
def _pack_entry(time_ms: int, state: int) -> Any:
    return u64((time_ms << _STATE_BITS) + state)


@inlined
def _is_impression_in_window(entry: Any, time_ms: int, window_ms: int) -> bool:
    return entry != 0 and _get_state(entry) != _EARLY_CLICK and time_ms - _get_time_ms(entry) <= window_ms


@inlined
def _get_max_truncation_ms(time_ms: int, max_resolution_ms: int) -> int:
    """Return by how much `time_ms` may precede its event if it was truncated to at most `max_resolution_ms`."""
    truncation_ms = 0
    for resolution_ms in _TIME_RESOLUTIONS_MS:
        if resolution_ms <= max_resolution_ms and time_ms % resolution_ms == 0:
            truncation_ms = resolution_ms - 1
    return truncation_ms


@inlined
def _add_impression(table: IdTable, key: Any, time_ms: int, limits: MatchLimits) -> tuple[int, int]:
    """Record an impression. Return its state, and the number of entries that were added to `table`."""
    slot, entry = find_entry(table, key)
    state = UNMATCHED
    added_count = 0
    if _is_impression_in_window(entry, time_ms, limits.window_ms):
        state = DUPLICATE
        if _get_state(entry) != DUPLICATE:
            original_slot, _ = find_entry(table, key ^ ORIGINAL_SALT)
            added_count = store_entry(table, original_slot, key ^ ORIGINAL_SALT, entry)
    else:
        if _get_state(entry) == DUPLICATE:
            _, entry = find_entry(table, key ^ PENDING_CLICK_SALT)
        if _get_state(entry) == _EARLY_CLICK:
            click_ms = _get_time_ms(entry)
            if time_ms - click_ms <= limits.lateness_ms + _get_max_truncation_ms(click_ms, limits.resolution_ms):
                state = JOINED
    added_count += store_entry(table, slot, key, _pack_entry(time_ms, state))
    return state, added_count


@inlined
def _add_click(table: IdTable, key: Any, time_ms: int, window_ms: int) -> tuple[int, int, int]:
    """Record a click. Return its state, the number of entries that were added, and its impression's second or 0."""
    slot, previous_click = find_entry(table, key ^ LAST_CLICK_SALT)
    added_count = store_entry(table, slot, key ^ LAST_CLICK_SALT, _pack_entry(time_ms, UNMATCHED))
    if previous_click != 0 and time_ms - _get_time_ms(previous_click) <= window_ms:
        return DUPLICATE, added_count, 0

    slot, entry = find_entry(table, key)
    if not _is_impression_in_window(entry, time_ms, window_ms):
        added_count += store_entry(table, slot, key, _pack_entry(time_ms, _EARLY_CLICK))
        return UNMATCHED, added_count, 0
    if _get_state(entry) == DUPLICATE:
        slot, entry = find_entry(table, key ^ ORIGINAL_SALT)
        if not _is_impression_in_window(entry, time_ms, window_ms):
            # The main entry must keep marking duplicates, so the click is stored under another key.
            slot, _ = find_entry(table, key ^ PENDING_CLICK_SALT)
            added_count += store_entry(table, slot, key ^ PENDING_CLICK_SALT, _pack_entry(time_ms, _EARLY_CLICK))
            return UNMATCHED, added_count, 0
    if _get_state(entry) == JOINED:
        return DUPLICATE, added_count, 0
    impression_time_ms = _get_time_ms(entry)
    table.slots[slot, ENTRY_COLUMN] = _pack_entry(impression_time_ms, JOINED)
    return JOINED, added_count, impression_time_ms // 1000


@inlined
def _get_sort_key(events: EventColumns, row: int) -> tuple[Any, Any, Any]:
    return events.seconds[row], events.keys[row], events.milliseconds[row]


@inlined
def _get_event_time_ms(events: EventColumns, row: int) -> Any:
    return np.int64(events.seconds[row]) * 1000 + events.milliseconds[row]


@kernel
def match_events(
    table: IdTable,
    impressions: EventColumns,
    clicks: EventColumns,
    limits: MatchLimits,
    result: MatchResult,
) -> int:
    """Merge both inputs in canonical order, in which the rows of each ID are in time order, and classify every row.

    Args:
        table: Must contain all earlier entries of these IDs, and have capacity for the new ones.
        impressions: The new impressions.
        clicks: The new clicks.
        limits: The time limits.
        result: The output arrays.

    Returns:
        The number of entries that were added to `table`.
    """
    impression_count = len(impressions.keys)
    click_count = len(clicks.keys)
    total_added_count = 0
    impression = 0
    for click in range(click_count + 1):  # the last iteration processes the impressions after the last click
        has_click = click < click_count
        click_sort_key = _get_sort_key(clicks, click) if has_click else (_MAX_SECOND, u64(0), np.uint16(0))
        while impression < impression_count and _get_sort_key(impressions, impression) <= click_sort_key:
            prefetch_key(table, impressions.keys[min(impression + PREFETCH_DISTANCE, impression_count - 1)])
            time_ms = _get_event_time_ms(impressions, impression)
            state, added_count = _add_impression(table, impressions.keys[impression], time_ms, limits)
            result.impression_states[impression] = state
            total_added_count += added_count
            impression += 1
        if has_click:
            time_ms = _get_event_time_ms(clicks, click)
            state, added_count, impression_second = _add_click(table, clicks.keys[click], time_ms, limits.window_ms)
            result.click_states[click] = state
            result.impression_seconds[click] = impression_second
            total_added_count += added_count
    return total_added_count
