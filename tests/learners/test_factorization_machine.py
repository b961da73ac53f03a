"""The factorization machine, from training to serving. docs/benchmarks.md quotes the printed figures."""

import numpy as np
import polars as pl
import pytest

from clicktide import Scorer
from clicktide.simulation.traffic import START_MS
from support import Job, compute_normalized_entropy, create_example_job, get_latest_metadata, requires_public_data

CARDINALITIES = {"age": 10, "ad": 100, "site": 50, "format": 8, "city": 300, "device": 4, "user": 50_000, "hour": 24}
INTERACTING_PAIRS = [["age", "ad"], ["site", "format"]]


def generate_logs(row_count):
    """Return impressions and clicks in which each of `INTERACTING_PAIRS` interacts through three latent factors."""
    random = np.random.default_rng(0)
    values = {name: random.integers(0, cardinality, row_count) for name, cardinality in CARDINALITIES.items()}
    logits = -3 + sum(random.normal(0, 0.2, cardinality)[values[name]] for name, cardinality in CARDINALITIES.items())
    for pair in INTERACTING_PAIRS:
        vectors = [random.normal(0, 0.6, (CARDINALITIES[name], 3))[values[name]] for name in pair]
        logits += np.prod(vectors, axis=0).sum(axis=1)
    ids = np.arange(row_count)
    impressions = pl.DataFrame({"id": ids, "time": START_MS + 20 * ids} | values)
    is_clicked = random.random(row_count) < 1 / (1 + np.exp(-logits))
    return impressions, impressions.filter(is_clicked).select("id", "time")


def test_factors_achieve_most_of_the_improvement_of_the_true_crosses(tmp_path):
    impressions, clicks = generate_logs(1_000_000)
    variants = {"linear": {}, "crosses": {"crosses": INTERACTING_PAIRS}, "factors": {"factors": 8}}
    losses = {}
    for name, feature_settings in variants.items():
        job = Job(tmp_path / name, features={"categorical": [*CARDINALITIES]} | feature_settings)
        scores = job.write_logs(impressions, clicks, "parquet").run_with_scores().cast({"id": int})
        second_half = scores.filter(pl.col("id") >= 500_000)
        labels = np.isin(second_half["id"], clicks["id"])
        losses[name] = compute_normalized_entropy(second_half["probability"].to_numpy(), labels)
        print(f"{name}: NE {losses[name]:.4f} on the second half, {get_latest_metadata(job).metrics['ne']:.4f} on all")
    required_improvement = 0.8 * (losses["linear"] - losses["crosses"])
    assert required_improvement > 0.003
    assert losses["linear"] - losses["factors"] >= required_improvement


def test_training_and_serving_compute_the_same_scores(job):
    impressions, clicks = generate_logs(100_000)
    job.set(
        features={"categorical": [*CARDINALITIES], "factors": 4, "bits": 16},
        join={"capture": 1, "keep_negatives": 0.5},
    )
    job.write_logs(impressions, clicks).run()
    scorer = Scorer(job.models)
    probes = impressions.head(50).with_columns(pl.col("id") + 10**6, time=impressions["time"].max() + 3_600_000)
    expected = scorer.predict(probes.to_dicts())

    probes.write_csv(job.directory / "probes.csv")
    assert np.concatenate([*scorer.predict_file(job.directory / "probes.csv")]) == pytest.approx(expected, abs=1e-9)
    assert abs(scorer.explain(probes.row(0, named=True)).shares["(pairs)"]) > 1e-3

    job.append("imp.tsv", probes)
    training_scores = job.run_with_scores().sort(pl.col("id").cast(int)).tail(50)
    assert training_scores["probability"].to_list() == pytest.approx(expected, abs=1e-6)


@requires_public_data
@pytest.mark.parametrize("name", ["kuairand", "avazu"])
def test_factors_do_not_increase_the_loss_on_real_logs(tmp_path, name):
    linear_job = create_example_job(name, tmp_path / "linear")
    factors_job = create_example_job(name, tmp_path / "factors")
    factors_job.set(features=factors_job.settings["features"] | {"factors": 8})
    linear_ne = linear_job.run().metrics["ne"]
    factors_ne = factors_job.run().metrics["ne"]
    print(f"{name}: NE {linear_ne} without factors, {factors_ne} with them")
    assert factors_ne <= linear_ne + 0.0002
