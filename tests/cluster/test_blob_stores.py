"""Models through real Redis, sshd, S3 and HTTP servers."""

import getpass
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
import s3fs

from clicktide import Scorer
from clicktide.storm.local.jvm import find_free_port
from fake_publisher import ROWS, compute_expected_probability
from processes import start_cli, start_server
from servers import Server, create_redis_server
from support import run_cli, wait_until

S3_URL = "http://127.0.0.1:8333"


@pytest.fixture
def redis(tmp_path):
    with create_redis_server(tmp_path, "--requirepass", "sesame") as server:
        server.url = f"redis://:sesame@127.0.0.1:{server.port}/0#ads"
        yield server


@pytest.fixture
def redis_store(redis):
    return redis.url, {}


@pytest.fixture
def sftp_store(ssh, tmp_path):
    port, environment = ssh
    subprocess.run(["ssh", "-p", str(port), "127.0.0.1", "true"], env=environment, check=True)  # records its host key
    return f"sftp://{getpass.getuser()}@127.0.0.1:{port}{tmp_path}/remote/models", environment


@pytest.fixture
def s3_store(tmp_path, monkeypatch):
    for name, value in {"ACCESS_KEY_ID": "tests", "SECRET_ACCESS_KEY": "tests", "ENDPOINT_URL": S3_URL}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    options = ("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=8", "-s3")
    with Server(8333, "weed", "server", f"-dir={tmp_path}", *options):
        s3fs.S3FileSystem(skip_instance_cache=True).mkdir("models")
        yield "s3://models/ctr", {}


@pytest.mark.parametrize("store_fixture", ["redis_store", "sftp_store", "s3_store"])
def test_models_are_mirrored_to_a_store_and_back(fake_publisher, tmp_path, request, store_fixture):
    uri, environment = request.getfixturevalue(store_fixture)
    for update_registry, expected_version in [
        (lambda: fake_publisher.publish(3), 3),
        (lambda: fake_publisher.publish(25), 28),
        (fake_publisher.registry.roll_back, 27),
    ]:
        update_registry()
        for source, target in [(fake_publisher.path, uri), (uri, tmp_path / "host")]:
            result = run_cli("sync", source, target, env=os.environ | environment)
            assert result.returncode == 0, result.stderr
        assert np.allclose(Scorer(tmp_path / "host").predict(ROWS), compute_expected_probability(expected_version))
    assert {
        path.name for path in (tmp_path / "host").glob("0*")
    } == fake_publisher.registry.load_manifest().list_file_names()
    assert "is a mirror" in run_cli("unpin", tmp_path / "host").stderr
    assert "cannot be the target" in run_cli("sync", tmp_path / "host", fake_publisher.path).stderr


def test_http_is_read_only(fake_publisher, tmp_path):
    fake_publisher.publish(3)
    port = find_free_port()
    with Server(
        port, sys.executable, "-m", "http.server", port, "--bind", "127.0.0.1", "--directory", fake_publisher.path
    ):
        run_cli("sync", f"http://127.0.0.1:{port}", tmp_path / "host", check=True)
        assert "not a target" in run_cli("sync", fake_publisher.path, f"http://127.0.0.1:{port}").stderr
    assert Scorer(tmp_path / "host").version == 3


def test_unknown_ssh_host_is_refused(fake_publisher, ssh, tmp_path):
    fake_publisher.publish()
    result = run_cli(
        "sync", fake_publisher.path, f"sftp://127.0.0.1:{ssh[0]}{tmp_path}/remote", env=os.environ | ssh[1]
    )
    assert result.returncode == 1
    assert "known_hosts" in result.stderr


def test_password_is_redacted(fake_publisher, redis):
    fake_publisher.publish()
    for uri in (redis.url, redis.url.replace("sesame", "sesame2")):
        output = run_cli("sync", fake_publisher.path, uri).stderr
        assert "sesame" not in output
        assert "127.0.0.1" in output


def test_hosts_serve_valid_models_through_a_hundred_swaps_under_load(fake_publisher, redis):
    corruptions = {
        15: lambda path: path.write_bytes(path.read_bytes()[:-20]),
        33: lambda path: path.write_bytes(path.read_bytes().replace(b"weights", b"wrights")),
        47: lambda path: path.unlink(),
    }
    fake_publisher.publish()
    run_cli("sync", fake_publisher.path, redis.url, check=True)
    with ExitStack() as stack:
        stack.enter_context(start_cli("sync", fake_publisher.path, redis.url, "--follow", "--every", 0.02))
        hosts = [stack.enter_context(start_server(uri)) for uri in (fake_publisher.path, redis.url)]
        responses_by_host = [stack.enter_context(host.send_continuous_requests()) for host in hosts]
        for version in range(2, 102):
            fake_publisher.publish()
            corruptions.get(version, lambda _: None)(fake_publisher.get_newest_file())
            if version == 60:
                redis.stop()
            if version == 75:
                assert hosts[1].request("/health")[1]["status"] == "stale"
                redis.start()  # empty, as it keeps nothing on disk
            time.sleep(0.25)
        wait_until(lambda: [host.get_version() for host in hosts] == [101, 101], 10)
    for responses in responses_by_host:
        assert {status for status, _ in responses} == {200}
        assert all(
            np.allclose(body["probabilities"], compute_expected_probability(body["version"])) for _, body in responses
        )
        assert len({body["version"] for _, body in responses}) > 50
