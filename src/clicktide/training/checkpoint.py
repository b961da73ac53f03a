"""The checkpoint: all that a run needs, together with the logs, to continue as if it had never stopped."""

import json
import shlex
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from clicktide.config.objectives import CLICK
from clicktide.config.pipeline import PipelineConfig
from clicktide.config.sources import RowFilter
from clicktide.core.errors import CorruptFileError, IncompatibleCheckpointError
from clicktide.ingest.offsets import LogOffsets
from clicktide.learners.learner import LearnerState
from clicktide.storage.container import ContainerFormat
from clicktide.training.checkpoint_migrations import MIGRATIONS

CHECKPOINT_FORMAT = ContainerFormat("checkpoint", 2, MIGRATIONS)
_CHANGEABLE_SETTINGS = {"join.lateness", "join.capture"}


class Checkpoint(Struct):
    """The content of a checkpoint file.

    Attributes:
        config_fingerprint: The settings that must not change when the job resumes, by dotted name.
        offsets: How far each log has been read.
        learner: The state of labeling and of every model.
        file_lengths: The length of each append-only file, to which it is truncated when the job resumes.
        replay_until: The watermark that the job had reached before it last went back. It publishes nothing before that.
        needs_exact_plan: Whether the finite run that wrote it has found that sampling cannot plan its reads.
    """

    config_fingerprint: dict[str, Any] = field(name="recipe")
    offsets: dict[str, LogOffsets] = field(name="positions", default_factory=dict)
    learner: LearnerState = field(name="learner", default_factory=LearnerState)
    file_lengths: dict[str, int] = field(name="file_lengths", default_factory=dict)
    replay_until: int = field(name="replay_until", default=0)
    needs_exact_plan: bool = field(name="needs_exact_plan", default=False)


def compute_config_fingerprint(pipeline: PipelineConfig) -> dict[str, Any]:
    """Return the settings of `pipeline` on which the meaning of the learned state depends, by dotted name."""
    other_objectives = [objective for objective in pipeline.resolved_objectives if objective.name != CLICK]
    sections: dict[str, object] = {"features": pipeline.features, "join": pipeline.join, "learner": pipeline.learner}
    for objective in other_objectives:
        sections[f"objectives.{objective.name}"] = {
            "log": objective.log_name,
            "window": objective.join.window,
            "wait": objective.join.wait,
            "keep_negatives": objective.join.keep_negatives,
            "amount": objective.amount,
        }
    fingerprint = {
        "objectives": [objective.name for objective in other_objectives],
        "ranker": msgspec.to_builtins(pipeline.ranker, enc_hook=int),
        "nmf": msgspec.to_builtins(pipeline.nmf, enc_hook=int),
    }
    for section, values in msgspec.to_builtins(sections, enc_hook=int).items():
        fingerprint |= {f"{section}.{key}": value for key, value in values.items()}
    fingerprint |= compute_column_settings(pipeline)
    return {name: value for name, value in fingerprint.items() if name not in _CHANGEABLE_SETTINGS}


def compute_column_settings(pipeline: PipelineConfig) -> dict[str, str]:
    """Return the `id`, `time` and `where` settings of `pipeline`, by dotted name. A change to them may be a rename."""
    settings = {}
    for name in dict.fromkeys([*pipeline.log_names, *pipeline.objectives]):
        section = f"objectives.{name}" if name in pipeline.objectives else name
        source = pipeline.get_source(name)
        settings[f"{section}.where"] = _format_row_filter(source.where)
        if name in pipeline.log_names:
            settings |= {f"{section}.id": source.id, f"{section}.time": source.time}
    return settings


def load_checkpoint(path: Path, pipeline: PipelineConfig) -> Checkpoint:
    """Return the checkpoint at `path`, or that of an untrained job if there is no such file.

    A checkpoint that has learned nothing is also replaced by an empty one if the settings have changed.

    Raises:
        CorruptFileError: The file is truncated or corrupt.
        FormatVersionError: A newer release wrote it.
        IncompatibleCheckpointError: It was trained with other settings than those of `pipeline`.
    """
    fingerprint = compute_config_fingerprint(pipeline)
    empty_checkpoint = Checkpoint(fingerprint, {log_name: LogOffsets() for log_name in pipeline.log_names})
    if not path.exists():
        return empty_checkpoint
    remedy = f"To train from scratch, point `models` and `state` at new directories, or delete {path.parent}."
    try:
        checkpoint = CHECKPOINT_FORMAT.read(path, Checkpoint)
    except CorruptFileError as error:
        raise CorruptFileError(f"{error} {remedy}") from None
    changes = describe_changes(checkpoint.config_fingerprint, fingerprint)
    if not changes:
        return checkpoint
    if not checkpoint.learner.resume_point.max_watermark:
        empty_checkpoint.learner.excluded_ranges = checkpoint.learner.excluded_ranges
        return empty_checkpoint
    if not describe_changes(checkpoint.config_fingerprint | compute_column_settings(pipeline), fingerprint):
        remedy += f" If the settings still select the same rows, run: clicktide accept {shlex.quote(pipeline.file)}"
    raise IncompatibleCheckpointError(f"Cannot resume from {path}: {'; '.join(changes)}. {remedy}")


def describe_changes(stored: dict[str, Any], current: dict[str, Any], prefix: str = "") -> list[str]:
    """Return a phrase for each setting that differs between the fingerprints `stored` and `current`.

    `prefix` precedes each name. A setting that only one of the two knows is ignored.
    """
    changes = []
    for name, stored_value in stored.items():
        current_value = current.get(name, stored_value)
        if isinstance(stored_value, dict) and isinstance(current_value, dict):
            changes += describe_changes(stored_value, current_value, f"{prefix}{name}.")
        elif current_value != stored_value:
            changes.append(f"{prefix}{name} was {stored_value} and is now {current_value}")
    return changes


def _format_row_filter(row_filter: RowFilter) -> str:
    """Return `row_filter` as text that does not depend on the order or the YAML types of its values."""
    values_by_column = {name: values if isinstance(values, list) else [values] for name, values in row_filter.items()}
    texts_by_column = {name: sorted(set(map(str, values))) for name, values in values_by_column.items()}
    return json.dumps(texts_by_column, sort_keys=True, ensure_ascii=False)
