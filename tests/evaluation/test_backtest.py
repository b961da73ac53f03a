import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from clicktide import Scorer
from clicktide.config.loader import load_pipeline
from clicktide.core.record_batch import RecordBatch
from clicktide.evaluation.backtest import BacktestConfig, run_backtest
from clicktide.evaluation.batch_baselines import BASELINES, TrainingHistory
from clicktide.evaluation.comparison import ModelComparison
from clicktide.simulation.traffic import START_MS, Traffic
from support import Job, compute_normalized_entropy, run_cli, select_minutes

FEATURES = {"categorical": ["campaign", "ad", "site", "position"], "bits": 16}
HOUR_MS = 3_600_000
WINDOW_MS = 600_000


@pytest.fixture(scope="module")
def drifting_logs():
    """Logs whose `position` values change every hour, so that a stale model has no weights for them."""
    impressions, clicks = Traffic(120_000, hours=3, seed=4, ctr=0.25).generate_frames()
    impressions = impressions.with_columns(position=pl.col("position") + (pl.col("time") // HOUR_MS).cast(str))
    return impressions.select("id", "time", *FEATURES["categorical"]), clicks


def test_online_and_stale_scores_equal_those_of_real_jobs(job, drifting_logs):
    impressions, clicks = (select_minutes(log, 0, 110) for log in drifting_logs)
    job.write_logs(impressions, clicks).set(features=FEATURES, join={"capture": 1})
    pipeline = load_pipeline(job.file)
    config = BacktestConfig(pipeline.resolved_objectives[0], batch_every=3600, batch_rows=0)
    backtest, _ = run_backtest(pipeline, config)
    result = backtest.get_result()
    online, stale = result.model_results

    scored = select_minutes(impressions, 60, 110).join(job.run_with_scores(), on="id")
    rows = scored.join(clicks, on="id", how="left", suffix="_click")
    labels = (rows["time_click"] - rows["time"] <= WINDOW_MS).fill_null(False).to_numpy()
    probabilities = rows["probability"].to_numpy()
    assert result.evaluated_count == len(rows)
    assert online.ne.value == pytest.approx(compute_normalized_entropy(probabilities, labels), abs=1e-4)
    assert online.auc.value == pytest.approx(roc_auc_score(labels, probabilities), abs=1e-4)

    # The reference for the stale model is a job that stopped at the publication, with no coverage correction.
    stopped_job = Job(job.directory / "stopped", **job.settings)
    stopped_job.write_logs(select_minutes(impressions, 0, 59), select_minutes(clicks, 0, 60))
    stopped_job.run()
    expected_ne = compute_normalized_entropy(Scorer(stopped_job.models).predict(rows.to_dicts()), labels)
    assert stale.ne.value == pytest.approx(expected_ne, abs=3e-4)
    assert stale.ne.value > online.ne.value + 0.003


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_verdict_is_gain_under_drift_but_not_with_shuffled_features(job, drifting_logs, is_shuffled):
    impressions, clicks = drifting_logs
    if is_shuffled:
        shuffled_features = impressions.drop("id", "time").sample(fraction=1, shuffle=True, seed=0)
        impressions = impressions.select("id", "time").hstack(shuffled_features)
    job.write_logs(impressions, clicks).set(features=FEATURES)
    result = json.loads(run_cli("backtest", job.file, "--race", "optimizer=sgd,rate=0.01", "--json").stdout)
    verdicts = {model_result["model"]: model_result["verdict"] for model_result in result["standings"][1:]}
    assert list(verdicts)[1:] == ["published every 1h", *(f"batch {name}, every 1h" for name in BASELINES)]
    if is_shuffled:
        assert "gain" not in verdicts.values()
    else:
        assert set(verdicts.values()) == {"gain"}
    assert not job.state.exists()
    assert not job.models.exists()


def test_confidence_intervals_cover_the_true_calibration():
    random = np.random.default_rng(0)
    row_count = 20_000
    covered_count = 0
    for _ in range(100):
        logits = random.normal(-2, 1, (row_count, 1)).astype(np.float32)
        probabilities = 1 / (1 + np.exp(-logits[:, 0]))
        clicked = (random.random(row_count) < probabilities).view(np.uint8)
        comparison = ModelComparison({"true": "online"}, 0, row_count)
        comparison.add(np.arange(row_count), logits, clicked)
        calibration = comparison.compute_results()[0].calibration
        covered_count += calibration.low < 1 < calibration.high
    assert 90 <= covered_count < 100


@pytest.mark.parametrize("baseline_name", BASELINES)
def test_batch_models_stay_calibrated_when_negatives_are_sampled(baseline_name):
    random = np.random.default_rng(0)
    row_count = 200_000
    fields = (random.integers(0, 10, (row_count, 2)) + np.array([0, 10])).astype(np.uint32)
    true_weights = random.normal(0, 0.5, 20)
    true_probabilities = 1 / (1 + np.exp(4 - true_weights[fields].sum(axis=1)))
    rows = RecordBatch(
        second=np.arange(row_count, dtype=np.uint32),
        key=random.integers(0, 2**64, row_count, np.uint64),
        fields=fields,
        clicked=(random.random(row_count) < true_probabilities).view(np.uint8),
    )
    history = TrainingHistory(bits=8, max_rows=30_000)
    history.add(rows)
    probabilities = history.fit_model(baseline_name, current_second=row_count).predict(rows)
    assert probabilities.sum() / true_probabilities.sum() == pytest.approx(1, abs=0.04)
    assert np.corrcoef(probabilities, true_probabilities)[0, 1] > 0.97


def test_short_logs_and_unknown_race_keys_are_rejected(job, logs):
    job.write_logs(*(log.filter(pl.col("time") < START_MS + 120_000) for log in logs))
    assert "too few clicks" in run_cli("backtest", job.file).stderr
    assert "--race: unknown key 'rat'" in run_cli("backtest", job.file, "--race", "rat=1").stderr
