"""The checkpointed state of the online NMF. It is separate so that a job without an NMF loads no NMF kernels."""

from msgspec import Struct, field

from clicktide.core.arrays import Array


class NmfState(Struct):
    """The checkpointed state of an `OnlineNmf`. The defaults are those of an untrained one.

    Attributes:
        arrays: The used part of each array of `NmfKernelState`, by its stored key.
        user_slots: The hash and the slot of each user, the least recently used first.
        item_slots: The hash and the slot of each item, the least recently used first.
        item_names: The name of the item in each slot.
    """

    arrays: dict[str, Array] = field(name="arrays", default_factory=dict)
    user_slots: list[tuple[int, int]] = field(name="user_slots", default_factory=list)
    item_slots: list[tuple[int, int]] = field(name="item_slots", default_factory=list)
    item_names: list[str] = field(name="item_names", default_factory=list)
