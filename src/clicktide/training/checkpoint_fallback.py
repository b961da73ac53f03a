"""Resume from the history when the latest checkpoint is corrupt."""

import logging
from contextlib import suppress
from pathlib import Path

from clicktide.config.pipeline import PipelineConfig
from clicktide.core.errors import CorruptFileError
from clicktide.registry.model_registry import ModelRegistry
from clicktide.storage.atomic import write_atomically
from clicktide.training.checkpoint import Checkpoint, load_checkpoint
from clicktide.training.rewind import restore_checkpoint
from clicktide.training.state_directory import StateDirectory

_logger = logging.getLogger(__name__)


def load_newest_valid_checkpoint(pipeline: PipelineConfig) -> tuple[Path, Checkpoint]:
    """Return the path and the content of the checkpoint of `pipeline`, or of the newest valid one in its history.

    Raises:
        CorruptFileError: All of them are corrupt.
        FormatVersionError: A newer release wrote the newest valid one.
        IncompatibleCheckpointError: It was trained with other settings.
    """
    state = StateDirectory.from_pipeline(pipeline)
    try:
        return state.checkpoint, load_checkpoint(state.checkpoint, pipeline)
    except CorruptFileError:
        for path in map(state.get_history_checkpoint, reversed(state.list_history_watermarks())):
            with suppress(CorruptFileError):
                return path, load_checkpoint(path, pipeline)
        raise


def recover_checkpoint(pipeline: PipelineConfig) -> Checkpoint:
    """Return the newest valid checkpoint of `pipeline`, and restore it if it is from the history.

    The caller must hold the state directory's lock. The errors are those of `load_newest_valid_checkpoint`.

    >>> from clicktide.config.loader import load_pipeline
    >>> _ = Path("state/checkpoint").replace("saved"), Path("state/checkpoint").write_bytes(b"corrupt")
    >>> recover_checkpoint(load_pipeline(Path("pipeline.yaml"))).replay_until > 0
    True
    """
    state = StateDirectory.from_pipeline(pipeline)
    path, checkpoint = load_newest_valid_checkpoint(pipeline)
    if path == state.checkpoint:
        return checkpoint
    write_atomically(state.corrupt_checkpoint, state.checkpoint.read_bytes())
    if versions := ModelRegistry(Path(pipeline.models)).load_manifest().list_servable_versions():
        checkpoint.replay_until = int(versions[0].metadata.learned_until_timestamp)
    restore_checkpoint(state, checkpoint)
    _logger.warning(
        "%s is corrupt, so the job resumes from %s. The corrupt file is kept as %s.",
        state.checkpoint,
        path,
        state.corrupt_checkpoint.name,
    )
    return checkpoint
