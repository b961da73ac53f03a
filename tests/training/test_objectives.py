"""Several objectives in one job. The reference for each is a job that learns only that objective, as its click."""

import numpy as np
import polars as pl
import pytest

from clicktide import ClicktideError, Scorer
from clicktide.ingest import reader
from clicktide.simulation.traffic import Traffic
from clicktide.training.publisher import Publisher
from support import (
    DATA_DIRECTORY,
    START_SECOND,
    Job,
    add_objectives,
    create_example_job,
    get_outcome,
    requires_public_data,
    run_cli,
    select_minutes,
    wait_until,
)

SINGLE_OBJECTIVE_SETTINGS = {
    "click": {"clicks": {"path": "clk*", "where": {"event": "click"}}},
    "like": {
        "clicks": {"path": "clk*", "where": {"event": "like"}},
        "join": {"window": 120, "wait": 5, "keep_negatives": 0.5},
    },
    "share": {"clicks": {"path": "clk*", "where": {"event": "share"}}},
    "buy": {"clicks": {"path": "orders.csv", "id": "impression"}, "join": {"window": "30m", "wait": "3m"}},
}


@pytest.fixture(scope="module")
def combined_job(logs, tmp_path_factory):
    """A job that learns all objectives."""
    return add_objectives(Job(tmp_path_factory.mktemp("combined")), *logs)


@pytest.fixture(scope="module")
def combined_metadata(combined_job):
    """The result of one uninterrupted run of `combined_job`."""
    return combined_job.run()


@pytest.mark.parametrize("name", SINGLE_OBJECTIVE_SETTINGS)
def test_objective_matches_a_single_objective_job(job, logs, combined_job, combined_metadata, name):
    impressions, clicks = logs
    expected = add_objectives(job, impressions, clicks).set(objectives=None, **SINGLE_OBJECTIVE_SETTINGS[name]).run()
    actual = combined_metadata.objectives.get(name, combined_metadata)
    assert actual.ledger == expected.ledger
    assert actual.example_count == expected.example_count
    assert actual.coverage == expected.coverage
    assert actual.metrics.items() >= expected.metrics.items()
    if name != "buy":  # its prediction is an amount
        rows = impressions.head(50).to_dicts()
        predictions = Scorer(combined_job.models).predict(rows, objective=name)
        assert predictions.tolist() == Scorer(job.models).predict(rows).tolist()


def test_shards_restarts_and_deltas_do_not_change_the_models(job, logs, combined_job, combined_metadata, monkeypatch):
    impressions, clicks = logs
    monkeypatch.setattr(reader, "BATCH_ROWS", 700)
    monkeypatch.setattr(Publisher, "is_due", lambda *_: True)
    add_objectives(job, impressions, clicks).set(publish={"snapshot_every": 1000})
    job.run_until_example_count(6000, shard_count=5)
    job.run_until_example_count(15_000, shard_count=2)
    assert get_outcome(job.run(shard_count=3)) == get_outcome(combined_metadata)

    delta_predictions = Scorer(job.models).predict(impressions.head(20).to_dicts(), objective="watch")
    result = run_cli("predict", combined_job.models, job.directory / "imp.tsv", "--objective", "watch")
    expected_predictions = np.array(result.stdout.split()[:20], float)
    assert delta_predictions == pytest.approx(expected_predictions, rel=1e-6)


def test_rare_objective_does_not_delay_the_click_model(job, logs):
    impressions, clicks = logs
    events = [clicks.with_columns(event=pl.lit("click")), clicks[:1].with_columns(event=pl.lit("share"))]
    feedback = pl.concat(events).sort("time")
    job.write_logs(select_minutes(impressions, 0, 30), select_minutes(feedback, 0, 30)).set(objectives=["share"])
    with job.run_in_background() as progress:
        wait_until(lambda: progress.watermark > START_SECOND + 29 * 60)
    assert progress.metadata.example_count > 9000
    assert progress.metadata.objectives["share"].example_count < 100

    resumed = job.write_logs(impressions, feedback).run()
    uninterrupted = Job(job.directory / "uninterrupted", objectives=["share"]).write_logs(impressions, feedback).run()
    assert get_outcome(resumed) == get_outcome(uninterrupted)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
