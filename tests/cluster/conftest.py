"""These tests use real servers: scripts/isolated pytest tests/cluster"""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from clicktide.storm.local.jvm import find_free_port, wait_for_port
from cluster import WHEEL_DIRECTORY, KafkaBroker, StormCluster, is_network_isolated
from project import Project
from topics import LogTopics


@pytest.fixture(scope="session", autouse=True)
def require_network_isolation():
    assert is_network_isolated(), "run these through scripts/isolated"


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with KafkaBroker(tmp_path_factory.mktemp("kafka") / "home") as broker:
        yield broker


@pytest.fixture(scope="session")
def storm(tmp_path_factory):
    with StormCluster(tmp_path_factory.mktemp("storm") / "home", {"KAFKA_PASSWORD": KafkaBroker.PASSWORD}) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    return Project.copy_to(tmp_path_factory.mktemp("project") / "clone")


@pytest.fixture
def create_topics(kafka):
    return partial(LogTopics.create, kafka)


@pytest.fixture
def ssh(tmp_path):
    """An sshd on loopback, its port, and the environment of a user who may log in to it."""
    port = find_free_port()
    client = tmp_path / "client"
    worker = tmp_path / "worker"
    for directory in (client / ".ssh", client / "bin", worker / "bin", Path("/run/sshd")):
        directory.mkdir(parents=True, exist_ok=True)
    for key in (tmp_path / "host_key", client / ".ssh" / "id_ed25519"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (worker / "bin" / "virtualenv").symlink_to(Path(sys.executable).with_name("virtualenv"))
    (worker / ".bash_profile").write_text(
        f"export PATH={worker}/bin:$PATH PIP_NO_INDEX=1 PIP_FIND_LINKS={WHEEL_DIRECTORY}\n"
    )
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host_key\n"
        f"AuthorizedKeysFile {client}/.ssh/id_ed25519.pub\n"
        f"PidFile none\nStrictModes no\nPasswordAuthentication no\nSetEnv HOME={worker}\nSubsystem sftp internal-sftp\n"
    )
    (client / ".ssh" / "config").write_text(
        f"Host *\nIdentityFile {client}/.ssh/id_ed25519\nUserKnownHostsFile {client}/.ssh/known_hosts\n"
        "StrictHostKeyChecking accept-new\n"
    )
    # ssh itself takes the home directory from the account, not from HOME.
    (client / "bin" / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {client}/.ssh/config "$@"\n')
    (client / "bin" / "ssh").chmod(0o755)
    with subprocess.Popen([shutil.which("sshd"), "-D", "-e", "-f", tmp_path / "sshd_config"]) as sshd:
        try:
            wait_for_port(port, "sshd", 10)
            yield port, {"HOME": str(client), "PATH": f"{client}/bin:{os.environ['PATH']}"}
        finally:
            sshd.terminate()
