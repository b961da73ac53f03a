"""Accept new `id`, `time` and `where` settings for a trained job, after a rename that selects the same rows."""

from clicktide.config.pipeline import PipelineConfig
from clicktide.core.errors import ConfigError, CorruptFileError
from clicktide.storage.locks import lock_directory
from clicktide.training.checkpoint import CHECKPOINT_FORMAT, Checkpoint, compute_column_settings, describe_changes
from clicktide.training.state_directory import StateDirectory


def accept_column_settings(pipeline: PipelineConfig) -> list[str]:
    """Store the column settings of `pipeline` in all of its checkpoints, and return a phrase for each change.

    Raises:
        ConfigError: The job has no checkpoint.
        StorageError: The job is running, or its checkpoint cannot be read or written.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> accept_column_settings(load_pipeline(Path("pipeline.yaml")))
    []
    """
    state = StateDirectory.from_pipeline(pipeline)
    if not state.checkpoint.exists():
        raise ConfigError(f"{state.path} has no checkpoint, so the job can run with any settings.")
    settings = compute_column_settings(pipeline)
    with lock_directory(state.path):
        changes = describe_changes(CHECKPOINT_FORMAT.read(state.checkpoint, Checkpoint).config_fingerprint, settings)
        if not changes:
            return []
        history_paths = map(state.get_history_checkpoint, state.list_history_watermarks())
        # The latest checkpoint is last, so that an interrupted command can be repeated.
        for path in [*history_paths, state.run_start_checkpoint, state.checkpoint]:
            try:
                checkpoint = CHECKPOINT_FORMAT.read(path, Checkpoint)
            except FileNotFoundError, CorruptFileError:
                continue
            checkpoint.config_fingerprint |= settings
            CHECKPOINT_FORMAT.write(path, checkpoint)
    return changes
