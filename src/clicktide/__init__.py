"""Real-time ad click prediction from raw impression and click logs."""

from clicktide.core.errors import (
    ClicktideError,
    ConfigError,
    CorruptFileError,
    FormatVersionError,
    IncompatibleCheckpointError,
    InputError,
    InvalidRequestError,
    LockedError,
    MissingDependencyError,
    ModelNotFoundError,
    SourceUnavailableError,
    StorageError,
    StormError,
)
lazy from clicktide.experiments.study import Study
lazy from clicktide.serving.scorer import Scorer

__version__ = "0.2.0"
__all__ = [
    "ClicktideError",
    "ConfigError",
    "CorruptFileError",
    "FormatVersionError",
    "IncompatibleCheckpointError",
    "InputError",
    "InvalidRequestError",
    "LockedError",
    "MissingDependencyError",
    "ModelNotFoundError",
    "Scorer",
    "SourceUnavailableError",
    "StorageError",
    "StormError",
    "Study",
]
