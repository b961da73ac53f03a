"""The batch solvers, `clicktide nmf fit`, and queries on the model that it publishes."""

import json
import os

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.special import kl_div
from sklearn.decomposition import NMF

from clicktide import Scorer
from clicktide.learners.nmf.batch import SOLVERS, factorize
from clicktide.simulation.interactions import generate_interactions
from support import run_cli

CLUSTER_COUNT = 6


@pytest.fixture(scope="module")
def interactions():
    return generate_interactions(20_000, user_count=1500, item_count=120, cluster_count=CLUSTER_COUNT)


@pytest.fixture(scope="module")
def matrix(interactions):
    return sparse.csr_array((np.ones(len(interactions)), tuple(interactions.to_numpy().T)))


def compute_cost(matrix, reconstruction, solver):
    if solver == "kl":
        return kl_div(matrix.toarray(), reconstruction + 1e-12).sum()
    return np.linalg.norm(matrix.toarray() - reconstruction)


def get_cluster(item):
    return int(item) % CLUSTER_COUNT


@pytest.mark.parametrize("solver", SOLVERS)
def test_reported_cost_is_correct_and_matches_scikit_learn(matrix, solver):
    factorization = factorize(matrix, CLUSTER_COUNT, solver)
    assert factorization.user_factors.min() >= 0
    assert factorization.item_factors.min() >= 0
    costs = factorization.costs
    reconstruction = factorization.user_factors @ factorization.item_factors.T
    assert costs[-1] == pytest.approx(compute_cost(matrix, reconstruction, solver), rel=1e-4)

    reference_options = {"solver": "mu", "beta_loss": "kullback-leibler"} if solver == "kl" else {}
    reference = NMF(CLUSTER_COUNT, max_iter=1000, random_state=0, **reference_options)
    reference_cost = compute_cost(matrix, reference.fit_transform(matrix) @ reference.components_, solver)
    max_cost_ratio = 1.0001 if solver == "hals" else 1.01
    assert costs[-1] <= reference_cost * max_cost_ratio
    if solver != "hals":  # its extrapolation can increase the cost
        assert (np.diff(costs) <= 1e-5 * costs[0]).all()


def test_fitted_file_serves_similar_items_topics_and_recommendations(tmp_path, interactions):
    input_path = tmp_path / "table.csv"
    models_directory = tmp_path / "models"
    interactions.write_csv(input_path, separator=";")
    fit_command = ("nmf", "fit", input_path, "--user", "User", "--item", "item", "--models", models_directory)
    assert json.loads(run_cli(*fit_command, "--json", check=True).stdout)["rank"] == CLUSTER_COUNT
    assert "allow 111 at most" in run_cli(*fit_command, "--rank", 115).stderr

    neighbors = json.loads(run_cli("similar", models_directory, 7, "--top", 5, "--json", check=True).stdout)
    assert [get_cluster(neighbor["item"]) for neighbor in neighbors] == [1] * 5
    item_users = set(interactions.filter(item=7)["user"])
    neighbor_users = set(interactions.filter(item=int(neighbors[0]["item"]))["user"])
    assert neighbors[0]["together"] == len(item_users & neighbor_users)

    topics = json.loads(run_cli("topics", models_directory, "--json").stdout)
    topic_clusters = [tuple({get_cluster(item) for item in topic["community"]}) for topic in topics]
    assert sorted(topic_clusters) == [(cluster,) for cluster in range(CLUSTER_COUNT)]

    scorer = Scorer(models_directory)
    user_items = set(interactions.filter(user=8)["item"].cast(pl.String))
    for item, affinity in scorer.recommend(8, 3):
        assert get_cluster(item) == 2
        assert item not in user_items
        assert affinity == pytest.approx(scorer.affinity("8", item))
    assert scorer.affinity("nobody", 7) == 0
    assert len(scorer.recommend("nobody")) == 10
    assert "no item 'x'" in run_cli("similar", models_directory, "x").stderr
    assert "no CTR model" in run_cli("predict", models_directory, input_path).stderr


@pytest.mark.parametrize(
    ("row", "expected_message"), [("a,,1", "line 3: i is empty"), ("a,b,-1", "line 3: v is not a number")]
)
def test_invalid_row_is_reported_with_its_line(tmp_path, row, expected_message):
    input_path = tmp_path / "t.csv"
    input_path.write_text(f"u,i,v\na,b,1\n{row}\n")
    result = run_cli("nmf", "fit", input_path, "--user", "u", "--item", "i", "--value", "v", "--models", tmp_path / "m")
    assert expected_message in result.stderr


def test_headerless_file_with_double_colons_gives_the_same_model_as_csv(tmp_path):
    rows = generate_interactions(500, user_count=40, item_count=12, cluster_count=2)
    csv_path = tmp_path / "plain.csv"
    rows.write_csv(csv_path)
    colon_path = tmp_path / "colons.dat"
    colon_path.write_text(rows.write_csv(include_header=False).replace(",", "::"))
    options = ("--user", "user", "--item", "item", "--rank", 2, "--json", "--models", tmp_path / "models")
    csv_result = run_cli("nmf", "fit", csv_path, *options, check=True)
    colon_result = run_cli("nmf", "fit", colon_path, *options, "--columns", "user,item", "--separator", "::")
    assert json.loads(colon_result.stdout)["digest"] == json.loads(csv_result.stdout)["digest"]


def test_model_is_the_same_with_compiled_and_cached_kernels(tmp_path, interactions):
    interactions.write_csv(tmp_path / "table.csv")
    options = ("--user", "user", "--item", "item", "--rank", 2, "--json", "--models", tmp_path / "models")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    compiled_result, cached_result = (
        json.loads(run_cli("nmf", "fit", tmp_path / "table.csv", *options, env=environment, check=True).stdout)
        for _ in range(2)
    )
    assert compiled_result["digest"] == cached_result["digest"]
