"""Simulate users who interact mostly with the items of one cluster."""

import numpy as np
import polars as pl

_IN_CLUSTER_PROBABILITY = 0.8
_POPULARITY_EXPONENT = 1.5  # above 1, a cluster's first items are the most popular


def generate_interactions(
    row_count: int, user_count: int, item_count: int, cluster_count: int, seed: int = 0
) -> pl.DataFrame:
    """Return `row_count` interactions, with the integer columns `user` and `item`.

    Args:
        row_count: The number of interactions.
        user_count: The number of users, who are equally active.
        item_count: The number of items.
        cluster_count: The cluster of a user or an item is its number modulo this. Four in five interactions are in the
            user's cluster, and the others are in a random one.
        seed: The random seed.

    >>> rows = generate_interactions(10_000, user_count=100, item_count=40, cluster_count=4)
    >>> round((rows["user"] % 4 == rows["item"] % 4).mean(), 2)
    0.85
    """
    random = np.random.default_rng(seed)
    users = random.integers(0, user_count, row_count)
    is_in_cluster = random.random(row_count) < _IN_CLUSTER_PROBABILITY
    clusters = np.where(is_in_cluster, users % cluster_count, random.integers(0, cluster_count, row_count))
    cluster_size = item_count // cluster_count
    indices_in_cluster = (cluster_size * random.random(row_count) ** _POPULARITY_EXPONENT).astype(int)
    return pl.DataFrame({"user": users, "item": indices_in_cluster * cluster_count + clusters})
