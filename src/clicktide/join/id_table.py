"""An open-addressing hash table from ID hashes to nonzero 64-bit entries. It has no deletion: it is dropped when full.

One byte of each key, its tag, is stored in a separate small array. Nearly all lookups are for absent keys, and such a
lookup takes one vector comparison and no access to main memory.
"""

from typing import Any, NamedTuple

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import count_trailing_zeros, match_equal_bytes, prefetch_row, u64
from clicktide.core.jit import inlined, kernel

MAX_LOAD_FACTOR = 0.8
PREFETCH_DISTANCE = 16  # in rows

# The columns of `IdTable.slots`.
KEY_COLUMN = 0
ENTRY_COLUMN = 1

_EMPTY_TAG = np.uint8(0)
_MIN_KEY_TAG = u64(1)
_MAX_KEY_TAG = u64(254)
_PADDING_TAG = np.uint8(255)  # after the last slot, so that a group can start at any slot
_GROUP_SIZE = 64  # the number of tags in one vector comparison


class IdTable(NamedTuple):
    """The arrays of the hash table, in a form that kernels take.

    Attributes:
        tags: The tag of each slot, followed by one group of padding.
        slots: The key and the entry of each slot. A slot with an empty tag is uninitialized.

    >>> table = IdTable.from_capacity(10)
    >>> insert_absent_entries(table, np.array([[7, 70], [8, 80]], np.uint64))
    2
    >>> table.select_slots(np.array([8, 9], np.uint64)).tolist()
    [[8, 80]]
    """

    tags: Array
    slots: Array

    @classmethod
    def from_capacity(cls, capacity: int) -> IdTable:
        """Return an empty table for at most `capacity` entries. The caller must enforce that limit."""
        slot_count = int(capacity / MAX_LOAD_FACTOR) + _GROUP_SIZE
        tags = np.zeros(slot_count + _GROUP_SIZE, np.uint8)
        tags[slot_count:] = _PADDING_TAG
        return cls(tags, np.empty((slot_count, 2), np.uint64))

    def select_slots(self, keys: Array) -> Array:
        """Return a (key, entry) row for each of `keys` that is in the table."""
        slot_indices = np.empty(len(keys), np.int64)
        found_count = _find_slots(self, keys, slot_indices)
        return self.slots[slot_indices[:found_count]]


@inlined
def _get_home_slot(table: IdTable, key: Any) -> Any:
    """Return the first slot to probe. It uses the low 32 bits of `key`, because the top bits select the shard."""
    return ((key & u64(0xFFFFFFFF)) * u64(len(table.slots))) >> u64(32)


@inlined
def _get_tag(key: Any) -> Any:
    tag = key >> u64(32) & u64(0xFF)
    return np.uint8(min(max(tag, _MIN_KEY_TAG), _MAX_KEY_TAG))


@inlined
def prefetch_key(table: IdTable, key: Any) -> None:
    """Prefetch the cache lines of `table` that finding or storing `key` accesses first."""
    home_slot = _get_home_slot(table, key)
    prefetch_row(table.tags, home_slot)
    prefetch_row(table.slots, home_slot)


@inlined
def _probe_group(table: IdTable, group_start: Any, key: Any) -> tuple[Any, Any]:
    """Return two bit masks: the slots with the tag of `key` before the first empty one, and the empty ones."""
    address = np.int64(table.tags.ctypes.data) + np.int64(group_start)
    empty_mask = match_equal_bytes(address, _EMPTY_TAG)
    before_empty_mask = (empty_mask - u64(1)) & ~empty_mask
    return match_equal_bytes(address, _get_tag(key)) & before_empty_mask, empty_mask


@inlined
def find_entry(table: IdTable, key: Any) -> tuple[Any, Any]:
    """Return the slot and the entry of `key` in `table`. If it is absent, return the slot to store it in, and 0."""
    group_start = _get_home_slot(table, key)
    while True:
        candidate_mask, empty_mask = _probe_group(table, group_start, key)
        while candidate_mask:
            slot = group_start + count_trailing_zeros(candidate_mask)
            if table.slots[slot, KEY_COLUMN] == key:
                return slot, table.slots[slot, ENTRY_COLUMN]
            candidate_mask &= candidate_mask - u64(1)
        if empty_mask:
            return group_start + count_trailing_zeros(empty_mask), u64(0)
        group_start += u64(_GROUP_SIZE)
        if group_start >= len(table.slots):
            group_start = u64(0)


@inlined
def store_entry(table: IdTable, slot: Any, key: Any, entry: Any) -> int:
    """Store `key` and `entry` in the `slot` that `find_entry` returned. Return 1 if it was empty, and otherwise 0."""
    was_empty = table.tags[slot] == _EMPTY_TAG
    table.tags[slot] = _get_tag(key)
    table.slots[slot, KEY_COLUMN] = key
    table.slots[slot, ENTRY_COLUMN] = entry
    return 1 if was_empty else 0


@kernel
def insert_absent_entries(table: IdTable, slots: Array) -> int:
    """Insert each (key, entry) row of `slots` whose key is not in `table` yet, and return the number inserted."""
    inserted_count = 0
    for row in range(len(slots)):
        key = slots[row, KEY_COLUMN]
        slot, entry = find_entry(table, key)
        if not entry:
            inserted_count += store_entry(table, slot, key, slots[row, ENTRY_COLUMN])
    return inserted_count


@kernel
def _find_slots(table: IdTable, keys: Array, indices: Array) -> int:
    """Write the slots of the `keys` that are present to the start of `indices`, and return their number."""
    # The first pass reads only tags, with no branch to mispredict. It collects the rows whose key may be present.
    candidate_count = 0
    for row in range(len(keys)):
        upcoming_key = keys[min(row + PREFETCH_DISTANCE, len(keys) - 1)]
        prefetch_row(table.tags, _get_home_slot(table, upcoming_key))
        candidate_mask, empty_mask = _probe_group(table, _get_home_slot(table, keys[row]), keys[row])
        indices[candidate_count] = row
        candidate_count += (candidate_mask != 0) | (empty_mask == 0)

    # The second pass overwrites those row indices with slot indices.
    found_count = 0
    for candidate in range(candidate_count):
        upcoming_row = indices[min(candidate + PREFETCH_DISTANCE, candidate_count - 1)]
        prefetch_key(table, keys[upcoming_row])
        slot, entry = find_entry(table, keys[indices[candidate]])
        if entry:
            indices[found_count] = slot
            found_count += 1
    return found_count
