"""The package works outside the checkout, however it was installed."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT, run_cli


def build_wheel(directory):
    ignore = shutil.ignore_patterns(".*", "__pycache__")
    source = shutil.copytree(ROOT, directory / "source", symlinks=True, ignore=ignore)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", directory, source], check=True)
    return next(directory.glob("*.whl"))


def get_git_url(directory):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("get_package", [build_wheel, get_git_url])
def test_installed_copy_runs_the_main_job(job, logs, get_package):
    site = job.directory / "site"
    package = get_package(job.directory)
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, package], check=True)
    job.write_logs(*logs)
    environment = os.environ | {"PYTHONPATH": str(site)}
    metadata = json.loads(run_cli("run", job.file, "--json", check=True, cwd=job.directory, env=environment).stdout)
    assert metadata["impressions"]["read"] == len(logs[0])
    assert metadata["metrics"]["auc"] > 0.55
    assert any(site.rglob("*.nbi")), "the installed copy is not the one that ran"
