"""Undo bad training: restore an earlier checkpoint, from which the logs are learned again."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from clicktide.config.pipeline import PipelineConfig
from clicktide.core.errors import ClicktideError, ConfigError, CorruptFileError, FormatVersionError, LockedError
from clicktide.core.time_format import format_time
from clicktide.registry.model_registry import ModelRegistry
from clicktide.storage.atomic import write_atomically
from clicktide.storage.json_format import JsonFormat
from clicktide.storage.locks import acquire_file_lock, lock_directory
from clicktide.training.checkpoint import CHECKPOINT_FORMAT, Checkpoint, load_checkpoint
from clicktide.training.history import CheckpointHistory
from clicktide.training.state_directory import StateDirectory

_logger = logging.getLogger(__name__)

REWIND_FORMAT = JsonFormat("rewind", 1)


class RewindRequest(Struct):
    """An operator's request to undo training.

    Attributes:
        target_second: The job resumes from the latest checkpoint at or before this second.
        excluded_ranges: Ranges [start, end) of seconds that must never be learned.
        format: The version of the file format.
    """

    target_second: int = field(name="to")
    excluded_ranges: list[tuple[int, int]] = field(name="excluded", default_factory=list)
    format: int = field(name="format", default=REWIND_FORMAT.version)


def request_rewind(pipeline: PipelineConfig, request: RewindRequest) -> bool:
    """Validate and record `request`, and apply it unless a job is running.

    Args:
        pipeline: The settings of the job to rewind.
        request: The request. Its `target_second` is lowered to the start of its earliest excluded range.

    Returns:
        True if the rewind was applied. False if a running job holds the state directory's lock; that job applies it.

    Raises:
        ConfigError: The history has no checkpoint at or before the target, or a checkpoint has other settings.
        StorageError: That checkpoint is corrupt, a checkpoint is from a newer release, or a file cannot be written.

    >>> from clicktide.config.loader import load_pipeline
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> request_rewind(pipeline, RewindRequest(target_second=1_767_225_600))
    True
    >>> load_checkpoint(StateDirectory.from_pipeline(pipeline).checkpoint, pipeline).learner.resume_point.max_watermark
    0
    """
    state = StateDirectory.from_pipeline(pipeline)
    request.target_second = min([request.target_second, *(start for start, _ in request.excluded_ranges)])
    checkpoint_path = _require_checkpoint(state, request.target_second)
    checkpoint = load_checkpoint(checkpoint_path, pipeline)  # raises before an invalid request is recorded
    with suppress(CorruptFileError):
        load_checkpoint(state.checkpoint, pipeline)
    _record_request(state, request)
    try:
        with lock_directory(state.path):
            apply_pending_rewind(pipeline, loaded_checkpoints={checkpoint_path: checkpoint})
    except LockedError:
        return False
    return True


def read_pending_rewind(state: StateDirectory) -> RewindRequest | None:
    """Return the request in `state` that has not been applied yet, or None.

    Raises:
        StorageError: The request file is corrupt or from a newer release.
    """
    if not state.rewind_request.exists():
        return None
    return REWIND_FORMAT.decode(state.rewind_request.read_bytes(), RewindRequest, str(state.rewind_request))


def apply_pending_rewind(pipeline: PipelineConfig, loaded_checkpoints: Mapping[Path, Checkpoint] | None = None) -> None:
    """Apply the recorded rewind request, if there is one. The caller must hold the state directory's lock.

    The request is deleted last, so a rewind that a crash interrupts is repeated.

    Args:
        pipeline: The settings of the job to rewind.
        loaded_checkpoints: Checkpoints of the history that the caller has already loaded, by path. If the request
            selects one of them, that object is modified and its file is not read again.

    Raises:
        IncompatibleCheckpointError: The selected checkpoint was trained with other settings.
        StorageError: The request or that checkpoint cannot be decoded, or a file cannot be written.
    """
    state = StateDirectory.from_pipeline(pipeline)
    with acquire_file_lock(state.rewind_request):  # a request that is recorded meanwhile must not be deleted
        request = read_pending_rewind(state)
        if request is None:
            return
        if checkpoint_path := CheckpointHistory(state).find_latest_checkpoint(request.target_second):
            checkpoint = (loaded_checkpoints or {}).get(checkpoint_path) or load_checkpoint(checkpoint_path, pipeline)
            _apply_request(pipeline, checkpoint, request)
        state.rewind_request.unlink()


def restore_checkpoint(state: StateDirectory, checkpoint: Checkpoint) -> None:
    """Make the earlier `checkpoint` the latest one in `state`. The caller must hold that directory's lock.

    Later checkpoints are deleted first, so that after a crash the history contains none that the job has abandoned.
    """
    state.run_start_checkpoint.unlink(missing_ok=True)
    CheckpointHistory(state).delete_checkpoints(min_watermark=checkpoint.learner.resume_point.max_watermark + 1)
    CHECKPOINT_FORMAT.write(state.checkpoint, checkpoint)


def describe_checkpoint(checkpoint: Checkpoint) -> str:
    """Return a phrase that names `checkpoint` by its watermark."""
    watermark = checkpoint.learner.resume_point.max_watermark
    return f"the checkpoint of {format_time(watermark)}" if watermark else "the start"


def _require_checkpoint(state: StateDirectory, target_second: int) -> Path:
    """Return the path of the latest checkpoint at or before `target_second`, or raise `ConfigError`."""
    history = CheckpointHistory(state)
    if checkpoint_path := history.find_latest_checkpoint(target_second):
        return checkpoint_path
    if earliest_watermark := history.get_earliest_watermark():
        explanation = f"The earliest is from {format_time(earliest_watermark)}."
    else:
        explanation = "No job has trained in that directory."
    raise ConfigError(f"{state.path} has no checkpoint from {format_time(target_second)} or before. {explanation}")


def _record_request(state: StateDirectory, request: RewindRequest) -> None:
    """Write `request`, merged with the pending request if there is one."""
    with acquire_file_lock(state.rewind_request):
        if pending := read_pending_rewind(state):
            request = RewindRequest(
                target_second=min(request.target_second, pending.target_second),
                excluded_ranges=pending.excluded_ranges + request.excluded_ranges,
            )
        write_atomically(state.rewind_request, msgspec.json.encode(request))


def _apply_request(pipeline: PipelineConfig, checkpoint: Checkpoint, request: RewindRequest) -> None:
    """Make `checkpoint` the latest one, delete the later ones, and withdraw the model versions after the target."""
    state = StateDirectory.from_pipeline(pipeline)
    latest_ranges = _read_excluded_ranges(state.checkpoint, pipeline)
    excluded_ranges = {*checkpoint.learner.excluded_ranges, *request.excluded_ranges, *latest_ranges}
    checkpoint.learner.excluded_ranges = sorted(excluded_ranges)
    checkpoint.replay_until = 0
    restore_checkpoint(state, checkpoint)
    models_directory = Path(pipeline.models)
    if models_directory.is_dir():
        reason = f"rewound to {format_time(request.target_second)}"
        ModelRegistry(models_directory).withdraw_versions_after(request.target_second, reason)
    _logger.warning("Rewound to %s.", describe_checkpoint(checkpoint))


def _read_excluded_ranges(checkpoint_path: Path, pipeline: PipelineConfig) -> list[tuple[int, int]]:
    """Return the excluded ranges of the checkpoint at `checkpoint_path`, or none if it is missing or corrupt."""
    try:
        return load_checkpoint(checkpoint_path, pipeline).learner.excluded_ranges
    except FormatVersionError:
        raise  # the checkpoint is intact, so it must not be replaced
    except ClicktideError:
        _logger.warning(
            "Cannot load %s, so the time ranges that were excluded after the restored checkpoint are lost.",
            checkpoint_path,
        )
        return []
