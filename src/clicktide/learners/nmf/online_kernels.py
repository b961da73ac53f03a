"""The update kernels of the online NMF.

A single click is a one-hot row, which says nothing about which items occur together. So each user's row of recent items
is stored, and a click solves that user's factors u again for the full row x. The user's old contribution to the sums
Σ u uᵀ and Σ x u is replaced by the new one, and the item factors are updated from those sums.
"""

from typing import Any, NamedTuple

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import mix_bits, prefetch_row, u64
from clicktide.core.jit import inlined, vector_kernel

MAX_ENTRIES_PER_USER = 64  # checkpoints store rows of this length
_REFRESH_INTERVAL_CLICKS = 4  # one more user is solved at this interval, in turn, so that no factors become stale
_MIN_ITEM_UPDATE_INTERVAL_CLICKS = 20
_ITEM_UPDATE_INTERVAL_DIVISOR = 16  # the interval grows by the click count over this, up to the number of items
_RESCALE_HALF_LIVES = 8
_SWEEPS_PER_SOLVE = 2
_SOLVES_PER_EXPORT = 3
_ITEM_ID_LIMIT = 2**30
_INITIAL_FACTOR_SCALE = 0.01
_MIN_FACTOR_SCALE = 1e-6
_MIN_CURVATURE = 1e-9
_PREFETCH_CLICKS = 2

# The indices of the counters. Checkpoints store the counters, so these values are part of the checkpoint format.
_CLICK_COUNT = 0
REFERENCE_SECOND = 1  # a click at this second has the value 1
_REFRESHED_USER = 2  # the slot that was last solved in turn
_USER_COUNT = 3
_ITEM_COUNT = 4
_NEXT_ITEM_UPDATE = 5  # the click count at which the item factors are next updated
LATEST_SECOND = 6
_COUNTER_COUNT = 7


class NmfKernelState(NamedTuple):
    """The arrays that the kernels read and update. Those of users and of items have a row for each slot.

    Attributes:
        user_entries: The item IDs in each user's row.
        user_values: The value of each entry. A click's value doubles with each half-life after `REFERENCE_SECOND`,
            which is equivalent to decaying all earlier clicks.
        user_lengths: The number of entries in each user's row.
        user_factors: U.
        item_ids: The ID of the item in each slot: the slot plus a multiple of the number of slots. An entry whose ID
            differs from its slot's belongs to an evicted item.
        item_factors: V. Each update normalizes its columns.
        item_projections: XᵀU, which is Σ x u for each item.
        user_gram: UᵀU, which is Σ u uᵀ.
        item_gram: VᵀV.
        counters: The scalar state.
        scratch: Space for two vectors of factors.
    """

    user_entries: Array
    user_values: Array
    user_lengths: Array
    user_factors: Array
    item_ids: Array
    item_factors: Array
    item_projections: Array
    user_gram: Array
    item_gram: Array
    counters: Array
    scratch: Array


def create_kernel_state(user_capacity: int, item_capacity: int, rank: int) -> NmfKernelState:
    """Return an untrained state with `user_capacity` user slots, `item_capacity` item slots and `rank` factors."""
    return NmfKernelState(
        user_entries=np.zeros((user_capacity, MAX_ENTRIES_PER_USER), np.int32),
        user_values=np.zeros((user_capacity, MAX_ENTRIES_PER_USER), np.float32),
        user_lengths=np.zeros(user_capacity, np.int32),
        user_factors=np.zeros((user_capacity, rank), np.float32),
        item_ids=np.zeros(item_capacity, np.int32),
        item_factors=np.zeros((item_capacity, rank), np.float32),
        item_projections=np.zeros((item_capacity, rank), np.float64),
        user_gram=np.zeros((rank, rank), np.float64),
        item_gram=np.zeros((rank, rank), np.float32),
        counters=np.zeros(_COUNTER_COUNT, np.int64),
        scratch=np.zeros((2, rank), np.float32),
    )


