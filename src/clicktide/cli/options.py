"""Parsers for the option values that Typer cannot convert."""

from collections.abc import Callable
from math import isfinite

from clicktide.config.base import normalize_column_name
from clicktide.config.duration import Seconds
from clicktide.core.errors import ConfigError


def parse_number(text: str) -> float:
    """Return the number in `text`, ignoring a trailing percent sign. Raise `ValueError` unless it is finite.

    >>> parse_number(" 2.5%")
    2.5
    """
    value = float(text.strip().removesuffix("%"))
    if not isfinite(value):
        raise ValueError(f"Expected a finite number, got {text!r}")
    return value


def parse_column_name(text: str | None) -> str | None:
    """Return the normalized column name in `text`. None and "" are returned unchanged.

    >>> parse_column_name("Site ID"), parse_column_name(None)
    ('site_id', None)
    """
    return normalize_column_name(text) if text else text


def parse_duration(option_name: str, text: str | None, min_seconds: int = 1) -> int | None:
    """Return the duration in `text` in seconds, or None if `text` is None or empty.

    Raises:
        ConfigError: `text` is not a duration of at least `min_seconds`. The message starts with `option_name`.

    >>> parse_duration("--max-age", "10m")
    600
    """
    if not text:
        return None
    try:
        seconds = int(Seconds.parse(text))
    except ValueError as error:
        raise ConfigError(f"{option_name}: {error}.") from None
    if seconds < min_seconds:
        raise ConfigError(f"{option_name}: Expected at least {min_seconds}s, got {text!r}.")
    return seconds


def parse_assignments[T](
    option_name: str, texts: list[str] | None, example: str, parse_value: Callable[[str], T]
) -> dict[str, T]:
    """Return the values of a repeatable option by name. Each of `texts` has comma-separated NAME=VALUE pairs.

    Raises:
        ConfigError: A name is empty or repeated, or `parse_value` raises `ValueError`. The message starts with
            `option_name`, and shows `example` as a valid pair.

    >>> parse_assignments("--weight", ["ctr=1, like=0.5", "cpc=-2%"], "ctr=1", parse_number)
    {'ctr': 1.0, 'like': 0.5, 'cpc': -2.0}
    """
    values: dict[str, T] = {}
    for text in texts or ():
        for pair in text.split(","):
            raw_name, _, raw_value = pair.partition("=")
            name = raw_name.strip()
            if name in values:
                raise ConfigError(f"{option_name}: {pair!r} repeats the name {name!r}.")
            format_message = f"{option_name}: expected a name and a value such as {example}, got {pair!r}."
            if not name:
                raise ConfigError(format_message)
            try:
                values[name] = parse_value(raw_value.strip())
            except ValueError:
                raise ConfigError(format_message) from None
    return values
