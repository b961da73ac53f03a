"""The index of the IDs in the join window, stored as generations of hash tables."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.record_batch import RecordBatch
from clicktide.join.id_matching import (
    DUPLICATE,
    LAST_CLICK_SALT,
    ORIGINAL_SALT,
    PENDING_CLICK_SALT,
    STATE_MASK,
    EventColumns,
    MatchLimits,
    MatchResult,
    match_events,
)
from clicktide.join.id_table import ENTRY_COLUMN, KEY_COLUMN, IdTable, insert_absent_entries

_GENERATIONS_PER_WINDOW = 3  # approximate; fewer use more memory, and more take longer to search
_MIN_CAPACITY = 4096
_RETENTION_MARGIN_SECONDS = 2  # covers the rounding of both ends to seconds


@dataclass
class _Generation:
    table: IdTable
    capacity: int
    entry_count: int = 0
    last_second: int = 0

    @classmethod
    def from_capacity(cls, capacity: int) -> _Generation:
        return cls(IdTable.from_capacity(capacity), capacity)

    def select_related_slots(self, keys: Array) -> Array:
        """Return the (key, entry) rows of `keys`, and the auxiliary entries of those that mark a duplicate."""
        slots = self.table.select_slots(keys)
        duplicate_keys = slots[slots[:, ENTRY_COLUMN] & STATE_MASK == DUPLICATE, KEY_COLUMN]
        auxiliary_keys = np.append(duplicate_keys ^ ORIGINAL_SALT, duplicate_keys ^ PENDING_CLICK_SALT)
        return np.concatenate([slots, self.table.select_slots(auxiliary_keys)])


class IdIndex:
    """Matches clicks to impressions by ID, and detects duplicates.

    Only the newest generation is written to. When it is full, a new one starts, and expiry drops the oldest as a unit.

    Args:
        window_ms: How long after an impression a click joins it, and after a row another one is its duplicate.
        lateness_ms: How long before an impression a click joins it, in addition to any truncation of its time.

    >>> def create_rows(second):
    ...     return RecordBatch(second=np.uint32([second]), milli=np.uint16([0]), key=np.uint64([42]))
    >>> index = IdIndex(window_ms=600_000, lateness_ms=30_000)
    >>> index.match_rows(impressions=create_rows(100), clicks=create_rows(130)).impression_seconds.tolist()
    [100]
    """

    def __init__(self, window_ms: int, lateness_ms: int) -> None:
        self._limits = MatchLimits(window_ms, lateness_ms, resolution_ms=window_ms)
        self._newest = _Generation.from_capacity(0)
        self._older: deque[_Generation] = deque()  # from newest to oldest

    @property
    def retention_seconds(self) -> int:
        """For how long a row can affect later ones."""
        return (self._limits.resolution_ms + self._limits.lateness_ms) // 1000 + _RETENTION_MARGIN_SECONDS

    def match_rows(self, impressions: RecordBatch, clicks: RecordBatch) -> MatchResult:
        """Add `impressions` and `clicks` to the index, and return the outcome of each row.

        Both must be in canonical order, and later than the rows of all previous calls. Any click's time may be
        truncated to a resolution of up to the window. A coarser one must be given as the column `resolution`.
        """
        result = MatchResult(
            impression_states=np.empty(len(impressions), np.uint8),
            click_states=np.empty(len(clicks), np.uint8),
            impression_seconds=np.zeros(len(clicks), np.uint32),
        )
        input_seconds = [rows["second"] for rows in (impressions, clicks) if len(rows)]
        if not input_seconds:
            return result
        if len(clicks) and "resolution" in clicks.columns:
            resolution_ms = max(self._limits.window_ms, 1000 * int(clicks["resolution"][0]))
            self._limits = self._limits._replace(resolution_ms=resolution_ms)
        first_second = min(int(seconds[0]) for seconds in input_seconds)
        while self._older and self._older[-1].last_second < first_second - self.retention_seconds:
            self._older.pop()
        self._promote_entries(np.concatenate([impressions["key"], clicks["key"], clicks["key"] ^ LAST_CLICK_SALT]))
        self._newest.entry_count += match_events(
            self._newest.table,
            _get_event_columns(impressions),
            _get_event_columns(clicks),
            self._limits,
            result,
        )
        self._newest.last_second = max(int(seconds[-1]) for seconds in input_seconds)
        return result

    def _promote_entries(self, keys: Array) -> None:
        """Copy the latest entries of `keys` to the newest generation, with capacity for one more entry for each."""
        promoted_slots = [generation.select_related_slots(keys) for generation in self._older]
        if self._newest.entry_count + len(keys) + sum(map(len, promoted_slots)) > self._newest.capacity:
            promoted_slots.insert(0, self._newest.select_related_slots(keys))
            self._older.appendleft(self._newest)
            total_entry_count = sum(generation.entry_count for generation in self._older)
            spare_capacity = max(total_entry_count // _GENERATIONS_PER_WINDOW, len(keys), _MIN_CAPACITY)
            required_capacity = len(keys) + sum(map(len, promoted_slots))
            self._newest = _Generation.from_capacity(required_capacity + spare_capacity)
        for slots in promoted_slots:  # from newest to oldest, so that the latest entry of a key is kept
            self._newest.entry_count += insert_absent_entries(self._newest.table, slots)


def _get_event_columns(rows: RecordBatch) -> EventColumns:
    return EventColumns(rows["second"], rows["key"], rows["milli"])
