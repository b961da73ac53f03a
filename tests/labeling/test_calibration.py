"""Compare served probabilities with the simulator's true ones: 1.5% CTR, 5% late clicks, 10% orphan clicks.

The printed figures are those of the Accuracy section of docs/benchmarks.md.
"""

from functools import cache

import polars as pl
import pytest

from clicktide.registry.model_registry import ModelRegistry
from clicktide.simulation.traffic import FEATURES, START_MS, Traffic
from support import Job

HOUR_MS = 3_600_000
WARMUP_END_MS = START_MS + 6 * HOUR_MS
pytestmark = pytest.mark.xdist_group("calibration")


@pytest.fixture(scope="module")
def traffic():
    return Traffic(4_000_000, hours=12, seed=11).generate_frames()


@pytest.fixture(scope="module")
def run_baseline(traffic, tmp_path_factory):
    """Return a cached function from `keep_negatives` to the result of `train_and_score` on the complete logs."""
    return cache(lambda fraction: train_and_score(tmp_path_factory.mktemp("job"), *traffic, keep_negatives=fraction))


def train_and_score(directory, impressions, clicks, **join_settings):
    """Return the impressions after the warm-up with their served `probability`, and the last version's metadata."""
    job = Job(directory, features={"categorical": FEATURES}, join=join_settings)
    scores = job.write_logs(impressions.select("id", "time", *FEATURES), clicks, "parquet").run_with_scores()
    evaluated = impressions.select("id", "time", "true_ctr", "campaign_age").filter(pl.col("time") > WARMUP_END_MS)
    return evaluated.join(scores, on="id"), ModelRegistry(job.models).list_metadata()[0]


def compute_calibration(rows):
    return rows["probability"].sum() / rows["true_ctr"].sum()


@pytest.mark.parametrize(("keep_negatives", "tolerance"), [(1, 0.02), (0.1, 0.02), (0.02, 0.03)])
def test_scores_are_calibrated_overall_and_for_new_campaigns(run_baseline, keep_negatives, tolerance):
    rows, metadata = run_baseline(keep_negatives)
    overall = compute_calibration(rows)
    new_campaigns = compute_calibration(rows.filter(pl.col("campaign_age") < 900))
    print(f"overall {overall:.4f}, new campaigns {new_campaigns:.4f}, coverage {metadata.coverage:.4f}")
    assert overall == pytest.approx(1, abs=tolerance)
    assert new_campaigns == pytest.approx(1, abs=0.05)
    assert metadata.coverage == pytest.approx(0.95, abs=0.01)


def test_one_hour_outage_does_not_change_calibration(tmp_path, traffic, run_baseline):
    impressions, clicks = traffic
    is_in_outage = pl.col("time").is_between(START_MS + 7 * HOUR_MS, START_MS + 8 * HOUR_MS)
    is_in_next_hour = pl.col("time").is_between(START_MS + 8 * HOUR_MS, START_MS + 9 * HOUR_MS)
    baseline_rows, _ = run_baseline(1)
    rows, metadata = train_and_score(tmp_path, impressions, clicks.filter(~is_in_outage))

    overall = compute_calibration(rows)
    baseline_overall = compute_calibration(baseline_rows)
    next_hour = compute_calibration(rows.filter(is_in_next_hour))
    baseline_next_hour = compute_calibration(baseline_rows.filter(is_in_next_hour))
    print(f"overall: {overall:.4f} with the outage, {baseline_overall:.4f} without")
    print(f"next hour: {next_hour:.4f} with the outage, {baseline_next_hour:.4f} without")
    assert overall == pytest.approx(baseline_overall, abs=0.01)
    assert next_hour == pytest.approx(baseline_next_hour, abs=0.02)
    expected_unlabeled_count = len(impressions.filter(is_in_outage))
    assert metadata.ledger["impressions"]["unlabelled"] == pytest.approx(expected_unlabeled_count, rel=0.03)
