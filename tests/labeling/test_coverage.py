"""The correction for the clicks that arrive after the window, on simulated traffic with known delays."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from clicktide.config.loader import load_pipeline
from clicktide.core.time_format import DAY
from clicktide.evaluation.delays import measure_delays
from clicktide.simulation.feedback import Campaign, Delay, FeedbackTraffic
from clicktide.training.checkpoint import load_checkpoint
from feedback_jobs import FeedbackJob
from support import run_cli

SLOW_PLACEMENT = FeedbackTraffic(300_000, days=0.5, delay=Delay(10), placement_delays={0: Delay(1200)})


def get_correction(job):
    checkpoint = load_checkpoint(job.state / "checkpoint", load_pipeline(job.file))
    return checkpoint.learner.objectives["click"].coverage.correction


@pytest.mark.parametrize("ctr", [0.1, 0.5])
def test_slow_and_fast_placements_are_each_calibrated(tmp_path, ctr):
    impressions, clicks = replace(SLOW_PLACEMENT, campaigns=[Campaign(ctr)] * 3).generate_frames()
    job = FeedbackJob(tmp_path).write_logs(impressions, clicks, "parquet")
    job.run()
    for placement in range(4):
        assert job.measure_served_ratio(impressions.filter(placement=placement)) == pytest.approx(1, abs=0.1)


def test_values_with_equal_delays_get_no_correction(tmp_path):
    traffic = FeedbackTraffic(300_000, days=0.5, placement_count=200, delay=Delay(400))
    job = FeedbackJob(tmp_path).write_logs(*traffic.generate_frames(), "parquet")
    assert job.run().coverage == pytest.approx(0.66, abs=0.02)
    assert len(get_correction(job).indices) == 0


def test_report_compares_each_placement_with_all_of_its_clicks(tmp_path):
    traffic = replace(SLOW_PLACEMENT, days=2, campaigns=[Campaign(0.1)])
    job = FeedbackJob(tmp_path).write_logs(*traffic.generate_frames(), "parquet")
    run_cli("report", job.file, "--by", "placement", "--batch-rows", 0, "--out", tmp_path / "report.html", check=True)
    section = (tmp_path / "report.html").read_text().partition("By placement")[2].partition("</table>")[0]
    actual_rates = np.array(re.findall(r">([\d.]+)%<", section)[::2], float)
    ratios = np.array(re.findall(r">([\d.]+) ±", section), float)
    np.testing.assert_allclose(actual_rates, [10] * 4, atol=0.5)
    np.testing.assert_allclose(ratios, [1] * 4, atol=0.07)


@pytest.mark.parametrize(("window", "expected_coverage"), [("1d", 0.393), ("1h", 0.0206)])
def test_run_status_and_delays_report_the_coverage_far_past_the_window(tmp_path, window, expected_coverage):
    traffic = FeedbackTraffic(200_000, days=16, campaigns=[Campaign(0.4)], delay=Delay(2 * DAY, is_exponential=True))
    job = FeedbackJob(tmp_path, join={"window": window}).write_logs(*traffic.generate_frames(), "parquet")
    coverage = job.run().coverage
    assert coverage == pytest.approx(expected_coverage, rel=0.06)
    assert json.loads((job.state / "status.json").read_text())["objectives"]["click"]["coverage"] == coverage
    pipeline = load_pipeline(job.file)
    assert measure_delays(pipeline, pipeline.get_objective("click")).current.coverage == pytest.approx(
        coverage, rel=0.03
    )
