"""The gate and rewinds, with a version published for every few minutes of simulated traffic."""

from statistics import median

import polars as pl
import pytest

from clicktide import Scorer
from clicktide.core.time_format import format_time
from clicktide.ingest import reader
from clicktide.labeling import coverage_sample
from clicktide.registry.model_registry import ModelRegistry
from clicktide.simulation.traffic import DEMO_TRAFFIC, FEATURES, START_MS, Traffic
from clicktide.training.publisher import Publisher
from support import START_SECOND, Job, run_cli, select_minutes, wait_until

FLOOD_START_MINUTE = 150
FLOOD_END_MINUTE = 165
FLOOD_START_SECOND = START_SECOND + FLOOD_START_MINUTE * 60
FLOOD_RANGE = f"{format_time(FLOOD_START_SECOND)}..{format_time(START_SECOND + FLOOD_END_MINUTE * 60)}"


@pytest.fixture(autouse=True)
def publish_after_every_batch(monkeypatch):
    def has_new_examples(publisher, is_live):
        return publisher._learner.example_count > publisher._published_example_count

    monkeypatch.setattr(reader, "BATCH_ROWS", 1400)
    monkeypatch.setattr(coverage_sample, "SAMPLE_SIZE", 20_000)  # it would be most of each checkpoint
    monkeypatch.setattr(Publisher, "is_due", has_new_examples)


@pytest.fixture(scope="module")
def flood_logs():
    """Logs of 180 minutes, in which a bot clicks a tenth of all impressions during `FLOOD_RANGE`."""
    impressions, clicks = Traffic(300_000, hours=3, seed=4, ctr=0.02).generate_frames()
    flood_impressions = select_minutes(impressions, FLOOD_START_MINUTE, FLOOD_END_MINUTE)
    bot_clicks = flood_impressions.sample(fraction=0.1, seed=0).select("id", "time")
    return impressions, select_minutes(pl.concat([clicks, bot_clicks]).sort("time"), 0, 180)


def create_job(directory, impressions, clicks, bits=18, **publish_settings):
    features = {"categorical": FEATURES, "bits": bits}
    job = Job(directory, features=features, publish={"keep": 2000, "checkpoint_every": 0} | publish_settings)
    return job.write_logs(impressions.select("id", "time", *FEATURES), clicks, "parquet")


def measure_calibration(job, impressions):
    latest_impressions = impressions.tail(5000)
    return Scorer(job.models).predict(latest_impressions.to_dicts()).sum() / latest_impressions["true_ctr"].sum()


def test_click_flood_is_rejected_until_a_rewind_excludes_it(tmp_path, flood_logs, caplog):
    impressions, clicks = flood_logs
    job = create_job(tmp_path, impressions, clicks)
    assert job.run().rejection_reason
    assert "is held back" in caplog.text
    for metadata in ModelRegistry(job.models).list_metadata():
        minute = (metadata.learned_until_timestamp - START_SECOND) / 60
        if minute <= FLOOD_START_MINUTE:
            assert not metadata.rejection_reason
        elif minute >= FLOOD_START_MINUTE + 6:  # detection may take a few minutes
            assert metadata.rejection_reason
    assert measure_calibration(job, impressions) < 1.3
    assert "held back" in Scorer(job.models).problem

    result = run_cli("rewind", job.file, "--exclude", FLOOD_RANGE, check=True)
    assert "checkpoint of 2026-01-01T01:5" in result.stderr
    assert Scorer(job.models).summary.learned_until_timestamp <= FLOOD_START_SECOND
    metadata = job.run()
    assert not metadata.rejection_reason
    assert Scorer(job.models).version == metadata.version
    assert measure_calibration(job, impressions) == pytest.approx(1, abs=0.1)
    flood_impression_count = len(select_minutes(impressions, FLOOD_START_MINUTE, FLOOD_END_MINUTE))
    assert metadata.ledger["impressions"]["unlabelled"] > 0.8 * flood_impression_count

    # The exclusion persists, and the model does not depend on the checkpoint from which it was retrained.
    run_cli("rewind", job.file, "--to", START_MS + 60_000, check=True)
    assert job.run().digest == metadata.digest


def test_running_job_applies_a_rewind(tmp_path, flood_logs):
    job = create_job(tmp_path, *flood_logs)
    flood_end_second = START_SECOND + FLOOD_END_MINUTE * 60
    with job.run_in_background() as progress:
        wait_until(lambda: progress.watermark >= flood_end_second)
        assert "running job" in run_cli("rewind", job.file, "--exclude", FLOOD_RANGE, check=True).stdout
        wait_until(lambda: progress.ledger["impressions"]["unlabelled"] and progress.watermark >= flood_end_second)
    assert not progress.metadata.rejection_reason


def test_worse_model_does_not_replace_the_served_one(tmp_path, flood_logs):
    first_hour = [select_minutes(log, 0, 60) for log in flood_logs]
    second_hour = [select_minutes(log, 60, 120) for log in flood_logs]
    create_job(tmp_path, *first_hour, every=3600).run()
    job = create_job(tmp_path, *second_hour)
    served_version = Scorer(job.models).version
    metadata = job.set(state="other", learner={"optimizer": "adagrad", "rate": 30}).run()
    assert "on recent traffic" in metadata.rejection_reason
    assert Scorer(job.models).version == served_version


@pytest.mark.parametrize(("ctr", "keep_negatives"), [(0.015, 1), (0.003, 0.1)])
def test_no_version_is_rejected_in_a_day_of_normal_drift(tmp_path, ctr, keep_negatives):
    impressions, clicks = Traffic(1_000_000, hours=24, seed=9, ctr=ctr).generate_frames()
    job = create_job(tmp_path, impressions, clicks, bits=16, checkpoint_every=1)
    job.set(join={"keep_negatives": keep_negatives}).run()
    versions = ModelRegistry(job.models).list_metadata()
    assert len(versions) > 500
    assert not [metadata.rejection_reason for metadata in versions if metadata.rejection_reason]


def test_one_minute_delta_of_the_demo_is_under_a_tenth_of_a_snapshot(tmp_path, monkeypatch):
    # A batch then covers one minute, or occasionally two.
    monkeypatch.setattr(reader, "BATCH_ROWS", DEMO_TRAFFIC.impression_count // 180)
    job = create_job(tmp_path, *DEMO_TRAFFIC.generate_frames(), bits=22, keep=30, checkpoint_every=60)
    job.run()
    snapshot_size = min(path.stat().st_size for path in job.models.glob("*.model"))
    delta_size = median(path.stat().st_size for path in job.models.glob("*.delta"))
    print(f"delta {delta_size:,} bytes, snapshot {snapshot_size:,}")
    assert delta_size < snapshot_size / 10
