"""Train an NMF on the stream of clicks, in bounded memory.

Users and items have a fixed number of slots, with least-recently-used eviction. This module assigns the slots, and
`online_kernels` updates the factors in them.
"""

from collections import OrderedDict

import numpy as np

from clicktide.config.models import NmfConfig
from clicktide.core.arrays import Array, RaggedArray
from clicktide.core.record_batch import RecordBatch
from clicktide.features.hashing import MISSING_HASH
from clicktide.labeling.labeled_batch import LabeledBatch
from clicktide.learners.nmf.online_kernels import (
    LATEST_SECOND,
    MAX_ENTRIES_PER_USER,
    REFERENCE_SECOND,
    create_kernel_state,
    learn_clicks,
    solve_all_users,
)
from clicktide.learners.nmf.state import NmfState
from clicktide.models.nmf import NmfModel

_CLICK_COLUMNS = ("second", "user", "item", "item_name")


class OnlineNmf:
    """The `OnlineLearner` of the NMF. It factorizes the time-decayed click counts of users and items.

    Args:
        config: The pipeline's `nmf` section.
        state: The state to resume from.

    >>> nmf = OnlineNmf(NmfConfig(user="user", item="item", rank=1, users=10, items=2), NmfState())
    >>> clicks = RecordBatch(
    ...     second=np.zeros(3, np.uint32),
    ...     user=np.array([11, 12, 11], np.uint64),
    ...     item=np.array([21, 22, 23], np.uint64),
    ...     item_name=np.array([b"shoes", b"hats", b"socks"]),
    ... )
    >>> nmf.learn_interactions(clicks)
    >>> nmf.export_model().item_names  # the third item evicted the first
    ['socks', 'hats']
    """

    def __init__(self, config: NmfConfig, state: NmfState) -> None:
        self._config = config
        self._kernel_state = create_kernel_state(config.users, config.items, config.rank)
        self._user_slots = OrderedDict(state.user_slots)
        self._item_slots = OrderedDict(state.item_slots)
        self._item_names = state.item_names
        if state.arrays:
            for key, array in self._get_stored_arrays().items():
                array[:] = state.arrays[key]

    def learn_many(self, labels: LabeledBatch) -> None:
        """Learn from the clicks in `labels`."""
        self.learn_interactions(labels.select_clicked(_CLICK_COLUMNS))

    def learn_interactions(self, clicks: RecordBatch) -> None:
        """Learn from `clicks`, which are in order of `second` and have the hashes `user` and `item`, and `item_name`.

        Rows with a missing user or item are ignored.
        """
        if len(clicks):
            clicks = clicks.filter((clicks["user"] != MISSING_HASH) & (clicks["item"] != MISSING_HASH))
        if not len(clicks):
            return
        user_slots = _assign_slots(self._user_slots, clicks["user"], self._config.users)
        item_slots = _assign_slots(self._item_slots, clicks["item"], self._config.items)
        for row in np.flatnonzero(item_slots < 0).tolist():
            slot = ~item_slots[row]
            name = clicks["item_name"][row].decode(errors="replace")
            if slot < len(self._item_names):
                self._item_names[slot] = name
            else:
                self._item_names.append(name)
        learn_clicks(self._kernel_state, user_slots, item_slots, clicks["second"], int(self._config.half_life))

    def export_model(self) -> NmfModel:
        """Return the current model, with every user's factors solved for the current item factors."""
        state = self._kernel_state
        user_count = len(self._user_slots)
        user_keys = np.empty(user_count, np.uint64)
        user_keys[list(self._user_slots.values())] = np.fromiter(self._user_slots, np.uint64, user_count)
        user_factors = state.user_factors[:user_count].copy()
        solve_all_users(state, user_factors)
        decay = 2.0 ** ((state.counters[REFERENCE_SECOND] - state.counters[LATEST_SECOND]) / self._config.half_life)

        is_valid = self._find_valid_entries()
        entry_slots = state.user_entries[:user_count][is_valid] % len(state.item_ids)
        user_items = RaggedArray.from_lengths(is_valid.sum(axis=1), entry_slots)
        item_factors = state.item_factors[: len(self._item_names)]
        return NmfModel.from_factors(user_keys, user_factors * decay, list(self._item_names), item_factors, user_items)

    def get_state(self) -> NmfState:
        """Return what a checkpoint must store. It shares memory with the learner, so encode it before training on."""
        return NmfState(
            arrays=self._get_stored_arrays(),
            user_slots=list(self._user_slots.items()),
            item_slots=list(self._item_slots.items()),
            item_names=self._item_names,
        )

    def compute_relative_error(self) -> float | None:
        """Return ‖X − U Vᵀ‖ / ‖X‖, computed from the running sums of training, or None if X is zero."""
        state = self._kernel_state
        values = state.user_values[: len(self._user_slots)][self._find_valid_entries()]
        squared_norm = np.square(values, dtype=float).sum()
        if not squared_norm:
            return None
        inner_product = np.vdot(state.item_projections, state.item_factors)
        squared_reconstruction_norm = np.vdot(state.user_gram, state.item_factors.T @ state.item_factors)
        squared_error = squared_norm - 2 * inner_product + squared_reconstruction_norm
        return float(max(squared_error / squared_norm, 0) ** 0.5)

    def _get_stored_arrays(self) -> dict[str, Array]:
        """Return views of the used part of each kernel array, by its key in the checkpoint."""
        state = self._kernel_state
        user_count = len(self._user_slots)
        item_count = len(self._item_slots)
        return {
            "user_entries": state.user_entries[:user_count],
            "user_values": state.user_values[:user_count],
            "user_lengths": state.user_lengths[:user_count],
            "user_factors": state.user_factors[:user_count],
            "item_ids": state.item_ids[:item_count],
            "item_factors": state.item_factors[:item_count],
            "item_projections": state.item_projections[:item_count],
            "user_gram": state.user_gram,
            "item_gram": state.item_gram,
            "counters": state.counters,
        }

    def _find_valid_entries(self) -> Array:
        """Return the mask of each user's entries that are in use, and whose item has not been evicted."""
        state = self._kernel_state
        user_count = len(self._user_slots)
        entries = state.user_entries[:user_count]
        is_used = np.arange(MAX_ENTRIES_PER_USER) < state.user_lengths[:user_count, None]
        return is_used & (state.item_ids[entries % len(state.item_ids)] == entries)


def _assign_slots(slots_by_key: OrderedDict[int, int], keys: Array, capacity: int) -> Array:
    """Return the slot of each of `keys`, or `~slot` if it was newly assigned, and update `slots_by_key`.

    Once `capacity` slots are in use, a new key evicts the least recently used one.
    """
    slots = []
    for key in keys.tolist():
        slot = slots_by_key.get(key)
        if slot is not None:
            slots_by_key.move_to_end(key)
            slots.append(slot)
            continue
        if len(slots_by_key) < capacity:
            slot = len(slots_by_key)
        else:
            _, slot = slots_by_key.popitem(last=False)
        slots_by_key[key] = slot
        slots.append(~slot)
    return np.array(slots, np.int64)
