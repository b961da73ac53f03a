"""Time units in seconds, and the text form of timestamps and durations in messages and files."""

from datetime import UTC, datetime

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_UNITS_DESCENDING = (("d", DAY), ("h", HOUR), ("m", MINUTE))
_MIN_UNIT_FRACTION = 0.9995  # a duration just below a unit is rounded up to it: 59.99 s is `1m`, not `60s`


def format_time(second: float) -> str:
    """Return the Unix time `second` in ISO 8601 format, in UTC and without a fraction.

    >>> format_time(DAY + 0.5)
    '1970-01-02T00:00:00Z'
    """
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_duration(seconds: float) -> str:
    """Return `seconds` in the largest unit that it reaches, with at most one decimal.

    >>> [format_duration(seconds) for seconds in (8.31, 60, 101, 5400, 86_400)]
    ['8.3s', '1m', '1.7m', '1.5h', '1d']
    """
    for suffix, unit_seconds in _UNITS_DESCENDING:
        if seconds >= _MIN_UNIT_FRACTION * unit_seconds:
            return f"{round(seconds / unit_seconds, 1):g}{suffix}"
    return f"{round(seconds, 1):g}s"