def test_heavy_tailed_amounts_are_calibrated_in_any_unit(job, unit):
    impressions, clicks = Traffic(300_000, hours=2, seed=2, ctr=0.2, late_fraction=0.001).generate_frames()
    has_high_mean = impressions["gender"] == impressions["gender"][0]
    impressions = impressions.with_columns(mean=unit * (10 + 30 * has_high_mean.cast(int)))
    clicks = clicks.join(impressions.select("id", "mean"), on="id", maintain_order="left")
    unit_mean_noise = np.random.default_rng(0).lognormal(-0.72, 1.2, len(clicks))
    clicks = clicks.select("id", "time", seconds=clicks["mean"] * unit_mean_noise)
    job.write_logs(impressions, clicks, "parquet")
    job.set(features={"categorical": ["gender", "campaign", "site"], "bits": 16})
    metadata = job.set(objectives={"watch": {"path": "clk*", "amount": "seconds"}}).run()
    assert metadata.objectives["watch"].metrics["amount_calibration"] == pytest.approx(1, abs=0.02)

    scorer = Scorer(job.models)
    for _, segment in impressions.tail(5000).group_by("mean"):
        rows = segment.to_dicts()
        predicted_means = scorer.predict(rows, objective="watch") / scorer.predict(rows)
        assert predicted_means.mean() == pytest.approx(segment["mean"][0], rel=0.07)


def test_amount_is_learned_at_any_delay_and_invalid_amounts_are_rejected(job, logs):
    impressions = logs[0].head(3000)
    delays_ms = np.resize([-2000, 0, 30_000, 200_000], len(impressions))
    feedback = impressions.select(
        "id", time=impressions["time"] + delays_ms, event=pl.lit("watch"), seconds=pl.lit("7")
    )
    feedback[10, "seconds"] = "-1"
    feedback[11, "seconds"] = "long"
    feedback[12, "seconds"] = ""
    job.write_logs(impressions, feedback.sort("time")).set(objectives={"watch": {"amount": "seconds"}})
    watch_metadata = job.run().objectives["watch"]
    assert watch_metadata.metrics["amount_calibration"] == pytest.approx(1, abs=1e-6)
    event_counts = watch_metadata.ledger["clicks"]
    assert event_counts["joined"] == 2997
    assert event_counts["rejected"] == 2
    assert event_counts["filtered"] == 1
    assert event_counts["open"] == 0
    reason_prefixes = sorted(row["reason"][:17] for row in job.read_rejected_rows())
    assert reason_prefixes == ["seconds is 'long'", "seconds is below "]


@pytest.mark.parametrize(
    ("objectives", "expected_message"),
    [
        (["click"], "cannot contain 'click'"),
        ({"like": {"id": "other"}}, "read from the click log, so set `id` there"),
        ({"like": {"wait": "1h"}}, "objectives.like: `wait`"),
        ({"like": {"amuont": "x"}}, "Did you mean 'amount'"),
        (["like"], "no column 'event'"),
    ],
)
def test_invalid_objective_config_is_rejected(job, logs, objectives, expected_message):
    with pytest.raises(ClicktideError, match=expected_message):
        job.write_logs(*logs).set(objectives=objectives).run()


def test_objective_cannot_be_added_to_a_trained_job(job, logs):
    add_objectives(job, *logs).set(objectives=["like"]).run()
    with pytest.raises(ClicktideError, match=r"Cannot resume.*objectives"):
        job.set(objectives=["like", "share"]).run()


def test_gate_rejects_an_event_flood_of_another_objective(job):
    impressions, clicks = Traffic(60_000, hours=27, seed=1, ctr=0.1).generate_frames()
    bot_events = select_minutes(impressions, 26.5 * 60, 27 * 60).select("id", "time")
    events = [(clicks, "click"), (clicks, "like"), (bot_events, "like")]
    feedback = pl.concat(rows.with_columns(event=pl.lit(event_name)) for rows, event_name in events).sort("time")
    job.set(features={"categorical": ["device", "os"], "bits": 12}, objectives=["like"])
    logs_before_flood = [select_minutes(log, 0, 26 * 60) for log in (impressions, feedback)]
    assert not job.write_logs(*logs_before_flood).run().rejection_reason
    assert job.write_logs(impressions, feedback).run().rejection_reason.startswith("for like, ")


@requires_public_data
def test_six_kuairand_objectives_are_calibrated(tmp_path):
    metadata = create_example_job("kuairand-objectives", tmp_path).run()
    events = pl.read_csv(DATA_DIRECTORY / "kuairand" / "feedback.csv")["event"]
    for name, objective_metadata in {"click": metadata, **metadata.objectives}.items():
        event_counts = objective_metadata.ledger["clicks"]
        joined_count = event_counts["joined"]
        metrics = objective_metadata.metrics
        calibration = metrics["calibration"]
        standard_error = joined_count**-0.5
        print(f"{name}: {joined_count} events, predicted/actual {calibration:.3f} ± {standard_error:.3f}, {metrics}")
        assert joined_count + event_counts["orphan"] == (events == name).sum()
        assert calibration == pytest.approx(1, abs=max(0.05, 1.96 * standard_error))
