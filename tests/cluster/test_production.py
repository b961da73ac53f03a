"""The production configuration: libraries installed over ssh, on a worker that has no clicktide."""

import getpass
import json
import subprocess

from storm_jobs import wait_for_final_model
from support import get_outcome


def test_production_config_installs_libraries_and_trains(storm, project, ssh, job, logs, baseline, tmp_path):
    port, environment = ssh
    config = json.loads((project.directory / "config.production.json").read_text())
    config["envs"]["production"] |= {
        "user": getpass.getuser(),
        "nimbus": "127.0.0.1",
        "ssh_port": port,
        "workers": [f"127.0.0.1:{port}"],
        "virtualenv_root": str(tmp_path / "virtualenvs"),
    }
    (tmp_path / "production.json").write_text(json.dumps(config))
    job.write_logs(*logs)
    with project.submit_topology(
        "production", job.file, "--config", tmp_path / "production.json", environment=environment
    ):
        metadata = wait_for_final_model(job, timeout_seconds=180)
        interpreters = {
            process.cmdline()[0] for class_name, process in storm.list_processes("production") if class_name != "Worker"
        }
    assert get_outcome(metadata) == get_outcome(baseline)
    (python,) = interpreters
    assert python.startswith(str(tmp_path / "virtualenvs"))
    assert subprocess.run([python, "-I", "-c", "import clicktide"], capture_output=True).returncode
