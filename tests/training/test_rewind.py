"""The checkpoint history, and the validation and recording of rewind requests."""

import threading
from dataclasses import replace

import pytest

from clicktide.config.loader import load_pipeline
from clicktide.core.errors import ConfigError, CorruptFileError, FormatVersionError, IncompatibleCheckpointError
from clicktide.core.time_format import DAY, HOUR
from clicktide.storage.locks import lock_directory
from clicktide.training import rewind
from clicktide.training.checkpoint import CHECKPOINT_FORMAT, load_checkpoint
from clicktide.training.history import CheckpointHistory
from clicktide.training.rewind import RewindRequest, read_pending_rewind, request_rewind
from clicktide.training.state_directory import StateDirectory
from support import FEATURES, START_SECOND

AFTER_LOGS_SECOND = START_SECOND + 2 * DAY


@pytest.fixture
def pipeline(job, logs):
    """The settings of a finished job, whose history has a checkpoint from the start and a later one."""
    job.write_logs(*logs).run()
    return load_pipeline(job.file)


@pytest.fixture
def state(pipeline):
    return StateDirectory.from_pipeline(pipeline)


def test_history_keeps_the_last_checkpoint_of_each_hour_for_a_day_and_of_each_day_for_a_week(tmp_path):
    state = StateDirectory(tmp_path)
    history = CheckpointHistory(state)
    state.checkpoint.touch()
    for watermark in range(START_SECOND + 600, START_SECOND + 10 * DAY, 1200):
        history.retain_checkpoint(state.checkpoint, watermark)
    end_hours = [*range(3 * 24, 9 * 24, 24), *range(9 * 24, 10 * 24 + 1)]
    assert state.list_history_watermarks() == [START_SECOND + hour * HOUR - 600 for hour in end_hours]


def test_rewind_of_a_stopped_job_loads_the_restored_checkpoint_once(pipeline, state, monkeypatch):
    loaded_paths = []

    def record_load(path, pipeline):
        loaded_paths.append(path)
        return load_checkpoint(path, pipeline)

    monkeypatch.setattr(rewind, "load_checkpoint", record_load)
    assert request_rewind(pipeline, RewindRequest(START_SECOND))
    assert loaded_paths.count(state.get_history_checkpoint(0)) == 1
    assert load_checkpoint(state.checkpoint, pipeline).learner.resume_point.max_watermark == 0
    assert read_pending_rewind(state) is None


def test_pending_request_with_an_earlier_target_selects_the_checkpoint(pipeline, state):
    assert CheckpointHistory(state).find_latest_checkpoint(AFTER_LOGS_SECOND) != state.get_history_checkpoint(0)
    excluded_range = (START_SECOND, START_SECOND + 60)
    with lock_directory(state.path):
        assert not request_rewind(pipeline, RewindRequest(START_SECOND, [excluded_range]))
    assert request_rewind(pipeline, RewindRequest(AFTER_LOGS_SECOND))
    learner_state = load_checkpoint(state.checkpoint, pipeline).learner
    assert learner_state.resume_point.max_watermark == 0
    assert learner_state.excluded_ranges == [excluded_range]


def test_request_without_a_checkpoint_is_not_recorded(job):
    with pytest.raises(ConfigError, match="has no checkpoint"):
        request_rewind(load_pipeline(job.file), RewindRequest(START_SECOND))
    assert not job.state.exists()


def test_request_for_a_corrupt_checkpoint_is_not_recorded(pipeline, state):
    state.get_history_checkpoint(0).write_bytes(b"corrupt")
    with pytest.raises(CorruptFileError):
        request_rewind(pipeline, RewindRequest(START_SECOND))
    assert read_pending_rewind(state) is None


def test_request_with_other_settings_is_not_recorded_for_a_running_job(job, state):
    changed_pipeline = load_pipeline(job.set(features=FEATURES | {"numeric": []}).file)
    with lock_directory(state.path), pytest.raises(IncompatibleCheckpointError):
        request_rewind(changed_pipeline, RewindRequest(START_SECOND))
    assert read_pending_rewind(state) is None


def test_rewind_does_not_replace_a_checkpoint_of_a_newer_release(pipeline, state):
    newer_format = replace(CHECKPOINT_FORMAT, version=CHECKPOINT_FORMAT.version + 1)
    newer_format.write(state.checkpoint, load_checkpoint(state.checkpoint, pipeline))
    content = state.checkpoint.read_bytes()
    with pytest.raises(FormatVersionError):
        request_rewind(pipeline, RewindRequest(START_SECOND))
    assert state.checkpoint.read_bytes() == content
    assert read_pending_rewind(state) is None


def test_request_recorded_while_another_is_applied_stays_pending(pipeline, state, monkeypatch):
    second_request = RewindRequest(START_SECOND, [(START_SECOND, START_SECOND + 60)])
    operator = threading.Thread(target=rewind._record_request, args=(state, second_request))

    def record_second_request(*_):
        operator.start()
        operator.join(timeout=0.2)

    monkeypatch.setattr(rewind, "_apply_request", record_second_request)
    assert request_rewind(pipeline, RewindRequest(START_SECOND))
    operator.join()
    assert read_pending_rewind(state) == second_request


def test_stray_files_in_the_state_directory_are_ignored(tmp_path):
    state = StateDirectory(tmp_path)
    state.skips.mkdir()
    for name in ("clicks.120", "clicks.90", "clicks.120.bak", "clicks.", "likes.30"):
        (state.skips / name).touch()
    assert state.list_skip_end_seconds("clicks") == (90, 120)