@vector_kernel
def learn_clicks(state: NmfKernelState, user_slots: Array, item_slots: Array, seconds: Array, half_life: int) -> None:
    """Update `state` with each click in turn.

    Args:
        state: The state to update.
        user_slots: The slot of each click's user, or `~slot` if the slot was newly assigned to that user.
        item_slots: The same for each click's item.
        seconds: The event time of each click, in ascending order.
        half_life: The seconds in which a click loses half of its weight.
    """
    counters = state.counters
    for click in range(len(user_slots)):
        user = _decode_slot(user_slots[click])
        item = _decode_slot(item_slots[click])
        upcoming_user = _decode_slot(user_slots[min(click + _PREFETCH_CLICKS, len(user_slots) - 1)])
        prefetch_row(state.user_values, upcoming_user)
        prefetch_row(state.user_factors, upcoming_user)
        prefetch_row(state.user_entries, upcoming_user)
        if seconds[click] - counters[REFERENCE_SECOND] > _RESCALE_HALF_LIVES * half_life:
            _rescale_values(state, 2.0 ** ((counters[REFERENCE_SECOND] - seconds[click]) / half_life))
            counters[REFERENCE_SECOND] = seconds[click]
        if item_slots[click] < 0:
            _initialize_item(state, item)

        _add_user_to_sums(state, user, -1)
        if user_slots[click] < 0:
            state.user_lengths[user] = 0
            counters[_USER_COUNT] = max(counters[_USER_COUNT], user + 1)
        value = 2.0 ** ((seconds[click] - counters[REFERENCE_SECOND]) / half_life)
        _add_entry(state, user, state.item_ids[item], value)
        _solve_user(state, user, state.user_factors[user])
        _add_user_to_sums(state, user, 1)

        if counters[_CLICK_COUNT] % _REFRESH_INTERVAL_CLICKS == 0:
            refreshed_user = (counters[_REFRESHED_USER] + 1) % counters[_USER_COUNT]
            counters[_REFRESHED_USER] = refreshed_user
            _add_user_to_sums(state, refreshed_user, -1)
            _solve_user(state, refreshed_user, state.user_factors[refreshed_user])
            _add_user_to_sums(state, refreshed_user, 1)

        counters[_CLICK_COUNT] += 1
        counters[LATEST_SECOND] = seconds[click]
        if counters[_CLICK_COUNT] >= counters[_NEXT_ITEM_UPDATE]:
            _update_items(state)
            # Updates are frequent at first, while the factors change quickly.
            extra_interval = min(counters[_CLICK_COUNT] // _ITEM_UPDATE_INTERVAL_DIVISOR, counters[_ITEM_COUNT])
            counters[_NEXT_ITEM_UPDATE] = counters[_CLICK_COUNT] + _MIN_ITEM_UPDATE_INTERVAL_CLICKS + extra_interval


@vector_kernel
def solve_all_users(state: NmfKernelState, user_factors: Array) -> None:
    """Solve `user_factors`, a copy of those in `state`, for the current item factors."""
    for user in range(len(user_factors)):
        for _ in range(_SOLVES_PER_EXPORT):
            _solve_user(state, user, user_factors[user])


@inlined
def _decode_slot(encoded_slot: int) -> int:
    return max(encoded_slot, ~encoded_slot)


@vector_kernel
def _initialize_item(state: NmfKernelState, item: int) -> None:
    """Give the slot `item` a new ID, which invalidates the entries of its previous item, and small random factors."""
    slot_count = len(state.item_ids)
    if item < state.counters[_ITEM_COUNT]:
        state.item_ids[item] = (state.item_ids[item] + slot_count) % (_ITEM_ID_LIMIT // slot_count * slot_count)
    else:
        state.item_ids[item] = item
    state.counters[_ITEM_COUNT] = max(state.counters[_ITEM_COUNT], item + 1)
    for factor in range(state.item_factors.shape[1]):
        state.item_projections[item, factor] = 0
        state.item_factors[item, factor] = _INITIAL_FACTOR_SCALE * _hash_to_uniform(item, factor)


@inlined
def _hash_to_uniform(item: int, factor: int) -> float:
    """Return a pseudorandom number in [0, 1) that depends only on `item` and `factor`."""
    return np.float64(mix_bits(u64(item * 1024 + factor + 1)) >> u64(11)) / 2.0**53


@inlined
def _add_entry(state: NmfKernelState, user: int, item_id: int, value: float) -> None:
    """Add `value` to the entry of `user` for `item_id`. In a full row, a new entry replaces the smallest."""
    entries = state.user_entries[user]
    values = state.user_values[user]
    length = state.user_lengths[user]
    smallest_entry = 0
    for entry in range(length):
        if entries[entry] == item_id:
            values[entry] += value
            return
        if values[entry] < values[smallest_entry]:
            smallest_entry = entry
    new_entry = length if length < MAX_ENTRIES_PER_USER else smallest_entry
    entries[new_entry] = item_id
    values[new_entry] = value
    state.user_lengths[user] = min(length + 1, MAX_ENTRIES_PER_USER)


@inlined
def _add_user_to_sums(state: NmfKernelState, user: int, sign: int) -> None:
    """Add `sign`, which is 1 or -1, times the contribution of `user` to `item_projections` and `user_gram`."""
    factors = state.user_factors[user]
    for entry in range(state.user_lengths[user]):
        item = np.uint32(state.user_entries[user, entry]) % np.uint32(len(state.item_ids))
        if state.item_ids[item] == state.user_entries[user, entry]:
            _add_scaled(state.item_projections[item], factors, np.float64(sign * state.user_values[user, entry]))
    for factor in range(len(factors)):
        if factors[factor]:
            _add_scaled(state.user_gram[factor], factors, np.float64(sign * factors[factor]))


@inlined
def _solve_user(state: NmfKernelState, user: int, factors: Array) -> None:
    """Update `factors` by coordinate descent on the row of `user`. The gradient is maintained incrementally."""
    negative_gradient = state.scratch[0]
    gram = state.item_gram
    for factor in range(len(factors)):
        negative_gradient[factor] = 0
    for entry in range(state.user_lengths[user]):
        item = np.uint32(state.user_entries[user, entry]) % np.uint32(len(state.item_ids))
        if state.item_ids[item] == state.user_entries[user, entry]:
            _add_scaled(negative_gradient, state.item_factors[item], state.user_values[user, entry])
    for factor in range(len(factors)):
        if factors[factor]:
            _add_scaled(negative_gradient, gram[factor], -factors[factor])
    for _ in range(_SWEEPS_PER_SOLVE):
        for factor in range(len(factors)):
            change = max(negative_gradient[factor], -factors[factor])  # V has unit columns, so the curvature is 1
            if change:
                factors[factor] += change
                _add_scaled(negative_gradient, gram[factor], -change)


@vector_kernel
def _update_items(state: NmfKernelState) -> None:
    """Apply one sweep of coordinate descent to each item's factors, normalize V's columns, and compute `item_gram`."""
    item_factors = state.item_factors[: state.counters[_ITEM_COUNT]]
    gram = state.user_gram
    squared_norms = state.scratch[1]
    for factor in range(len(gram)):
        squared_norms[factor] = 0
    for item in range(len(item_factors)):
        factors = item_factors[item]
        for factor in range(len(factors)):
            negative_gradient = state.item_projections[item, factor]
            for other_factor in range(len(factors)):
                negative_gradient -= gram[factor, other_factor] * factors[other_factor]
            curvature = gram[factor, factor]
            step = negative_gradient / curvature if curvature > _MIN_CURVATURE else 0.0
            # At exactly zero, an item whose users clicked nothing else could never recover.
            factors[factor] = max(factors[factor] + step, _MIN_FACTOR_SCALE * _hash_to_uniform(item, factor))
            squared_norms[factor] += factors[factor] ** 2

    inverse_norms = squared_norms  # computed in place
    for factor in range(len(gram)):
        inverse_norms[factor] = 1 / np.sqrt(squared_norms[factor])
        for other_factor in range(len(gram)):
            state.item_gram[factor, other_factor] = 0
    for factors in item_factors:
        for factor in range(len(factors)):
            factors[factor] *= inverse_norms[factor]
        for factor in range(len(factors)):
            _add_scaled(state.item_gram[factor], factors, factors[factor])


@vector_kernel
def _rescale_values(state: NmfKernelState, scale: float) -> None:
    """Multiply the values and the user factors by `scale`, which brings the values back near 1.

    The sums are cleared and computed again, which also removes their accumulated rounding errors.
    """
    for row in state.item_projections:
        _add_scaled(row, row, -1.0)
    for row in state.user_gram:
        _add_scaled(row, row, -1.0)
    for user in range(state.counters[_USER_COUNT]):
        _add_scaled(state.user_values[user], state.user_values[user], scale - 1)
        _add_scaled(state.user_factors[user], state.user_factors[user], scale - 1)
        _add_user_to_sums(state, user, 1)


@inlined
def _add_scaled(total: Array, vector: Array, scale: Any) -> None:
    for index in range(len(total)):
        total[index] += scale * vector[index]
