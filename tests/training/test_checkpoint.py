"""Resuming from a corrupt checkpoint, and with changed settings."""

import threading
from dataclasses import replace

import pytest

from clicktide.config.loader import load_pipeline
from clicktide.core.errors import CorruptFileError, FormatVersionError, IncompatibleCheckpointError
from clicktide.ingest import reader
from clicktide.registry.model_registry import ModelRegistry
from clicktide.training.checkpoint import CHECKPOINT_FORMAT, Checkpoint, compute_column_settings
from clicktide.training.preflight import run_preflight_checks
from clicktide.training.state_directory import StateDirectory
from support import FEATURES, get_outcome, run_cli


@pytest.fixture
def state(job, logs):
    """The state directory of `job`, after a complete run."""
    job.write_logs(*logs).run()
    return StateDirectory(job.state)


def test_corrupt_checkpoint_falls_back_on_the_history(job, state, baseline, caplog, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 1000)
    state.checkpoint.write_bytes(b"corrupt")  # this also corrupts its hard link in the history
    run_preflight_checks(load_pipeline(job.file))
    stop_event = threading.Event()
    job.run(stop_event=stop_event, on_progress=lambda trainer: trainer.learner.example_count and stop_event.set())
    assert "is corrupt, so the job resumes from" in caplog.text
    assert state.corrupt_checkpoint.read_bytes() == b"corrupt"
    assert len(ModelRegistry(job.models).list_metadata()) == 1
    assert get_outcome(job.run()) == get_outcome(baseline)


def test_corrupt_checkpoint_without_a_history_is_an_error(job, state):
    for path in [state.checkpoint, *state.history.iterdir()]:
        path.write_bytes(b"corrupt")
    with pytest.raises(CorruptFileError, match="state/checkpoint is truncated or corrupt"):
        job.run()


def test_checkpoint_of_a_newer_release_is_an_error(job, state):
    replace(CHECKPOINT_FORMAT, version=CHECKPOINT_FORMAT.version + 1).write(state.checkpoint, {})
    with pytest.raises(FormatVersionError):
        job.run()


@pytest.mark.parametrize("setting", [{"id": "site"}, {"time": "price"}, {"where": {"site": "a"}}])
def test_changed_column_setting_is_refused(job, state, setting):
    (key,) = setting
    with pytest.raises(IncompatibleCheckpointError, match=rf"impressions.{key} was .* run: clicktide accept"):
        job.set(impressions={"path": "imp*"} | setting).run()


def test_accepted_rename_resumes_and_other_changes_are_still_refused(job, state, logs, baseline):
    impressions, clicks = logs
    job.write_logs(impressions, clicks.rename({"id": "impression"})).set(clicks={"path": "clk*", "id": "impression"})
    job.set(features=FEATURES | {"numeric": []})
    assert "clicks.id was id and is now impression" in run_cli("accept", job.file, check=True).stdout
    with pytest.raises(IncompatibleCheckpointError, match=r"features.numeric was [^;]*$") as error:
        job.run()
    assert "clicktide accept" not in str(error.value)
    assert get_outcome(job.set(features=FEATURES).run()) == get_outcome(baseline)


def test_checkpoint_of_an_earlier_release_gains_the_column_settings(job, state):
    checkpoint = CHECKPOINT_FORMAT.read(state.checkpoint, Checkpoint)
    expected = dict(checkpoint.config_fingerprint)
    for name in compute_column_settings(load_pipeline(job.file)):
        del checkpoint.config_fingerprint[name]
    CHECKPOINT_FORMAT.write(state.checkpoint, checkpoint)
    job.run()
    assert CHECKPOINT_FORMAT.read(state.checkpoint, Checkpoint).config_fingerprint == expected


def test_untrained_checkpoint_does_not_block_changed_settings(job, logs, baseline):
    stop_event = threading.Event()
    stop_event.set()
    job.write_logs(*logs).set(features=FEATURES | {"numeric": []}).run(stop_event=stop_event)
    assert (job.state / "checkpoint").exists()
    assert get_outcome(job.set(features=FEATURES).run()) == get_outcome(baseline)
