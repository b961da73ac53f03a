"""Failures of the click log, on simulated traffic with a known click rate. Each starts at `FAILURE_HOUR`."""

import polars as pl
import pytest

from clicktide.config.loader import load_pipeline
from clicktide.core.time_format import HOUR, format_time
from clicktide.evaluation.delays import measure_delays
from clicktide.ingest import reader
from clicktide.simulation.feedback import Delay, FeedbackTraffic, create_churning_campaigns
from clicktide.simulation.log_failures import add_probes, corrupt_ids, drop_clicks, is_in_hours, split_among_servers
from clicktide.training.skips import record_skip
from clicktide.training.state_directory import StateDirectory
from feedback_jobs import FeedbackJob
from support import START_SECOND, get_outcome

FAILURE_HOUR = 2
END_HOUR = 6


@pytest.fixture(scope="module")
def logs():
    return FeedbackTraffic(480_000, days=END_HOUR / 24).generate_frames()


def stop_servers(clicks, server_count, stopped_count):
    servers = split_among_servers(clicks, server_count)
    return [drop_clicks(rows, FAILURE_HOUR, END_HOUR) for rows in servers[:stopped_count]] + servers[stopped_count:]


FAILURES = {
    "no clicks": (lambda clicks: [drop_clicks(clicks, FAILURE_HOUR, END_HOUR)], "no click has joined"),
    "only probes": (lambda clicks: [add_probes(drop_clicks(clicks, FAILURE_HOUR, END_HOUR), END_HOUR)], "orphans"),
    "1 click in 20": (lambda clicks: [drop_clicks(clicks, FAILURE_HOUR, END_HOUR, 0.95)], "under a tenth"),
    "1 click in 100": (lambda clicks: [drop_clicks(clicks, FAILURE_HOUR, END_HOUR, 0.99)], "under a tenth"),
    "1 of 8 servers": (lambda clicks: stop_servers(clicks, 8, 1), "partitions that stopped"),
    "no ID matches": (lambda clicks: [corrupt_ids(clicks, FAILURE_HOUR, END_HOUR)], "orphans"),
    "a third of the IDs": (lambda clicks: [corrupt_ids(clicks, FAILURE_HOUR, END_HOUR, 1 / 3)], "orphans"),
    "nearly all IDs": (lambda clicks: [corrupt_ids(clicks, FAILURE_HOUR, END_HOUR, 0.9)], "orphans"),
    "1 of 2 servers": (lambda clicks: stop_servers(clicks, 2, 1), "partitions that stopped"),
    "7 of 8 servers": (lambda clicks: stop_servers(clicks, 8, 7), "partitions that stopped"),
    "1 of 4 servers": (lambda clicks: stop_servers(clicks, 4, 1), "partitions that stopped"),
    "5 of 16 servers": (lambda clicks: stop_servers(clicks, 16, 5), "partitions that stopped"),
}


@pytest.mark.parametrize(("apply_failure", "expected_cause"), FAILURES.values(), ids=FAILURES)
def test_missing_clicks_are_not_learned_but_reported(tmp_path, logs, caplog, apply_failure, expected_cause):
    impressions, clicks = logs
    job = FeedbackJob(tmp_path, publish={"gate": False}).deliver_hours(0, END_HOUR, impressions, *apply_failure(clicks))
    job.run()
    assert job.measure_served_ratio(impressions) == pytest.approx(1, abs=0.1)
    (problem,) = job.list_problems()
    assert expected_cause in problem
    assert "clicktide skip" in problem
    assert problem in caplog.text


def test_partial_outage_does_not_depend_on_batches_shards_or_restarts(tmp_path, logs, monkeypatch):
    impressions, clicks = logs
    servers = split_among_servers(clicks, 4)
    servers[0] = drop_clicks(servers[0], 1.95, 4)
    expected = FeedbackJob(tmp_path / "once")
    job = FeedbackJob(tmp_path / "resumed")
    for hour in range(END_HOUR):
        expected.deliver_hours(hour, hour + 1, impressions, *servers)
    expected_metadata = expected.run()
    monkeypatch.setattr(reader, "BATCH_ROWS", 3000)
    for hour in range(END_HOUR):
        metadata = job.deliver_hours(hour, hour + 1, impressions, *servers).run(shard_count=2)
    assert get_outcome(metadata) == get_outcome(expected_metadata)
    unlabeled_hours = metadata.ledger["impressions"]["unlabelled"] / len(impressions) * END_HOUR
    assert unlabeled_hours == pytest.approx(2, abs=0.2)
    assert not job.list_problems()


