"""The online ranker's position bias correction. docs/benchmarks.md quotes the printed figures."""

import numpy as np
import polars as pl
import pytest

from clicktide import Scorer
from clicktide.core.slates import Slates
from clicktide.metrics.ranking import compute_ranking_metrics
from clicktide.registry.loader import load_serving_version
from clicktide.registry.model_registry import ModelRegistry
from clicktide.simulation.slates import FEATURES, SLATE_SIZE, generate_biased_slates
from clicktide.simulation.traffic import START_MS
from support import DATA_DIRECTORY, Job, requires_public_data


def train_ranker(directory, logs, features=FEATURES, **ranker_settings):
    """Run a job with a ranker on `logs`, and return the job."""
    job = Job(
        directory, features={"categorical": features, "bits": 18}, ranker={"request": "request"} | ranker_settings
    )
    job.write_logs(*logs, "parquet").run()
    return job


def compute_ndcg(job):
    """Return the NDCG@10 of the ranker of `job` on new slates, with their true relevance as the gain."""
    impressions, _ = generate_biased_slates(500, seed=1)
    slates = Slates(
        slate_starts=np.arange(0, len(impressions) + 1, SLATE_SIZE),
        labels=np.log2(1 + impressions["relevance"].to_numpy()),
        item_starts=None,
        feature_indices=None,
        values=None,
    )
    return compute_ranking_metrics(slates, Scorer(job.models).relevance(impressions.to_dicts()))["ndcg@10"]


@pytest.mark.parametrize(
    "settings", [{}, {"loss": "pairwise"}, {"loss": "lambdarank"}, {"trees": {"rows": 100_000}}], ids=str
)
def test_position_correction_recovers_most_of_the_unbiased_ndcg(tmp_path, settings):
    biased_logs = generate_biased_slates(60_000)
    unbiased_logs = generate_biased_slates(60_000, bias=0)
    uncorrected = compute_ndcg(train_ranker(tmp_path / "uncorrected", biased_logs, **settings))
    corrected = compute_ndcg(
        train_ranker(tmp_path / "corrected", biased_logs, [*FEATURES, "position"], position="position", **settings)
    )
    unbiased = compute_ndcg(train_ranker(tmp_path / "unbiased", unbiased_logs, **settings))
    print(f"{settings}: uncorrected {uncorrected:.4f}, corrected {corrected:.4f}, unbiased {unbiased:.4f}")
    assert unbiased - uncorrected > 0.01
    assert (corrected - uncorrected) / (unbiased - uncorrected) >= 0.8


def read_yandex_impressions():
    """Return one row for each document of each search result page, with the pages shuffled."""
    pages = pl.read_csv(DATA_DIRECTORY / "yandex" / "slates.tsv", separator="\t", infer_schema=False)
    return (
        pages.sample(fraction=1, shuffle=True, seed=0)
        .with_row_index("request")
        .with_columns(pl.col("docs", "clicked_docs").fill_null("").str.split(","))
        .explode("docs")
        .with_row_index("id")
        .with_columns(
            time=START_MS + 100 * pl.col("request").cast(pl.Int64),
            position=pl.int_range(pl.len()).over("request"),
            pair=pl.col("query") + "/" + pl.col("docs"),
            clicked=pl.col("clicked_docs").list.contains(pl.col("docs")),
        )
    )


def compute_click_log_likelihood(job, impressions):
    """Return the mean log probability of each clicked position, under a softmax over its slate's scores."""
    registry = ModelRegistry(job.models)
    ranker = load_serving_version(registry, registry.load_manifest())[0].ranker
    position_bias = np.pad(ranker.position_bias, (0, 100))
    relevance = Scorer(job.models).relevance(impressions.select("pair").to_dicts())
    scored = impressions.with_columns(score=relevance + position_bias[impressions["position"]])
    log_probability = pl.col("score") - pl.col("score").exp().sum().over("request").log()
    return scored.with_columns(log_probability=log_probability).filter("clicked")["log_probability"].mean()


@requires_public_data
def test_position_correction_increases_the_likelihood_of_yandex_clicks(tmp_path):
    impressions = read_yandex_impressions()
    is_training_row = pl.col("request") < 28_000
    training_rows = impressions.filter(is_training_row)
    test_rows = impressions.filter(~is_training_row)
    logs = (training_rows, training_rows.filter("clicked"))
    uncorrected_job = train_ranker(tmp_path / "uncorrected", logs, ["pair"], position=None)
    corrected_job = train_ranker(tmp_path / "corrected", logs, ["pair"], position="position")
    uncorrected = compute_click_log_likelihood(uncorrected_job, test_rows)
    corrected = compute_click_log_likelihood(corrected_job, test_rows)
    print(f"Held-out log likelihood of the clicked position: uncorrected {uncorrected}, corrected {corrected}")
    assert corrected > uncorrected
