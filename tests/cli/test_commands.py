import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import polars as pl
import pytest

from support import CLI_COMMAND, run_cli, wait_until


def test_demo_prints_a_summary_and_rejects_a_non_empty_directory(tmp_path):
    output = run_cli("demo", tmp_path / "demo", "--impressions", 50_000, check=True).stdout
    for expected_text in ("50,000", "joined", "NE 0.", "AUC 0.", "Predicted CTR"):
        assert expected_text in output
    assert "is not empty" in run_cli("demo", tmp_path / "demo").stderr


def test_run_prints_json(job, logs, baseline):
    impressions, clicks = logs
    job.write_logs(impressions, clicks)
    metadata = json.loads(run_cli("run", job.file, "--json", "--shards", 2).stdout)
    assert metadata["digest"] == baseline.digest
    assert metadata["impressions"]["read"] == len(impressions)


def test_run_draws_a_progress_bar_on_a_terminal(job, logs):
    job.write_logs(*logs)
    parent_descriptor, child_descriptor = pty.openpty()
    output = b""
    with subprocess.Popen([*CLI_COMMAND, "run", job.file], stderr=child_descriptor, env={"TERM": "xterm"}):
        os.close(child_descriptor)
        with suppress(OSError):  # reading a pseudoterminal fails with EIO once the child has exited
            while data := os.read(parent_descriptor, 4096):
                output += data
    assert b"20,000 impressions" in output
    assert b"100%" in output


def test_sigint_stops_a_live_job_cleanly(job, logs):
    job.write_logs(*logs).set(publish={"every": 1})
    with subprocess.Popen([*CLI_COMMAND, "run", job.file, "--follow", "--json"], stdout=subprocess.PIPE) as process:
        wait_until((job.models / "index.json").exists)
        process.send_signal(signal.SIGINT)
        assert json.load(process.stdout)["final"] is False
    assert process.returncode == 0


def test_invalid_arguments_print_an_error_message(job):
    assert "absent.yaml: No such file" in run_cli("run", "absent.yaml").stderr
    assert "holds no model" in run_cli("models", job.models).stderr
    assert "Did you mean 'clicks'" in run_cli("skip", job.file, "--log", "click", "--until", 1).stderr
    assert "is not a time" in run_cli("skip", job.file, "--log", "clicks", "--until", "noon").stderr


@pytest.mark.parametrize(
    ("command", "missing_package"), [("serve", "uvicorn"), ("serve", "starlette"), ("metrics", "prometheus_client")]
)
def test_missing_optional_package_names_the_extra(tmp_path, command, missing_package):
    code = f"import sys; sys.modules[{missing_package!r}] = None; from clicktide.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", code, command, tmp_path / "absent"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "requires the `serve` extra" in result.stderr


def test_scores_file_escapes_ids_that_a_spreadsheet_would_evaluate(job, logs):
    impressions, clicks = logs
    job.write_logs(impressions.with_columns(id="=" + pl.col("id")), clicks)
    assert job.run_with_scores()["id"].str.starts_with("'=").all()
