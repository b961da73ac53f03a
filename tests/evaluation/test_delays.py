import json
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest

from clicktide.config.loader import load_pipeline
from clicktide.evaluation.delays import estimate_delay_distribution, measure_delays
from clicktide.features.impression_encoder import ImpressionEncoder
from clicktide.ingest import reader
from clicktide.sources import text_file
from clicktide.training.pipeline_logs import PipelineLogs
from support import create_example_job, requires_public_data, run_cli


def measure_click_delays(job):
    pipeline = load_pipeline(job.file)
    return measure_delays(pipeline, pipeline.resolved_objectives[0])


def spy_on_method(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@requires_public_data
def test_ipinyou_conversion_delays_have_the_known_quantiles(tmp_path):
    job = create_example_job("ipinyou", tmp_path)
    click_source = job.settings["clicks"]
    job.set(impressions=click_source, clicks=click_source | {"path": "data/ipinyou/conv.*.txt"})
    result = run_cli("delays", job.file, "--json")
    window_seconds = [window["seconds"] for window in json.loads(result.stdout)["windows"]]
    assert window_seconds[:3] == [8.39, 41.346, 101.171]
    assert "conv.20130606.txt, line 15" in result.stderr  # if that short row were accepted, the median would be 8.3


def test_distribution_is_corrected_for_truncation_at_the_end_of_the_logs():
    random = np.random.default_rng(0)
    true_delays = random.uniform(0, 400, 200_000)
    horizons = random.uniform(0, 1000, 200_000)
    is_observed = true_delays <= horizons
    delays, fractions = estimate_delay_distribution(true_delays[is_observed], horizons[is_observed], 500)
    assert delays[fractions.searchsorted(0.5)] == pytest.approx(200, abs=3)
    assert np.median(true_delays[is_observed]) < 180


def test_peak_window_size_equals_a_brute_force_count(job, logs):
    impressions, clicks = logs
    job.write_logs(impressions, clicks).set(join={"window": "5m"})
    current = json.loads(run_cli("delays", job.file, "--json").stdout)["current"]
    seconds = impressions["time"].to_numpy() // 1000
    expected_count = max(((seconds >= start) & (seconds <= start + 300)).sum() for start in set(seconds))
    assert current["impressions"] == expected_count
    assert 0.85 < current["share"] < 0.95
    assert "(current)" in run_cli("delays", job.file).stdout


def test_logs_are_planned_once_and_only_the_first_rows_are_encoded(job, logs, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 100_000)
    monkeypatch.setattr(reader, "BATCH_ROWS", 1000)
    impressions, clicks = logs
    job.write_logs(impressions, clicks)
    with spy_on_method(PipelineLogs, "plan_reads") as plan_spy, spy_on_method(ImpressionEncoder, "__call__") as spy:
        measure_click_delays(job)
    encoded_count = sum(call.args[1].row_count for call in spy.call_args_list)
    assert plan_spy.call_count == 1
    assert 0 < encoded_count < len(impressions) / 2


@pytest.mark.parametrize("suffix", ["tsv", "jsonl", "parquet"])
def test_rejected_row_is_counted_once_and_invalid_features_are_ignored(job, logs, caplog, suffix):
    impressions, clicks = logs
    row_index = pl.int_range(pl.len())
    impressions = impressions.with_columns(
        id=pl.when(row_index != 5).then("id"),
        price=pl.when(row_index != 7).then(pl.col("price").cast(str)).otherwise(pl.lit("free")),
    )
    measure_click_delays(job.write_logs(impressions, clicks, suffix))
    (message,) = caplog.messages
    assert "skipped, 1 in total" in message
