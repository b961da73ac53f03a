"""Load pipeline and blend files into validated config sections. An error names the file and the key."""

import glob
import re
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from clicktide.config.base import normalize_column_name
from clicktide.config.blend import Blend
from clicktide.config.duration import Seconds
from clicktide.config.pipeline import PipelineConfig
from clicktide.config.unknown_keys import reject_unknown_keys
from clicktide.config.yaml_file import read_yaml
from clicktide.core.errors import ConfigError

# Null values are removed this many levels below the top. Deeper ones, as in a `where` filter, are validated as values.
_NULL_REMOVAL_DEPTH = 2
# The terms that messages use for msgspec's type names.
_TYPE_DESCRIPTIONS = {"`array`": "a list", "`object`": "a section", "`str`": "text"}


def load_pipeline(path: Path) -> PipelineConfig:
    """Return the pipeline in the YAML file at `path`, with its paths made absolute from the file's directory.

    Raises:
        ConfigError: The file is not a valid pipeline.
        OSError: The file cannot be read.

    >>> load_pipeline(Path("pipeline.yaml")).models == str(Path("models").absolute())
    True
    """
    pipeline = parse_pipeline(read_yaml(path), str(path))
    pipeline.file = str(path.absolute())
    _resolve_paths(pipeline, path.absolute().parent)
    return pipeline


def load_blend(path: Path) -> Blend:
    """Return the blend in the YAML file at `path`, with its arms' paths made absolute from the file's directory.

    Raises:
        ConfigError: The file is not a valid blend.
        OSError: The file cannot be read.

    >>> _ = Path("example.yaml").write_text("exponents: {like: 0.5}")
    >>> load_blend(Path("example.yaml")).exponents
    {'like': 0.5}
    """
    blend = convert_config(read_yaml(path), Blend, str(path))
    for arm in blend.arms.values():
        if arm.models and "://" not in arm.models:
            arm.models = str(path.absolute().parent / Path(arm.models).expanduser())
    return blend


def parse_pipeline(document: Any, source_name: str) -> PipelineConfig:
    """Convert the parsed YAML or JSON `document` to a pipeline. Its paths are not changed.

    Raises:
        ConfigError: The document is not a valid pipeline. The message starts with `source_name`.
    """
    if not isinstance(document, dict):
        raise ConfigError(f"{source_name}: expected the keys impressions, clicks, features and models.")
    if isinstance(document.get("objectives"), list | dict):
        document = document | {"objectives": _expand_objectives(document["objectives"])}
    pipeline = convert_config(document, PipelineConfig, source_name)
    for log_name in pipeline.log_names:
        source = pipeline.get_source(log_name)
        validate_locale_setting("encoding", source.encoding, f"{source_name}: {log_name}.encoding")
        validate_locale_setting("timezone", source.timezone, f"{source_name}: {log_name}.timezone")
    return pipeline


def convert_config[T](document: Any, schema: type[T], source_name: str) -> T:
    """Convert the parsed YAML `document` to the section type `schema`.

    Raises:
        ConfigError: A key is unknown or missing, or a value is invalid. The message starts with `source_name`.

    >>> from clicktide.config.join import JoinConfig
    >>> convert_config({"window": "2m"}, JoinConfig, "ads.yaml").window
    120
    """
    if not isinstance(document, dict):
        raise ConfigError(f"{source_name}: expected keys with values.")
    document = _remove_null_values(document, _NULL_REMOVAL_DEPTH)
    reject_unknown_keys(document, schema, source_name)
    try:
        return msgspec.convert(document, schema, strict=False, dec_hook=lambda _, value: Seconds.parse(value))
    except msgspec.ValidationError as error:
        raise ConfigError(f"{source_name}: {_format_validation_error(error)}") from None


def validate_locale_setting(kind: str, value: str, setting_name: str) -> None:
    """Raise `ConfigError`, naming `setting_name`, unless `value` is a known `kind`: "timezone" or "encoding"."""
    try:
        if kind == "timezone":
            ZoneInfo(value)
        else:
            "".encode(value)
    except LookupError, ValueError, OSError:
        raise ConfigError(f"{setting_name}: {value!r} is not a known {kind}.") from None


def _expand_objectives(objectives: list[Any] | dict[Any, Any]) -> dict[str, Any]:
    """Return a section for each normalized name. An objective may be written as a name alone, to use all defaults."""
    if isinstance(objectives, list):
        objectives = dict.fromkeys(map(str, objectives))
    return {normalize_column_name(str(name)): section or {} for name, section in objectives.items()}


def _remove_null_values(document: dict[str, Any], depth: int) -> dict[str, Any]:
    """Remove the keys without a value, such as a section that is all commented out, so that their defaults apply."""
    result = {}
    for key, value in document.items():
        if depth and isinstance(value, dict):
            result[key] = _remove_null_values(value, depth - 1)
        elif value is not None:
            result[key] = value
    return result


def _format_validation_error(error: msgspec.ValidationError) -> str:
    """Return msgspec's message as `key.path: cause.`, in the terms of a YAML file."""
    cause, _, key_path = str(error).partition(" - at `$.")
    if missing_key := re.fullmatch(r"Object missing required field `(.*)`", cause):
        cause = f"the key {missing_key[1]!r} is missing"
    else:
        for type_name, description in _TYPE_DESCRIPTIONS.items():
            cause = cause.replace(type_name, description)
    return f"{key_path.rstrip('`')}: {cause}." if key_path else f"{cause}."


def _resolve_paths(pipeline: PipelineConfig, base_directory: Path) -> None:
    """Make the log patterns, `models` and `state` absolute, in place, and fill in the default of `state`."""
    escaped_directory = glob.escape(str(base_directory))
    for log_name in pipeline.log_names:
        source = pipeline.get_source(log_name)
        source.path = [str(escaped_directory / Path(pattern).expanduser()) for pattern in source.patterns]

    model_directory = base_directory / Path(pipeline.models).expanduser()
    # Two pipelines whose model directories are siblings must get different state directories.
    state_name = "state" if model_directory.name == "models" else f"{model_directory.name}-state"
    state_directory = model_directory.with_name(state_name)
    if pipeline.state:
        state_directory = base_directory / Path(pipeline.state).expanduser()
    pipeline.models = str(model_directory)
    pipeline.state = str(state_directory)
