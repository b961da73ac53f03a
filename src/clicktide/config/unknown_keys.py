"""Reject keys that a schema does not define. In a file that a user wrote, such a key is a typing error."""

from typing import Any

from msgspec import inspect

from clicktide.core.errors import ConfigError, format_suggestion


def reject_unknown_keys(document: Any, schema: type, source_name: str) -> None:
    """Raise `ConfigError` for the first key of `document`, at any depth, that the struct type `schema` lacks.

    >>> from clicktide.config.join import JoinConfig
    >>> reject_unknown_keys({"windw": "1m"}, JoinConfig, "ads.yaml")
    Traceback (most recent call last):
    clicktide.core.errors.ConfigError: ads.yaml: unknown key 'windw'. Did you mean 'window'?
    """
    _check_keys(document, inspect.type_info(schema), source_name, ())


def _check_keys(value: Any, schema: inspect.Type, source_name: str, path: tuple[str, ...]) -> None:
    if not isinstance(value, dict):
        return
    match schema:
        case inspect.UnionType():
            for member in schema.types:
                _check_keys(value, member, source_name, path)
        case inspect.DictType():
            for key, item in value.items():
                _check_keys(item, schema.value_type, source_name, (*path, str(key)))
        case inspect.StructType():
            field_types = {field.encode_name: field.type for field in schema.fields}
            for key, item in value.items():
                if key not in field_types:
                    location = f"{source_name}: {'.'.join(path)}" if path else source_name
                    raise ConfigError(f"{location}: unknown key {key!r}.{format_suggestion(str(key), field_types)}")
                _check_keys(item, field_types[key], source_name, (*path, key))
