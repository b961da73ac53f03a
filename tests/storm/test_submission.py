"""What is validated before a topology is submitted, and what is shipped with it."""

import configparser

import pytest

from clicktide.config.loader import load_pipeline
from clicktide.storm.sparse_hooks import prepare_pipeline
from clicktide.storm.submission import build_topology_config, load_submitted_pipeline
from support import FEATURES, ROOT


def prepare_submission(job, monkeypatch):
    monkeypatch.setenv("CLICKTIDE_PIPELINE", str(job.file))
    return prepare_pipeline(["submit"])


def build_kafka_section(password):
    return {"kafka": {"brokers": "127.0.0.1:1", "topic": "clicks", "client": {"sasl.password": password}}}


def test_config_contains_the_pipeline_and_not_its_secrets(job, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2")
    job.set(clicks=build_kafka_section("${PASSWORD}"), join={"wait": 0})
    config = build_topology_config(prepare_submission(job, monkeypatch))
    assert "hunter2" not in str(config)
    assert load_submitted_pipeline(config) == load_pipeline(job.file)


def test_literal_secret_is_rejected(job, monkeypatch):
    with pytest.raises(SystemExit, match=r"sasl\.password: Nimbus would log this secret"):
        prepare_submission(job.set(clicks=build_kafka_section("hunter2")), monkeypatch)


def test_submit_requires_a_pipeline(monkeypatch):
    monkeypatch.delenv("CLICKTIDE_PIPELINE", raising=False)
    with pytest.raises(SystemExit, match="CLICKTIDE_PIPELINE="):
        prepare_pipeline(["submit"])


@pytest.mark.parametrize(("numeric", "message"), [(["prize"], "no column 'prize'"), ([], "Cannot resume")])
def test_errors_that_workers_would_raise_are_found_before_submission(job, logs, monkeypatch, numeric, message):
    job.write_logs(*logs).run()
    with pytest.raises(SystemExit, match=message):
        prepare_submission(job.set(features=FEATURES | {"numeric": numeric}), monkeypatch)


def test_worker_requirements_equal_those_of_the_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    extras = setup["options.extras_require"]
    package_requirements = " ".join([setup["options"]["install_requires"], extras["kafka"], extras["trees"]]).split()
    unused_on_workers = ("typer", "scikit-learn", "threadpoolctl")
    expected = {requirement for requirement in package_requirements if not requirement.startswith(unused_on_workers)}
    lines = (ROOT / "virtualenvs" / "ctr.txt").read_text().splitlines()
    assert {line for line in lines if not line.startswith("#")} == expected
