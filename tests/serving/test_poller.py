"""How a `Scorer` polls its registry: new versions, corrupt files, pins, threads and forks."""

import gc
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from clicktide import CorruptFileError, Scorer
from fake_publisher import ROWS, compute_expected_probability
from support import run_cli, wait_until


def has_weights_from_version(scorer, version):
    return np.allclose(scorer.predict(ROWS), compute_expected_probability(version))


def assert_serves_after_refresh(scorer, version):
    scorer.refresh()
    assert scorer.version == version
    assert has_weights_from_version(scorer, version)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-9])


def overwrite_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:99] + b"?" + data[100:])


def delete_file(path):
    path.unlink()


def test_scorer_loads_the_newest_version_after_missing_some(fake_publisher):
    fake_publisher.publish()
    scorer = Scorer(fake_publisher.path, refresh=None)
    for version_count in (1, 3, 25):
        fake_publisher.publish(version_count)
        assert_serves_after_refresh(scorer, fake_publisher.version)
        assert scorer.age < 5
    assert [path.suffix for path in sorted(fake_publisher.path.glob("0*"))] == [".model"] + [".delta"] * 9


@pytest.mark.parametrize("valid_version", [3, 10], ids=["delta", "snapshot"])
@pytest.mark.parametrize("corrupt_file", [truncate_file, overwrite_byte, delete_file])
def test_corrupt_version_is_skipped_until_the_next_one(fake_publisher, valid_version, corrupt_file):
    fake_publisher.publish(valid_version)
    scorer = Scorer(fake_publisher.path, refresh=None)
    fake_publisher.publish()
    path = fake_publisher.get_newest_file()
    corrupt_file(path)
    assert_serves_after_refresh(scorer, valid_version)
    assert_serves_after_refresh(Scorer(fake_publisher.path), valid_version)
    assert path.name in scorer.problem

    fake_publisher.publish()
    assert_serves_after_refresh(scorer, valid_version + 2)
    assert scorer.problem is None


def test_corrupt_manifest_loses_neither_versions_nor_the_pin(fake_publisher):
    fake_publisher.publish(4)
    fake_publisher.registry.pin_version(2)
    scorer = Scorer(fake_publisher.path, refresh=None)
    (fake_publisher.path / "index.json").write_text('{"format": 1, "vers')
    assert_serves_after_refresh(scorer, 2)
    assert_serves_after_refresh(Scorer(fake_publisher.path), 2)

    fake_publisher.publish()
    assert [metadata.version for metadata in fake_publisher.registry.list_metadata()] == [5, 4, 3, 2, 1]
    assert_serves_after_refresh(scorer, 2)


def test_manifest_with_a_path_as_file_name_is_rejected(fake_publisher):
    fake_publisher.publish()
    manifest_path = fake_publisher.path / "index.json"
    manifest_path.write_text(manifest_path.read_text().replace('["0', '["../published/0'))
    assert "corrupt" in run_cli("sync", fake_publisher.path, fake_publisher.path.parent / "copy").stderr


def test_pin_rollback_and_unpin_select_the_served_version(fake_publisher):
    fake_publisher.publish(5)
    scorer = Scorer(fake_publisher.path, refresh=None)
    for command, arguments, expected_version in [("rollback", [], 4), ("rollback", [], 3), ("pin", [2], 2)]:
        run_cli(command, fake_publisher.path, *arguments, check=True)
        assert_serves_after_refresh(scorer, expected_version)

    fake_publisher.publish(30)
    assert_serves_after_refresh(Scorer(fake_publisher.path), 2)
    assert "2 current pinned" in run_cli("models", fake_publisher.path).stdout
    assert "has no version 7" in run_cli("pin", fake_publisher.path, 7).stderr

    run_cli("unpin", fake_publisher.path, check=True)
    assert_serves_after_refresh(scorer, 35)


def test_non_finite_model_is_rejected_and_cannot_be_pinned(fake_publisher):
    fake_publisher.publish()
    assert "not finite" in fake_publisher.publish(15, bias=np.nan).rejection_reason
    scorer = Scorer(fake_publisher.path)
    assert_serves_after_refresh(scorer, 1)
    assert "held back" in scorer.problem
    with pytest.raises(CorruptFileError, match="not finite"):
        fake_publisher.registry.pin_version(16)


def test_concurrent_requests_never_mix_two_versions(fake_publisher):
    last_version = 40
    fake_publisher.publish()
    with Scorer(fake_publisher.path, refresh=0.001) as scorer, ThreadPoolExecutor(4) as pool:

        def predict_until_last_version(rows):
            version = 0
            while version < last_version:
                probabilities, version = scorer.predict_with_version(rows)
                assert np.allclose(probabilities, compute_expected_probability(version))

        futures = [pool.submit(predict_until_last_version, ROWS[:row_count]) for row_count in (1, 7, 50)]
        fake_publisher.publish(last_version - 1)
        for future in futures:
            future.result(timeout=60)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_continues_polling(fake_publisher):
    fake_publisher.publish()
    scorer = Scorer(fake_publisher.path, refresh=0.01)

    def wait_for_second_version():
        wait_until(lambda: has_weights_from_version(scorer, 2), timeout_seconds=20)

    child = multiprocessing.get_context("fork").Process(target=wait_for_second_version)
    child.start()
    fake_publisher.publish()
    child.join(timeout=30)
    assert child.exitcode == 0


def test_thread_ends_when_the_scorer_is_garbage_collected(fake_publisher):
    fake_publisher.publish()
    existing_threads = set(threading.enumerate())
    scorer = Scorer(fake_publisher.path, refresh=0.01)
    (polling_thread,) = set(threading.enumerate()) - existing_threads
    del scorer
    gc.collect()
    wait_until(lambda: not polling_thread.is_alive(), timeout_seconds=10)
