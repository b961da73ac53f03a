"""The gate, when it sees only the final model of each cron run."""

import shutil

import pytest

from clicktide.core.time_format import HOUR
from clicktide.registry.model_registry import ModelRegistry
from clicktide.simulation.feedback import Campaign, Delay, FeedbackTraffic
from clicktide.simulation.log_failures import add_click_flood, drop_clicks
from feedback_jobs import FeedbackJob


@pytest.fixture(scope="module")
def logs():
    return FeedbackTraffic(500_000, days=10 / 24, campaigns=[Campaign(0.04)] * 10).generate_frames()


@pytest.mark.parametrize(("flood_start_hour", "end_hour"), [(3, 6), (7, 10), (3, 10)])
def test_long_flood_inside_a_catch_up_run_is_held_until_it_is_pinned(tmp_path, logs, flood_start_hour, end_hour):
    impressions, clicks = logs
    clicks = add_click_flood(clicks, impressions, flood_start_hour, end_hour, fraction=0.2)
    job = FeedbackJob(tmp_path)
    job.deliver_hours(0, 3, impressions, clicks).run()
    metadata = job.deliver_hours(3, end_hour - 0.2, impressions, clicks).run()
    assert "suggests a click flood" in metadata.rejection_reason
    assert job.measure_served_ratio(impressions) == pytest.approx(1, abs=0.1)
    assert "clicktide pin" in job.list_problems()[0]

    registry = ModelRegistry(job.models)
    registry.pin_version(metadata.version)
    registry.pin_version(None)
    assert not job.deliver_hours(end_hour - 0.2, end_hour, impressions, clicks).run().rejection_reason


def test_collapse_is_held_and_passes_once_it_has_lasted(tmp_path, logs):
    impressions, clicks = logs
    clicks = drop_clicks(clicks, 3, 10, fraction=0.5)
    job = FeedbackJob(tmp_path)
    job.deliver_hours(0, 3, impressions, clicks).run()
    assert "suggests lost clicks" in job.deliver_hours(3, 4, impressions, clicks).run().rejection_reason
    assert not job.deliver_hours(4, 6, impressions, clicks).run().rejection_reason
    assert job.measure_served_ratio(impressions) == pytest.approx(0.5, abs=0.07)


def test_job_that_lost_its_state_is_held_until_it_has_learned_enough(tmp_path, logs):
    job = FeedbackJob(tmp_path)
    job.deliver_hours(0, 3, *logs).run()
    shutil.rmtree(job.state)
    for path in tmp_path.glob("*.parquet"):
        path.unlink()
    assert "it has learned only" in job.deliver_hours(3, 3.1, *logs).run().rejection_reason
    assert not job.deliver_hours(3.1, 4, *logs).run().rejection_reason


def test_job_that_lost_its_state_is_held_until_it_has_seen_the_slow_conversions(tmp_path):
    logs = FeedbackTraffic(600_000, days=6, campaigns=[Campaign(0.2)], delay=Delay(6 * HOUR, True)).generate_frames()
    job = FeedbackJob(tmp_path, join={"window": "6h"})
    job.deliver_hours(0, 72, *logs).run()
    shutil.rmtree(job.state)
    for path in tmp_path.glob("*.parquet"):
        path.unlink()
    for start_hour, end_hour in [(72, 78), (78, 84)]:
        assert "too young" in job.deliver_hours(start_hour, end_hour, *logs).run().rejection_reason
    assert not job.deliver_hours(84, 110, *logs).run().rejection_reason
    assert job.measure_served_ratio(logs[0]) == pytest.approx(1, abs=0.05)
