"""Exposure that accrues along the delay curve, on simulated conversions with a known rate."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from clicktide.config.loader import load_pipeline
from clicktide.config.optimizer import OPTIMIZERS
from clicktide.core.time_format import HOUR
from clicktide.evaluation.replay import replay_logs
from clicktide.ingest import reader
from clicktide.labeling import charge_queue, exposure
from clicktide.labeling.examples import ExampleBuilder, ExampleBuilderState
from clicktide.simulation.feedback import Campaign, Delay, FeedbackTraffic
from clicktide.simulation.log_failures import is_in_hours
from clicktide.training.checkpoint import CHECKPOINT_FORMAT, load_checkpoint
from feedback_jobs import FeedbackJob
from support import START_SECOND, get_outcome

PAUSED_CAMPAIGN = 2
NEW_CAMPAIGN = 3
TRAFFIC = FeedbackTraffic(
    400_000,
    days=2,
    campaigns=[Campaign(0.1), Campaign(0.1), Campaign(0.1, end_day=1.5), Campaign(0.1, start_day=1.5)],
    delay=Delay(4 * HOUR, is_exponential=True),
)
JOIN = {"window": "16h"}


@pytest.fixture(scope="module")
def slow_logs():
    return TRAFFIC.generate_frames()


@pytest.mark.parametrize("join", [{}, {"keep_negatives": 0.3}, {"wait": "4h"}, {"wait": "16h"}], ids=str)
def test_steady_paused_and_new_campaigns_are_calibrated(tmp_path, slow_logs, join):
    impressions, clicks = slow_logs
    job = FeedbackJob(tmp_path, join=JOIN | join).write_logs(impressions, clicks, "parquet")
    metadata = job.run()
    assert metadata.ledger["impressions"]["unlabelled"] == 0
    for campaign in (0, PAUSED_CAMPAIGN, NEW_CAMPAIGN):
        assert job.measure_served_ratio(impressions.filter(campaign=campaign)) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("optimizer", sorted(OPTIMIZERS.keys() - {"bayes"}))
def test_every_optimizer_is_calibrated_for_a_paused_campaign(tmp_path, slow_logs, optimizer):
    impressions, clicks = slow_logs
    job = FeedbackJob(tmp_path, join=JOIN, learner={"optimizer": optimizer}).write_logs(impressions, clicks, "parquet")
    job.run()
    # The last iterate of `sgd` and `adadelta` alone varies by a tenth.
    assert job.measure_served_ratio(impressions.filter(campaign=PAUSED_CAMPAIGN)) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("click_end_hour", [40, 48, 72])
def test_final_model_is_calibrated_wherever_the_click_log_ends(tmp_path, click_end_hour):
    impressions, clicks = replace(TRAFFIC, extra_click_days=1).generate_frames()
    job = FeedbackJob(tmp_path, join=JOIN)
    job.write_logs(impressions, clicks.filter(is_in_hours(0, click_end_hour)), "parquet").run()
    assert job.measure_served_ratio(impressions.filter(campaign=0)) == pytest.approx(1, abs=0.05)


def test_hours_that_both_logs_lack_are_not_learned_as_negatives(tmp_path, slow_logs):
    impressions, clicks = (log.filter(~is_in_hours(38, 47.5)) for log in slow_logs)
    job = FeedbackJob(tmp_path, join=JOIN).write_logs(impressions, clicks, "parquet")
    job.run()
    assert job.measure_served_ratio(impressions.filter(campaign=NEW_CAMPAIGN)) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("max_queued_charges", [charge_queue.MAX_QUEUED_CHARGES, 8000])
def test_exposure_by_each_age_equals_the_fraction_of_clicks_by_then(tmp_path, monkeypatch, max_queued_charges):
    monkeypatch.setattr(charge_queue, "MAX_QUEUED_CHARGES", max_queued_charges)
    impressions, clicks = replace(TRAFFIC, extra_click_days=1).generate_frames()
    pipeline = load_pipeline(FeedbackJob(tmp_path, join=JOIN).write_logs(impressions, clicks, "parquet").file)
    builder = ExampleBuilder(pipeline.join, ExampleBuilderState())
    batches = replay_logs(pipeline, lambda replay: [labels["click"] for labels in replay.iter_labels()])
    first_labels = []
    charges = []
    queue_sizes = []

    def record_segment(segment):
        rows = segment.labels.first_labels
        first_labels.append(pl.DataFrame({"key": rows["key"], "start": rows["impression_second"]}))
        rows = segment.delayed_rows
        charges.append(pl.DataFrame({name: rows[name] for name in ("key", "second", "exposure")}))
        queue_sizes.append(sum(map(len, builder.get_state().exposure.queued_charges)))
        return np.random.default_rng(0).normal(-2, 1, len(segment.first_exposures) + len(rows))

    for labels in batches:
        builder.train_on_labels(labels, record_segment)

    cohort = pl.concat(first_labels).filter(pl.col("start") > START_SECOND + 24 * HOUR)
    cohort_charges = cohort.join(pl.concat(charges), on="key")
    for age_hours in (1, 4, 16):
        charged = cohort_charges.filter(pl.col("second") - pl.col("start") <= age_hours * HOUR)["exposure"].sum()
        expected_fraction = np.expm1(-age_hours / 4) / np.expm1(-16 / 4)
        assert charged / len(cohort) == pytest.approx(expected_fraction, abs=0.03)
    impressions_per_estimate = TRAFFIC.impression_count / 48
    assert max(queue_sizes) <= max_queued_charges + 1.1 * impressions_per_estimate


def test_batches_shards_and_restarts_do_not_change_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(charge_queue, "MAX_QUEUED_CHARGES", 3000)
    monkeypatch.setattr(exposure, "MIN_CHARGES_PER_SECOND", 0)
    monkeypatch.setattr(exposure, "MAX_ADDED_VARIANCE", 0.3)
    traffic = replace(TRAFFIC, impression_count=100_000, placement_delays={0: Delay(12 * HOUR)})
    logs = [log.filter(~is_in_hours(30, 34)) for log in traffic.generate_frames()]
    join = {"window": "6h", "keep_negatives": 0.5}
    expected = FeedbackJob(tmp_path / "once", join=join).write_logs(*logs, "parquet").run()
    monkeypatch.setattr(reader, "BATCH_ROWS", 1700)
    job = FeedbackJob(tmp_path / "resumed", join=join)
    for start_hour in range(0, 48, 8):
        metadata = job.deliver_hours(start_hour, start_hour + 8, *logs).run(shard_count=1 + start_hour % 3)
    assert get_outcome(metadata) == get_outcome(expected)


def test_predictions_do_not_jump_when_accrual_starts_in_a_migrated_job(tmp_path):
    impressions, clicks = replace(TRAFFIC, campaigns=[Campaign(0.1)] * 3).generate_frames()
    job = FeedbackJob(tmp_path, join=JOIN, publish={"gate": False})
    job.deliver_hours(0, 1, impressions, clicks).run()
    checkpoint = load_checkpoint(job.state / "checkpoint", load_pipeline(job.file))
    checkpoint.learner.objectives["click"].examples = ExampleBuilderState(
        exposure.ExposureState(accrual_start=START_SECOND + 32 * HOUR)
    )
    CHECKPOINT_FORMAT.write(job.state / "checkpoint", checkpoint)
    job.deliver_hours(1, 31, impressions, clicks).run()
    ratio_before = job.measure_served_ratio(impressions)
    for start_hour, end_hour in [(31, 33), (33, 38), (38, 48)]:
        job.deliver_hours(start_hour, end_hour, impressions, clicks).run()
        ratio = job.measure_served_ratio(impressions)
        assert abs(ratio - 1) < abs(ratio_before - 1) + 0.03
    assert ratio == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("max_queued_charges", [charge_queue.MAX_QUEUED_CHARGES, 10_000])
def test_sampled_charges_keep_a_rare_campaign_with_most_clicks_calibrated(tmp_path, monkeypatch, max_queued_charges):
    monkeypatch.setattr(charge_queue, "MAX_QUEUED_CHARGES", max_queued_charges)
    monkeypatch.setattr(exposure, "MIN_CHARGES_PER_SECOND", 0)
    impressions, clicks = replace(TRAFFIC, campaigns=[Campaign(0.4), *[Campaign(0.0005)] * 199]).generate_frames()
    scores = FeedbackJob(tmp_path, join=JOIN).write_logs(impressions, clicks, "parquet").run_with_scores()
    second_day = impressions.filter(is_in_hours(24, 48), campaign=0).join(scores, on="id")
    assert second_day["probability"].mean() == pytest.approx(0.4, rel=0.12)
    assert second_day["probability"].std() < 0.04
