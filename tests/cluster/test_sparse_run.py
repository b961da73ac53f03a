"""`sparse run`, unmodified."""

import ipaddress
import json
import os
import signal
from contextlib import suppress

import psutil
import pytest

from storm_jobs import wait_for_watermark
from support import (
    create_example_job,
    get_latest_metadata,
    get_outcome,
    requires_public_data,
    run_cli,
    select_minutes,
    wait_until,
)


def read_output_until(process, text):
    for line in process.stdout:
        if text in line:
            return
    pytest.fail(f"the process exited without printing {text!r}")


def list_descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def have_exited(processes):
    return not psutil.wait_procs(processes, timeout=2)[1]


def test_demo_runs_by_default_and_the_installed_storm_is_not_called(project, tmp_path):
    (tmp_path / "storm").write_text(f"#!/bin/sh\ntouch {tmp_path}/called\n")
    (tmp_path / "storm").chmod(0o755)
    output = project.run_sparse("run", environment={"PATH": f"{tmp_path}:{os.environ['PATH']}"}).stdout
    digest = run_cli("demo", check=True).stdout.split("digest ")[1].split()[0]
    assert f"digest {digest}" in output
    assert not (tmp_path / "called").exists()
    assert len(output.splitlines()) < 40


@requires_public_data
def test_kuairand_gives_the_digest_of_clicktide_run(project, tmp_path):
    local_job, job = (create_example_job("kuairand", tmp_path / name) for name in ("local", "storm"))
    project.run_sparse("run", pipeline=job.file)
    assert get_outcome(get_latest_metadata(job)) == get_outcome(local_job.run())


def test_live_cluster_replays_a_late_file_listens_on_loopback_and_stops_on_sigint(project, job, logs, baseline):
    impressions, clicks = logs
    job.write_logs(impressions, clicks.gather_every(2)).set(follow=True)
    with project.start_sparse("run", pipeline=job.file, start_new_session=True) as sparse:
        read_output_until(sparse, "learned to")
        epoch = wait_for_watermark(job, 3500).epoch
        job.append("temporary", clicks.gather_every(2, 1))
        (job.directory / "temporary").rename(job.directory / "clk.late")
        read_output_until(sparse, "Replaying the logs from the start")
        wait_for_watermark(job, 3500, after_epoch=epoch)
        descendants = list_descendants(sparse)
        addresses = [
            connection.laddr.ip
            for process in descendants
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        os.killpg(sparse.pid, signal.SIGINT)
        output = sparse.communicate(timeout=60)[0]
    assert addresses
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses)
    assert sparse.returncode == 130
    assert "Traceback" not in output
    assert have_exited(descendants)
    assert json.loads(run_cli("models", job.models, "--json").stdout)[0]["clicks"]["late"] == 0
    assert get_outcome(job.set(follow=False).run()) == get_outcome(baseline)


def test_killed_component_fails_the_run(project, job, logs):
    with project.start_sparse("run", pipeline=job.write_logs(*logs).set(follow=True).file) as sparse:
        read_output_until(sparse, "Planning")
        descendants = list_descendants(sparse)
        with suppress(psutil.NoSuchProcess):
            wait_until(
                lambda: [process for process in list_descendants(sparse) if "LogJoinBolt" in "".join(process.cmdline())]
            )[0].kill()
        output = sparse.communicate(timeout=60)[0]
    assert sparse.returncode == 1
    assert "A process of the topology died" in output
    assert have_exited(descendants)


def test_input_error_is_reported_without_a_traceback(project, job, logs):
    result = project.run_sparse("run", pipeline=job.write_logs(logs[0], logs[1].clear()).file, check=False)
    assert result.returncode == 1
    assert "Error: `clicks` is empty" in result.stdout
    assert "Traceback" not in result.stdout


def test_second_run_learns_appended_rows(project, job, logs, baseline):
    """The first run's control file says that it finished, which must not end the second run."""
    project.run_sparse("run", pipeline=job.write_logs(*(select_minutes(log, 0, 30) for log in logs)).file)
    project.run_sparse("run", pipeline=job.write_logs(*logs).file)
    assert get_outcome(get_latest_metadata(job)) == get_outcome(baseline)
