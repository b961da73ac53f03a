"""The exceptions that clicktide raises, and helpers that format their messages.

A message names the file, line or key, and the cause. The class tells a caller what to do about it.
"""

from collections.abc import Iterable
lazy from difflib import get_close_matches


class ClicktideError(Exception):
    """Base class of every expected failure. The command line prints its message without a traceback."""


class ConfigError(ClicktideError):
    """A pipeline file, a blend, a command-line option or a study setting is invalid. Correct the setting."""


class IncompatibleCheckpointError(ConfigError):
    """The pipeline's settings differ from those of the checkpoint. Restore them, or train in a new directory."""


class InputError(ClicktideError):
    """A log or another data file cannot be used. Correct the file, or the settings that describe its format."""


class InvalidRequestError(ClicktideError):
    """A value that was passed to `Scorer` or `Study` is invalid. Other calls are not affected."""


class ModelNotFoundError(ClicktideError):
    """There is no servable version, or the version lacks the requested model. Retry after the next publication."""


class StorageError(ClicktideError):
    """A directory or a remote store cannot be read or written. A retry may succeed."""


class CorruptFileError(StorageError):
    """A stored file is truncated, fails its checksum or does not match its schema. Use another version of it."""


class FormatVersionError(StorageError):
    """A stored file was written by a newer release. It is intact and must not be overwritten: upgrade clicktide."""


class LockedError(StorageError):
    """Another process holds the lock on a directory. Stop that process, or retry after it ends."""


class SourceUnavailableError(ClicktideError):
    """A log cannot be read at the moment. A running job pauses and retries."""


class MissingDependencyError(ClicktideError):
    """An optional package or an external program is not installed."""

    @classmethod
    def from_extra(cls, feature: str, extra: str) -> MissingDependencyError:
        """Return the error for `feature`, whose packages are installed by the `extra` of `setup.cfg`."""
        return cls(f"{feature} requires the `{extra}` extra. In clicktide's clone, run: pip install '.[{extra}]'")


class StormError(ClicktideError):
    """Storm or a topology component failed to start or to keep running."""


def format_error(error: Exception) -> str:
    """Return the message to show for `error`. That of an `OSError` starts with the file name."""
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    return str(error)


def escape_unprintable(value: object) -> str:
    """Return `value` as text with its control characters escaped, so that log data cannot control a terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(value))


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the entry of `valid_names` closest to `name`, or "" if none is close.

    >>> format_suggestion("windw", ["window", "wait"])
    " Did you mean 'window'?"
    """
    matches = get_close_matches(name.lower(), list(valid_names), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def require_objectives(
    required: Iterable[str], available: list[str], owner: str, error_type: type[ClicktideError]
) -> None:
    """Raise `error_type` if a name in `required` is not in `available`. `owner` starts the message."""
    for name in required:
        if name not in available:
            suggestion = format_suggestion(name, available)
            raise error_type(f"{owner} has no objective {name[:40]!r}.{suggestion} It has {', '.join(available)}.")
