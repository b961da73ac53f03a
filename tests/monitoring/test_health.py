"""The `status` and `metrics` commands, on a live job and on a finished one."""

import json
import subprocess
import time
import urllib.request

import polars as pl
from prometheus_client.parser import text_string_to_metric_families

from clicktide.simulation.traffic import START_MS
from clicktide.training.state_directory import StateDirectory
from processes import start_cli
from support import run_cli, select_minutes, wait_until


def get_status(job, *options):
    """Return the exit code and the health report of `clicktide status`."""
    result = run_cli("status", job.file, "--json", *options)
    return result.returncode, json.loads(result.stdout or "{}")


def is_healthy(job):
    exit_code, _ = get_status(job)
    return exit_code == 0


def wait_until_unhealthy(job):
    """Return the first result of `get_status` with a nonzero exit code."""

    def get_failing_status():
        exit_code, health = get_status(job)
        return (exit_code, health) if exit_code else None

    return wait_until(get_failing_status)


def scrape_metrics(url):
    """Return the value of each sample, by its metric name and label values."""
    with urllib.request.urlopen(url) as response:
        families = text_string_to_metric_families(response.read().decode())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_live_job_is_reported_as_healthy_then_paused_then_stopped(job, logs):
    shift_ms = int(1000 * time.time()) - START_MS - 20 * 60_000  # minute 20 of the logs becomes the current time

    def select_shifted_minutes(log, start_minute, end_minute):
        return select_minutes(log, start_minute, end_minute).with_columns(pl.col("time") + shift_ms)

    impressions, clicks = logs
    initial_impressions = select_shifted_minutes(impressions, 0, 18)
    later_impressions = select_shifted_minutes(impressions, 18, 20)
    job.write_logs(initial_impressions, select_shifted_minutes(clicks, 0, 18)).set(publish={"every": 1})
    assert "No job has reported" in run_cli("status", job.file).stderr
    with (
        job.run_in_background(),
        start_cli("metrics", job.file, "--port", 0, stderr=subprocess.PIPE, text=True) as server,
    ):
        url = server.stderr.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:")
        wait_until(lambda: is_healthy(job))
        job.append("imp.tsv", later_impressions)
        exit_code, health = wait_until_unhealthy(job)
        assert exit_code == 1
        assert health["job"]["state"] == "paused"
        assert "clicktide skip" in health["problems"][0]
        samples = scrape_metrics(url)
    assert samples["clicktide_paused",] == 1
    assert samples["clicktide_healthy",] == 0
    impression_count = len(initial_impressions) + len(later_impressions)
    assert samples["clicktide_ledger_rows", "read", "impressions", "click"] == impression_count
    assert 120 < samples["clicktide_lag_seconds",] < 300
    assert 2500 < samples["clicktide_window_impressions", "click"] < 3400
    assert 0.8 < samples["clicktide_calibration", "click", "recent"] < 1.2
    assert "The job was stopped." in run_cli("status", job.file).stdout


def test_stale_model_crashed_job_and_lagging_job_are_reported(job, logs):
    job.write_logs(*logs).run()
    assert is_healthy(job)
    time.sleep(1)
    _, health = get_status(job, "--max-age", "1s")
    assert "is stale" in health["problems"][0]

    status_path = StateDirectory(job.state).status
    running_status = json.loads(status_path.read_text()) | {"state": "running"}
    cases = [({"written": time.time() - 100}, "crashed"), ({"is_following": True}, "behind the wall clock")]
    for overrides, expected_problem in cases:
        status_path.write_text(json.dumps(running_status | overrides))
        exit_code, health = get_status(job)
        assert exit_code == 1
        assert expected_problem in health["problems"][0]


def test_lag_is_tolerated_while_a_partial_outage_is_being_tested(job, logs):
    job.write_logs(*logs).run()
    status_path = StateDirectory(job.state).status
    status = json.loads(status_path.read_text()) | {"state": "running", "is_following": True}
    for is_testing, lag_hours, expected_health in [(False, 1, False), (True, 1, True), (True, 7, False)]:
        learned_until = int(time.time()) - 3600 * lag_hours
        status["objectives"]["click"] |= {"testing_for_outage": is_testing, "learned_until": learned_until}
        status_path.write_text(json.dumps(status))
        assert is_healthy(job) == expected_health
