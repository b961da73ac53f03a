"""The recent fractions of rows that are not learned, in the status, the job's log and Prometheus."""

import polars as pl
import pytest

from clicktide import InputError
from clicktide.config.loader import load_pipeline
from clicktide.monitoring.prometheus import StatusCollector
from clicktide.simulation.feedback import FeedbackTraffic
from clicktide.simulation.log_failures import corrupt_ids, drop_clicks, is_in_hours
from clicktide.training.recent_rows import RECENT_SECONDS, RecentRowTracker
from feedback_jobs import FeedbackJob


@pytest.fixture(scope="module")
def logs():
    return FeedbackTraffic(90_000, days=3 / 24).generate_frames()


def collect_metrics(job):
    families = StatusCollector(load_pipeline(job.file), max_age_seconds=None).collect()
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def blank_ids(rows, fraction):
    is_blank = is_in_hours(1, 2) & (pl.int_range(pl.len()) % 100 < 100 * fraction)
    return rows.with_columns(id=pl.when(~is_blank).then("id"))


def test_rejected_rows_are_a_problem_until_a_later_run_has_valid_ones(tmp_path, logs, caplog):
    impressions, clicks = logs
    impressions = blank_ids(impressions, 0.2)
    job = FeedbackJob(tmp_path)
    job.deliver_hours(0, 1, impressions, clicks).run()
    job.deliver_hours(1, 2, impressions, clicks).run()
    job.run()  # a run without new rows does not clear the problem
    (problem,) = job.list_problems()
    assert problem.startswith("20% of the recent rows of `impressions` are rejected.")
    assert "rejected.jsonl" in problem
    assert problem in caplog.text
    metrics = collect_metrics(job)
    assert metrics["clicktide_healthy",] == 0
    assert metrics["clicktide_recent_row_fraction", "click", "impressions", "rejected"] == pytest.approx(0.2, abs=0.01)
    assert metrics["clicktide_recent_click_rate", "click"] == pytest.approx(0.05, abs=0.005)

    job.deliver_hours(2, 3, impressions, clicks).run()
    assert not job.list_problems()


def test_run_that_rejects_all_new_rows_fails(tmp_path, logs):
    impressions, clicks = logs
    job = FeedbackJob(tmp_path)
    job.deliver_hours(0, 1, impressions, clicks).run()
    with pytest.raises(InputError, match="new rows of `impressions` were rejected"):
        job.deliver_hours(1, 2, blank_ids(impressions, 1), clicks).run()
    assert "100% of the recent rows of `impressions` are rejected" in job.list_problems()[0]


def test_clicks_that_mostly_never_matched_are_a_problem(tmp_path, logs):
    impressions, clicks = logs
    job = FeedbackJob(tmp_path).deliver_hours(0, 3, impressions, corrupt_ids(clicks, 0, 3, fraction=0.7))
    job.run()
    assert "of the recent rows of `clicks` are orphans" in job.list_problems()[0]


def test_collapse_of_the_joined_click_rate_is_a_problem(tmp_path, logs):
    impressions, clicks = logs
    clicks = drop_clicks(clicks, 1, 3, fraction=0.85)
    job = FeedbackJob(tmp_path, publish={"gate": False})
    job.deliver_hours(0, 1, impressions, clicks).run()
    job.deliver_hours(1, 3, impressions, clicks).run()
    assert "The joined rate of `clicks` has fallen" in job.list_problems()[0]


def test_live_baseline_trails_by_the_recent_period_unless_the_log_is_quiet():
    def select_baseline_count(read_count, now):
        baselines = tracker.select_baselines({"click": {"impressions": {"read": read_count}}}, now, is_finished=False)
        return baselines["click"]["impressions"]["read"] if baselines else 0

    tracker = RecentRowTracker(None, is_following=True)
    baseline_counts = [select_baseline_count(10 * now, now) for now in range(0, 3601, 60)]
    assert baseline_counts[-1] == 10 * (3600 - RECENT_SECONDS)
    assert select_baseline_count(36_000, now=20_000) == 34_800
