"""Durations as users write them, such as `30s` or `2 hours`."""

import re

from clicktide.core.time_format import DAY, HOUR, MINUTE

_DURATION_PATTERN = re.compile(
    r"(?P<number>\d+(?:\.\d+)?) ?(?P<unit>s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)?"
)
_SECONDS_BY_UNIT_INITIAL = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY}
_MAX_SECONDS = 90 * DAY
_ROUNDING_DIGITS = 6  # removes floating-point error: 1.1 * 3600 is not exactly 3960


class Seconds(int):
    """A duration in whole seconds, which is the time resolution of the join."""

    @classmethod
    def parse(cls, raw_value: object) -> Seconds:
        """Return the duration that `raw_value` states as a number and a unit. The default unit is seconds.

        Raises:
            ValueError: `raw_value` is not a whole number of seconds from 0 to 90 days.

        >>> Seconds.parse("1.5m"), Seconds.parse("2 hours"), Seconds.parse(30)
        (90, 7200, 30)
        """
        if match := _DURATION_PATTERN.fullmatch(str(raw_value).strip().lower()):
            unit = match["unit"] or "s"
            seconds = round(float(match["number"]) * _SECONDS_BY_UNIT_INITIAL[unit[0]], _ROUNDING_DIGITS)
            if seconds <= _MAX_SECONDS and seconds.is_integer():
                return cls(seconds)
        raise ValueError(f"Expected whole seconds up to 90d, such as 30s, 10m or 2h, got {raw_value!r}")