@pytest.mark.parametrize("skip_hour", [2.5, 3.001])
def test_skip_accepts_a_partial_outage_and_learning_continues(tmp_path, logs, skip_hour):
    impressions, clicks = logs
    servers = stop_servers(clicks, 2, 1)
    job = FeedbackJob(tmp_path).deliver_hours(0, 3, impressions, *servers)
    job.run()
    assert f"--until {format_time(START_SECOND + 3 * HOUR)}" in job.list_problems()[0]
    record_skip(StateDirectory(job.state), "clicks", START_SECOND + int(skip_hour * HOUR))
    job.deliver_hours(3, END_HOUR, impressions, *servers).run()
    assert not job.list_problems()
    assert job.measure_served_ratio(impressions) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("ratio", [0.7, 0.3])
def test_real_fall_with_every_server_present_is_learned(tmp_path, logs, ratio):
    impressions, clicks = logs
    servers = split_among_servers(add_probes(drop_clicks(clicks, FAILURE_HOUR, END_HOUR, 1 - ratio), END_HOUR), 4)
    job = FeedbackJob(tmp_path)
    for start_hour in range(0, END_HOUR, 2):
        metadata = job.deliver_hours(start_hour, start_hour + 2, impressions, *servers).run()
    assert metadata.ledger["impressions"]["unlabelled"] == 0
    assert job.measure_served_ratio(impressions) == pytest.approx(ratio, rel=0.12)
    assert not job.list_problems()


def test_fewer_servers_with_the_same_clicks_give_the_same_model(tmp_path, logs):
    impressions, clicks = logs
    expected = FeedbackJob(tmp_path / "one").deliver_hours(0, END_HOUR, impressions, clicks).run()
    job = FeedbackJob(tmp_path / "many")
    for start_hour, end_hour, server_count in [(0, 2, 8), (2, 4, 3), (4, 5.95, 2), (5.95, END_HOUR, 1)]:
        job.deliver_hours(start_hour, end_hour, impressions, *split_among_servers(clicks, server_count))
    assert get_outcome(job.run()) == get_outcome(expected)


@pytest.mark.parametrize("resolution_seconds", [1, 60, 600, HOUR])
def test_truncated_click_times_join_and_are_no_outage(tmp_path, logs, resolution_seconds):
    impressions, clicks = logs
    resolution_ms = 1000 * resolution_seconds
    clicks = clicks.with_columns(pl.col("time") // resolution_ms * resolution_ms)
    expected = FeedbackJob(tmp_path / "once").deliver_hours(0, END_HOUR, impressions, clicks).run()
    assert expected.ledger["clicks"]["joined"] > 0.999 * len(clicks)
    assert expected.ledger["impressions"]["unlabelled"] == 0

    job = FeedbackJob(tmp_path / "resumed")
    for start_hour in range(0, END_HOUR, 2):
        metadata = job.deliver_hours(start_hour, start_hour + 2, impressions, clicks).run(shard_count=2)
    assert get_outcome(metadata) == get_outcome(expected)
    assert job.measure_served_ratio(impressions) == pytest.approx(1, abs=0.08)
    pipeline = load_pipeline(job.file)
    assert measure_delays(pipeline, pipeline.get_objective("click")).matched_count == len(clicks)


@pytest.mark.parametrize(("delay", "window"), [(Delay(15), "10m"), (Delay(6 * HOUR, is_exponential=True), "1d")])
def test_lulls_bursts_churn_and_scaling_raise_no_alarm(tmp_path, delay, window):
    campaigns = create_churning_campaigns(days=4, seed=0)
    traffic = FeedbackTraffic(500_000, days=4, campaigns=campaigns, delay=delay, night_fraction=0.03, bursts_per_day=3)
    impressions, clicks = traffic.generate_frames()
    job = FeedbackJob(tmp_path, join={"window": window})
    for start_hour in range(0, 96, 24):
        for first_hour, end_hour, server_count in [(0, 3, 4), (3, 6, 2), (6, 24, 4)]:
            servers = split_among_servers(clicks, server_count)
            job.deliver_hours(start_hour + first_hour, start_hour + end_hour, impressions, *servers)
        metadata = job.run()
        assert not job.list_problems()
    assert metadata.ledger["impressions"]["unlabelled"] == 0
    assert job.measure_served_ratio(impressions.filter(is_in_hours(90, 96))) == pytest.approx(1, abs=0.08)


def test_lost_server_of_slow_conversions_is_an_outage(tmp_path):
    impressions, clicks = FeedbackTraffic(400_000, days=4, delay=Delay(6 * HOUR, is_exponential=True)).generate_frames()
    servers = split_among_servers(clicks, 3)
    servers[0] = drop_clicks(servers[0], 60, 96)
    job = FeedbackJob(tmp_path, join={"window": "1d"}).deliver_hours(0, 96, impressions, *servers)
    job.run()
    assert job.measure_served_ratio(impressions) == pytest.approx(1, abs=0.07)
    assert "partitions that stopped" in job.list_problems()[0]
