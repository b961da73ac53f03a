"""Listing versions, rejecting corrupt files, and verifying a delta chain."""

import json
import os
import shutil

import pytest

from clicktide import CorruptFileError, FormatVersionError, Scorer
from clicktide.storage.container import ContainerFormat
from support import run_cli, wait_until


@pytest.fixture
def two_version_directory(job, logs):
    impressions, clicks = logs
    job.write_logs(impressions.head(5000), clicks).run()
    job.write_logs(impressions, clicks).run()
    return job.models


@pytest.fixture
def read_names(fake_publisher, monkeypatch):
    """The name of each model file that `fake_publisher.registry` reads, in order."""
    names = []
    read_file = fake_publisher.registry.read

    def record_read(name):
        if name.endswith((".model", ".delta")):
            names.append(name)
        return read_file(name)

    monkeypatch.setattr(fake_publisher.registry, "read", record_read)
    return names


def get_newest_file_names(registry):
    return registry.load_manifest().versions[0].file_names


def test_models_command_lists_the_newest_version_first(two_version_directory, baseline):
    versions = json.loads(run_cli("models", two_version_directory, "--json").stdout)
    assert [(version["version"], version["final"]) for version in versions] == [(2, True), (1, True)]
    assert versions[0]["digest"] == baseline.digest
    assert versions[0]["clicks"] == baseline.ledger["clicks"]
    assert "2 current final" in run_cli("models", two_version_directory).stdout


@pytest.mark.parametrize(
    "corrupt_data",
    [lambda data: data[:-1], lambda data: data[:999] + b"!" + data[1000:], lambda _: b""],
    ids=["truncated", "modified", "empty"],
)
def test_corrupt_model_is_never_served(two_version_directory, corrupt_data):
    newest_file, oldest_file = sorted(two_version_directory.glob("*.model"), reverse=True)
    newest_file.write_bytes(corrupt_data(newest_file.read_bytes()))
    assert Scorer(two_version_directory).version == 1
    oldest_file.unlink()
    with pytest.raises(CorruptFileError, match="truncated or corrupt"):
        Scorer(two_version_directory)


def test_newer_format_is_rejected(two_version_directory):
    for path in two_version_directory.glob("*.model"):
        ContainerFormat("model", 99).write(path, {})
    with pytest.raises(FormatVersionError, match="Upgrade clicktide"):
        Scorer(two_version_directory)
    (two_version_directory / "index.json").write_text('{"format": 99, "versions": 0}')
    with pytest.raises(FormatVersionError, match=r"format 99.* Upgrade clicktide"):
        Scorer(two_version_directory)


def test_corrupt_checkpoint_without_a_history_stops_the_run(job, logs):
    job.write_logs(*logs).run()
    shutil.rmtree(job.state / "history")
    (job.state / "checkpoint").write_bytes(b"clicktide checkpoint 1\n")
    with pytest.raises(CorruptFileError, match=r"checkpoint is truncated or corrupt.*To train from scratch"):
        job.run()


def test_verification_reads_each_unchanged_file_once(fake_publisher, read_names):
    registry = fake_publisher.registry
    for _ in range(4):
        fake_publisher.publish()
        assert registry.verify_files(get_newest_file_names(registry))
    assert len(read_names) == 4
    assert read_names == get_newest_file_names(registry)


def test_verification_detects_a_write_that_preserves_size_and_mtime(fake_publisher):
    fake_publisher.publish(3)
    registry = fake_publisher.registry
    file_names = get_newest_file_names(registry)
    assert registry.verify_files(file_names)
    path = fake_publisher.path / file_names[1]
    original_stat = path.stat()
    original_data = path.read_bytes()

    def overwrite_file():
        path.write_bytes(original_data[::-1])
        os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
        return path.stat().st_ctime_ns != original_stat.st_ctime_ns

    wait_until(overwrite_file)  # the file system's clock may be coarse
    assert not registry.verify_files(file_names)
    assert not registry.verify_files(file_names)  # a failure is not cached as a success
    path.write_bytes(original_data)
    assert registry.verify_files(file_names)


def test_verification_detects_a_deleted_file(fake_publisher):
    fake_publisher.publish(2)
    registry = fake_publisher.registry
    file_names = get_newest_file_names(registry)
    assert registry.verify_files(file_names)
    (fake_publisher.path / file_names[0]).unlink()
    assert not registry.verify_files(file_names)


def test_verification_retains_only_the_latest_signatures(fake_publisher, read_names):
    registry = fake_publisher.registry
    fake_publisher.publish(10)
    first_chain = get_newest_file_names(registry)
    fake_publisher.publish()
    second_chain = get_newest_file_names(registry)
    for file_names in (first_chain, second_chain, first_chain):
        assert registry.verify_files(file_names)
    assert read_names == first_chain + second_chain + first_chain
