"""The published non-negative factorization of the user-item interaction matrix, and the queries on it."""

from collections.abc import Buffer
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, field

from clicktide.core.arrays import Array, RaggedArray
from clicktide.core.errors import InvalidRequestError, format_suggestion
from clicktide.features.hashing import hash_value

MIN_USERS_PER_ITEM = 10  # with fewer, the direction of an item's vector is mostly noise
_SIMILARITY_DIGITS = 6  # cosines that are equal to this many decimals are ranked by their number of common users
# Lower bounds on norms, which prevent division by zero.
_MIN_FACTOR_NORM = 1e-20
_MIN_ITEM_NORM = 1e-30
_NO_FACTOR = -1


class NmfModel(Struct, dict=True):
    """User and item factors, with the interactions that they were fitted to.

    Each column of `user_factors` has unit norm. An item's factors are therefore on a common scale, which makes the
    cosine between two items meaningful. Methods look up a `user` or an `item` by the hash of its text.

    Attributes:
        user_keys: The hashes of the user IDs, in ascending order.
        user_factors: One float32 row for each user.
        item_names: The name of each item.
        item_factors: One float32 row for each item. The columns are in descending order of norm.
        user_starts: User u interacted with the items `item_indices[user_starts[u]:user_starts[u + 1]]`.
        item_indices: The items of all users, concatenated.

    >>> model = NmfModel.from_factors(
    ...     user_keys=np.array([hash_value("ann")], np.uint64),
    ...     user_factors=np.array([[1.0]]),
    ...     item_names=["tea", "cups"],
    ...     item_factors=np.array([[2.0], [0.5]]),
    ...     user_items=RaggedArray(np.array([0, 1]), np.array([0])),
    ... )
    >>> model.recommend_items("ann", top=5)
    [('cups', 0.5)]
    """

    user_keys: Array = field(name="user_keys")
    user_factors: Array = field(name="users")
    item_names: list[str] = field(name="item_names")
    item_factors: Array = field(name="items")
    user_starts: Array = field(name="starts")
    item_indices: Array = field(name="taken")

    @classmethod
    def from_factors(
        cls, user_keys: Array, user_factors: Array, item_names: list[str], item_factors: Array, user_items: RaggedArray
    ) -> NmfModel:
        """Return the normalized and sorted model for a factorization. The product of the factors is preserved.

        Args:
            user_keys: The hashes of the user IDs, in any order.
            user_factors: One row for each of `user_keys`, on any scale.
            item_names: The name of each item.
            item_factors: One row for each of `item_names`.
            user_items: For each of `user_keys`, the indices of the items that the user interacted with.
        """
        user_order = np.argsort(user_keys)
        factor_norms = np.sqrt(np.square(user_factors).sum(axis=0, dtype=float)).clip(min=_MIN_FACTOR_NORM)
        user_factors = user_factors[user_order] / factor_norms
        item_factors = item_factors * factor_norms
        user_items = user_items.take(user_order)
        factor_order = np.argsort(-np.square(item_factors).sum(axis=0), kind="stable")
        return cls(
            user_keys=user_keys[user_order],
            user_factors=np.ascontiguousarray(user_factors[:, factor_order], np.float32),
            item_names=item_names,
            item_factors=np.ascontiguousarray(item_factors[:, factor_order], np.float32),
            user_starts=user_items.starts,
            item_indices=user_items.values.astype(np.uint32),
        )

    def __post_init__(self) -> None:
        self._item_index_by_hash = {hash_value(name): index for index, name in enumerate(self.item_names)}
        self._user_counts = np.bincount(self.item_indices, minlength=len(self.item_factors))

    def is_finite(self) -> bool:
        """Return whether every parameter is finite."""
        return bool(np.isfinite(self.user_factors).all() and np.isfinite(self.item_factors).all())

    def encode_for_digest(self) -> list[Buffer]:
        """Return the model as one msgpack map. Its keys and their order are part of the model format."""
        fields = {
            "user_keys": self.user_keys.tobytes(),
            "users": self.user_factors.tobytes(),
            "item_names": self.item_names,
            "items": self.item_factors.tobytes(),
            "starts": self.user_starts.tobytes(),
            "taken": self.item_indices.tobytes(),
        }
        return [msgspec.msgpack.encode(fields)]

    def find_similar_items(self, item: object, top: int) -> list[dict[str, Any]]:
        """Return the `top` items that are nearest to `item` by cosine, nearest first.

        Items with fewer than `MIN_USERS_PER_ITEM` users are excluded. That threshold is lowered as far as necessary
        to leave 2 × `top` candidates.

        Returns:
            For each: its name as `item`, the cosine as `score`, and the number of users of both items as `together`.

        Raises:
            InvalidRequestError: The model does not contain `item`.
        """
        item_index = self._find_item_index(item)
        if item_index is None:
            suggestion = format_suggestion(str(item), self.item_names)
            raise InvalidRequestError(f"The model has no item {str(item)!r}.{suggestion}")
        norms = np.linalg.norm(self.item_factors.astype(float), axis=1).clip(min=_MIN_ITEM_NORM)
        dot_products = self.item_factors @ self.item_factors[item_index].astype(float)
        cosines = (dot_products / norms / norms[item_index]).clip(max=1)
        common_user_counts = self._count_common_users(item_index)
        candidates = self._select_candidates(item_index, min_count=2 * top)
        order = np.lexsort((-common_user_counts[candidates], -cosines[candidates].round(_SIMILARITY_DIGITS)))
        return [
            {"item": self.item_names[index], "score": float(cosines[index]), "together": int(common_user_counts[index])}
            for index in candidates[order[:top]]
        ]

    def list_topics(self, top: int) -> list[dict[str, Any]]:
        """Return a description of each factor.

        Returns:
            For each factor: its number from 1 as `topic`; up to `top` items with the largest nonzero weights as
            `items`; and the names of all items whose largest factor it is as `community`.
        """
        has_weight = self.item_factors.max(axis=1) > 0
        dominant_factors = np.where(has_weight, self.item_factors.argmax(axis=1), _NO_FACTOR)
        topics = []
        for factor, weights in enumerate(self.item_factors.T):
            order = np.argsort(-weights, kind="stable")
            top_items = [
                {"item": self.item_names[index], "weight": float(weights[index])}
                for index in order[:top]
                if weights[index]
            ]
            community = [self.item_names[index] for index in order[dominant_factors[order] == factor]]
            topics.append({"topic": factor + 1, "items": top_items, "community": community})
        return topics

    def compute_affinity(self, user: object, item: object) -> float:
        """Return the dot product of the factors of `user` and `item`, or 0 if either is unknown."""
        user_index = self._find_user_index(user)
        item_index = self._find_item_index(item)
        if user_index is None or item_index is None:
            return 0.0
        return float(self.user_factors[user_index] @ self.item_factors[item_index])

    def recommend_items(self, user: object, top: int) -> list[tuple[str, float]]:
        """Return (name, affinity) for the `top` items of highest affinity that `user` has not interacted with.

        Ties are ranked by number of users. An unknown user therefore gets the most popular items, with affinity 0.
        """
        user_index = self._find_user_index(user)
        if user_index is None:
            affinities = np.zeros(len(self.item_factors))
        else:
            affinities = self.item_factors @ self.user_factors[user_index]
        order = np.lexsort((-self._user_counts, -affinities))
        if user_index is not None:
            user_items = self.item_indices[self.user_starts[user_index] : self.user_starts[user_index + 1]]
            order = order[~np.isin(order, user_items)]
        return [(self.item_names[index], float(affinities[index])) for index in order[:top]]

    def _find_user_index(self, user: object) -> int | None:
        key = np.uint64(hash_value(str(user)))
        index = int(self.user_keys.searchsorted(key))
        if index < len(self.user_keys) and self.user_keys[index] == key:
            return index
        return None

    def _find_item_index(self, item: object) -> int | None:
        return self._item_index_by_hash.get(hash_value(str(item)))

    def _count_common_users(self, item_index: int) -> Array:
        """Return, for each item, the number of users who interacted with both it and the item at `item_index`."""
        interaction_indices = np.flatnonzero(self.item_indices == item_index)
        user_indices = self.user_starts.searchsorted(interaction_indices, "right") - 1
        user_items = RaggedArray(self.user_starts, self.item_indices).take(user_indices)
        return np.bincount(user_items.values, minlength=len(self.item_factors))

    def _select_candidates(self, item_index: int, min_count: int) -> Array:
        """Return the items other than `item_index` that have enough users: at least `min_count` items, if possible."""
        popularity_rank = min(min_count + 1, len(self._user_counts))
        min_user_count = min(MIN_USERS_PER_ITEM, np.sort(self._user_counts)[-popularity_rank])
        is_candidate = self._user_counts >= min_user_count
        is_candidate[item_index] = False
        return np.flatnonzero(is_candidate)
