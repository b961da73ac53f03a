"""The online NMF: its error against the batch solver, its time decay, and its eviction of users and items."""

import numpy as np
import polars as pl
from scipy import sparse

from clicktide.config.duration import Seconds
from clicktide.config.models import NmfConfig
from clicktide.core.record_batch import RecordBatch
from clicktide.features.impression_encoder import extract_item_names
from clicktide.features.table_hashing import hash_table_column
from clicktide.formats.raw_table import RawTable
from clicktide.learners.nmf.batch import factorize
from clicktide.learners.nmf.online import OnlineNmf
from clicktide.learners.nmf.state import NmfState
from clicktide.simulation.interactions import generate_interactions

CLUSTER_COUNT = 6


def generate_rows(user_count, item_count, seed=0):
    return generate_interactions(20_000, user_count, item_count, CLUSTER_COUNT, seed)


def train_model(rows, elapsed_seconds, **settings):
    """Return the model after one pass over `rows`, and the hash of each row's user."""
    table = RawTable.from_frame(rows)
    user_keys = hash_table_column(table, "user")
    item_keys = hash_table_column(table, "item")
    clicks = RecordBatch(
        second=np.uint32(10**9 + elapsed_seconds),
        user=user_keys,
        item=item_keys,
        item_name=extract_item_names(table, "item", item_keys),
    )
    nmf = OnlineNmf(NmfConfig(user="user", item="item", rank=CLUSTER_COUNT, **settings), NmfState())
    nmf.learn_interactions(clicks)
    return nmf.export_model(), user_keys


def test_error_after_one_pass_is_close_to_the_batch_error():
    rows = generate_rows(user_count=1500, item_count=120)
    model, user_keys = train_model(rows, np.zeros(len(rows)))
    user_indices = model.user_keys.searchsorted(user_keys)
    item_indices = [model.item_names.index(str(item)) for item in rows["item"]]
    matrix = sparse.csr_array((np.ones(len(rows)), (user_indices, item_indices)))
    online_error = np.linalg.norm(matrix - model.user_factors @ model.item_factors.T)
    assert online_error <= 1.01 * factorize(matrix, CLUSTER_COUNT).costs[-1]


def test_old_interactions_decay():
    old_rows = generate_rows(user_count=600, item_count=120)
    # Shifting the IDs moves every user to the previous cluster.
    new_rows = generate_rows(user_count=600, item_count=120, seed=1).with_columns(pl.col("user") + 1)
    rows = pl.concat([old_rows, new_rows])
    model, _ = train_model(rows, np.arange(len(rows)), half_life=Seconds(2000))
    old_affinity = sum(model.compute_affinity(user, user % CLUSTER_COUNT) for user in range(1, 600))
    new_affinity = sum(model.compute_affinity(user, (user - 1) % CLUSTER_COUNT) for user in range(1, 600))
    assert new_affinity > 5 * old_affinity


def test_new_users_and_items_evict_old_ones_at_capacity():
    old_rows = generate_rows(user_count=500, item_count=60)
    new_rows = generate_rows(user_count=500, item_count=60, seed=1).with_columns(pl.col("user", "item") + 600)
    rows = pl.concat([old_rows, new_rows])
    model, _ = train_model(rows, np.arange(len(rows)), users=500, items=60)
    assert len(model.user_factors) == 500
    assert sorted(map(int, model.item_names)) == list(range(600, 660))
    assert [int(neighbor["item"]) % CLUSTER_COUNT for neighbor in model.find_similar_items(601, 5)] == [1] * 5
