"""Accuracy and reported metrics on the public click logs. docs/benchmarks.md quotes the printed figures."""

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from clicktide.config.loader import load_pipeline
from clicktide.evaluation.delays import measure_delays
from clicktide.monitoring.health import check_health
from support import (
    DATA_DIRECTORY,
    Job,
    compute_normalized_entropy,
    create_example_job,
    get_latest_metadata,
    requires_public_data,
)

pytestmark = requires_public_data

WINDOW_MS = 600_000
DAY_MS = 86_400_000
LOG_NAMES = ("impressions", "clicks")


def score_impressions(job, dataset):
    """Run `job`, and return each impression's served `probability` and its click's `delay_ms`, or null for no click."""
    impressions = pl.read_csv(DATA_DIRECTORY / dataset / "impressions.csv", infer_schema=False)
    clicks = pl.read_csv(DATA_DIRECTORY / dataset / "clicks.csv", infer_schema=False)
    rows = impressions.join(job.run_with_scores(), on="id", maintain_order="left")
    assert len(rows) == len(impressions)
    rows = rows.join(clicks.select("id", click_time="time"), on="id", how="left", maintain_order="left")
    return rows.select("probability", delay_ms=pl.col("click_time").cast(int) - pl.col("time").cast(int))


@pytest.mark.parametrize(("dataset", "max_ne"), [("kuairand", 0.8728), ("avazu", 0.9180)])
def test_second_half_is_accurate_and_calibrated_against_all_clicks(tmp_path, dataset, max_ne):
    rows = score_impressions(create_example_job(dataset, tmp_path), dataset)
    second_half = rows[len(rows) // 2 :]
    probabilities = second_half["probability"].to_numpy()
    labels = second_half["delay_ms"].is_not_null().to_numpy()
    normalized_entropy = compute_normalized_entropy(probabilities, labels)
    calibration = probabilities.sum() / labels.sum()
    print(f"NE {normalized_entropy:.5f}, predicted/actual {calibration:.4f}")
    assert normalized_entropy <= max_ne
    assert calibration == pytest.approx(1, abs=0.02)


def test_reported_metrics_equal_those_of_the_served_scores(tmp_path):
    job = create_example_job("avazu", tmp_path).set(join={"capture": 1})
    rows = score_impressions(job, "avazu").filter(pl.col("probability") != 0.5)  # 0.5 is served before the first model
    probabilities = rows["probability"].to_numpy()
    labels = (rows["delay_ms"] <= WINDOW_MS).fill_null(False).to_numpy()
    metadata = get_latest_metadata(job)
    assert metadata.ledger["impressions"]["unlabelled"] == 0  # the log's many long idle periods are not outages
    assert metadata.metrics["scored"] == len(rows)
    assert metadata.metrics["ne"] == pytest.approx(compute_normalized_entropy(probabilities, labels), abs=1e-4)
    assert metadata.metrics["auc"] == pytest.approx(roc_auc_score(labels, probabilities), abs=1e-4)
    assert metadata.metrics["calibration"] == pytest.approx(probabilities.sum() / labels.sum(), abs=1e-4)


@pytest.mark.parametrize(("example", "dataset"), [("kuairand-objectives", "kuairand"), ("avazu", "avazu")])
def test_daily_runs_raise_no_alarm(tmp_path, example, dataset):
    job = create_example_job(example, tmp_path)
    job.set(features=job.settings["features"] | {"bits": 16})
    logs = {name: pl.read_csv(tmp_path / job.settings[name]["path"], infer_schema=False) for name in LOG_NAMES}
    job.set(**{name: job.settings[name] | {"path": f"{name}.*.csv"} for name in LOG_NAMES})
    day = pl.col("time").cast(int) // DAY_MS
    for number in logs["impressions"].select(day).to_series().unique().sort():
        for name, rows in logs.items():
            rows.filter(day == number).write_csv(tmp_path / f"{name}.{number}.csv")
        metadata = job.run()
        assert check_health(load_pipeline(job.file)).problems == []
    for objective in [metadata, *metadata.objectives.values()]:
        assert objective.ledger["impressions"]["unlabelled"] == 0


def test_real_install_delays_give_the_predictions_of_immediate_labels(tmp_path):
    (path,) = (DATA_DIRECTORY / "talkingdata").glob("*.csv")
    rows = pl.read_csv(path).with_row_index("id").with_columns(pl.col("id").cast(str), time="click_time").sort("time")
    second_half = rows[len(rows) // 2 :]
    predicted_counts = {}
    for time_column in ("click_time", "attributed_time"):
        features = {"categorical": ["app", "device", "os", "channel"]}
        job = Job(tmp_path / time_column, features=features, join={"window": "1h"})
        scores = job.write_logs(rows, rows.filter(is_attributed=1).select("id", time=time_column)).run_with_scores()
        predicted_counts[time_column] = second_half.join(scores, on="id")["probability"].sum()
    metadata = get_latest_metadata(job)
    pipeline = load_pipeline(job.file)
    delays = measure_delays(pipeline, pipeline.get_objective("click"))
    print([(window.coverage, window.seconds) for window in delays.windows], metadata.coverage, delays.current.coverage)
    print(f"predicted installs {predicted_counts}, actual {second_half['is_attributed'].sum()}")
    assert predicted_counts["attributed_time"] == pytest.approx(predicted_counts["click_time"], rel=0.1)
    assert metadata.coverage == pytest.approx(delays.current.coverage, abs=0.03)
    assert metadata.ledger["impressions"]["unlabelled"] == 0
