"""Parse timestamps in any common format to epoch milliseconds."""

import re

import numpy as np
import polars as pl

from clicktide.core.arrays import Array
from clicktide.core.errors import ConfigError
from clicktide.formats.number_syntax import MAX_EXCERPT_LENGTH
from clicktide.formats.numbers import parse_numbers

INVALID_TIME = -1

_END_OF_RANGE_MS = 4_102_444_800_000  # 2100-01-01
_DAY_MS = 86_400_000
_UNITS_PER_MS = {"s": 1e-3, "ms": 1, "us": 1_000, "ns": 1_000_000}

# An epoch time without a configured unit is in the finest unit whose minimum it reaches. Each is in March 1973.
_MIN_MILLISECONDS = 10**11
_MIN_MICROSECONDS = 1e14
_MIN_NANOSECONDS = 1e17

# Larger values are clipped to these, which are out of range but do not overflow int64 as milliseconds.
_MAX_EPOCH_VALUE = 9e18
_MAX_EPOCH_SECONDS = 1e12
_MAX_SERIAL_DAYS = 1e6

_EPOCH_SERIAL_DAYS = 25_569  # 1970-01-01 as a spreadsheet's day number
_ROUNDING_TOLERANCE_MS = 5e-4  # 1700000000.123 is stored as a float just below it, and must not lose a millisecond

_GROUPED_EPOCH_PATTERN = r"^\d{1,3}([ ,.'’]\d{3}){3,}$"  # 1,700,000,000
_FOUR_DIGIT_YEAR_PATTERN = r"(^|\D)(19|20)\d\d"
_AMBIGUOUS_DATE_PATTERN = r"\s*\d{1,2}[-/]\d{1,2}[-/]\d{2,4}"

# A Java pattern comes before those that are a prefix of it, because they are matched in this order.
_JAVA_TO_STRFTIME = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMM": "%b",
    "MM": "%m",
    "dd": "%d",
    "HH": "%H",
    "mm": "%M",
    "ss": "%S",
    "SSSSSS": "%6f",
    "SSS": "%3f",
    "XXX": "%#z",
    "Z": "%#z",
    "'T'": "T",
    "'Z'": "Z",
}

_DATE_FORMATS = ("%Y-%m-%dT", "%Y-%m-%d ", "%Y/%m/%d ", "%d.%m.%Y ", "%d/%b/%Y:", "%d %b %Y ", "%d-%b-%Y ")
_TIME_OF_DAY_FORMATS = ("%H:%M:%S%.f", "%H:%M")
_ZONE_FORMATS = ("%#z", "", " %#z")
# These are tried in order. All are unambiguous: 01/02/2024 requires a `time_format`.
_DEFAULT_FORMATS = [
    *(date + time + zone for date in _DATE_FORMATS for time in _TIME_OF_DAY_FORMATS for zone in _ZONE_FORMATS),
    *("%Y%m%dT%H%M%S%.f" + zone for zone in _ZONE_FORMATS),
    "%Y年%m月%d日 %H:%M:%S%.f",
    "%Y年%m月%d日 %H時%M分%S秒",
    "%b %d, %Y %H:%M:%S%.f",
    *(f"{date} %I:%M:%S%.f %p" for date in ("%Y-%m-%d", "%Y/%m/%d", "%b %d, %Y")),
]
_COMPACT_FORMATS = ["%Y%m%d%H%M%S%3f", "%Y%m%d%H%M%S"]


def parse_timestamps(column: pl.Series, time_format: str | None = None, timezone: str = "UTC") -> Array:
    """Return `column` as epoch milliseconds, with `INVALID_TIME` for a value that is not a time from 1970 to 2099.

    Args:
        column: Numbers, strings, dates or datetimes.
        time_format: An epoch unit (`s`, `ms`, `us` or `ns`), `excel` for a spreadsheet's day numbers, or a strftime or
            Java pattern. If None, a number's unit is inferred from its magnitude, and text may have any common
            unambiguous format.
        timezone: The zone of dates and times that have no offset.

    >>> values = ["1700000000", "1700000000000", "2023-11-14T22:13:20Z", "20231114221320000"]
    >>> set(parse_timestamps(pl.Series(values)).tolist())
    {1700000000000}
    """
    if column.dtype.is_temporal():
        datetimes = column if column.dtype == pl.Datetime else column.cast(pl.Datetime, strict=False)
        times_ms = _convert_to_epoch_ms(datetimes, timezone)
    elif time_format == "excel":
        times_ms = _parse_serial_dates(column, timezone)
    elif time_format and time_format not in _UNITS_PER_MS:
        text = column.cast(pl.String).str.strip_chars()
        times_ms = _parse_with_formats(text, _translate_time_format(time_format), timezone)
    else:
        times_ms = _parse_numeric_times(column, time_format, timezone)
        unparsed_rows = np.flatnonzero(times_ms == INVALID_TIME)
        if len(unparsed_rows) and column.dtype == pl.String:
            times_ms[unparsed_rows] = _parse_default_formats(column.gather(unparsed_rows), time_format, timezone)
    return np.where((times_ms >= 0) & (times_ms < _END_OF_RANGE_MS), times_ms, INVALID_TIME)


def describe_timestamp_error(value: object, time_format: str | None) -> str:
    """Return the reason why `parse_timestamps` rejected `value` under `time_format`.

    >>> describe_timestamp_error(" ", None)
    'the time is empty'
    """
    if value is None or not str(value).strip():
        return "the time is empty"
    subject = f"the time {str(value)[:MAX_EXCERPT_LENGTH]!r}"
    if time_format:
        return f"{subject} does not fit the time_format {time_format!r}, or is not from 1970 to 2099"
    if re.match(_AMBIGUOUS_DATE_PATTERN, str(value)):
        return f"{subject} could start with the day or the month; set time_format, such as '%d/%m/%Y %H:%M:%S'"
    return f"{subject} is not an epoch or ISO 8601 time from 1970 to 2099; set time_format if it is another kind"


def parse_time_option(value: str, timezone: str, setting: str) -> int:
    """Return `value`, a time or a date, as epoch milliseconds. Without an offset, it is in `timezone`.

    Raises:
        ConfigError: `value` is not a time. The message names `setting`, the key or option that it came from.

    >>> parse_time_option("2026-01-01", "UTC", "--until")
    1767225600000
    """
    for text in (value, f"{value} 00:00"):
        time_ms = int(parse_timestamps(pl.Series([text]), timezone=timezone)[0])
        if time_ms != INVALID_TIME:
            return time_ms
    raise ConfigError(f"{setting}: {value!r} is not a time such as 2026-01-31T12:00:00Z or 1769860800.")


def _parse_serial_dates(column: pl.Series, timezone: str) -> Array:
    days = pl.Series(parse_numbers(column)[0], nan_to_null=True).clip(0, _MAX_SERIAL_DAYS)
    local_times_ms = ((days - _EPOCH_SERIAL_DAYS) * _DAY_MS).round().cast(pl.Int64)
    return _convert_to_epoch_ms(local_times_ms.cast(pl.Datetime("ms")), timezone)


def _parse_numeric_times(column: pl.Series, unit: str | None, timezone: str) -> Array:
    """Parse epoch times in `unit`. Without one, infer each value's unit, and also accept yyyyMMddHHmmss[SSS]."""
    if column.dtype == pl.Int64 and not column.has_nulls():
        integers = column.to_numpy()
    else:
        integers = column.cast(pl.Int64, strict=False).fill_null(-1).to_numpy()
    if not unit and not column.dtype.is_float() and _is_all_milliseconds(integers):
        return integers.copy()

    floats = column.cast(pl.Float64, strict=False).fill_nan(-1).fill_null(-1).to_numpy().clip(-1, _MAX_EPOCH_VALUE)
    units_per_ms = _UNITS_PER_MS[unit] if unit else _infer_units_per_ms(floats)
    ms_from_seconds = np.floor(floats.clip(max=_MAX_EPOCH_SECONDS) * 1000 + _ROUNDING_TOLERANCE_MS)
    times_ms = np.where(units_per_ms < 1, ms_from_seconds, floats // units_per_ms).astype(np.int64)
    # A float cannot represent every time in nanoseconds, so finer units use integer division where possible.
    ms_from_integers = integers // np.maximum(units_per_ms, 1).astype(np.int64)
    times_ms = np.where((units_per_ms > 1) & (integers > 0), ms_from_integers, times_ms)
    times_ms[floats < 0] = INVALID_TIME

    if not unit:  # as an epoch time, yyyyMMddHHmmss[SSS] would be in the 27th century
        compact_rows = np.flatnonzero((times_ms >= _END_OF_RANGE_MS) & (integers > 0))
        if len(compact_rows):
            digits = pl.Series(integers[compact_rows]).cast(pl.String)
            times_ms[compact_rows] = _parse_with_formats(digits, _COMPACT_FORMATS, timezone)
    return times_ms


def _is_all_milliseconds(integers: Array) -> bool:
    return len(integers) > 0 and integers.min() >= _MIN_MILLISECONDS and integers.max() < _END_OF_RANGE_MS


def _infer_units_per_ms(values: Array) -> Array:
    return np.select(
        [values < _MIN_MILLISECONDS, values < _MIN_MICROSECONDS, values < _MIN_NANOSECONDS],
        [_UNITS_PER_MS["s"], _UNITS_PER_MS["ms"], _UNITS_PER_MS["us"]],
        default=_UNITS_PER_MS["ns"],
    )


def _parse_default_formats(text: pl.Series, unit: str | None, timezone: str) -> Array:
    """Normalize `text`, and parse it with `_DEFAULT_FORMATS` or as epoch times in `unit`."""
    text = text.str.normalize("NFKC").str.strip_chars().str.replace(r" ?(UTC|GMT)$", "Z")
    text = text.zip_with(~text.str.contains(_GROUPED_EPOCH_PATTERN), text.str.replace_all(r"\D", ""))
    text = text.str.replace(r"(\d),(\d)", "${1}.${2}")  # a decimal comma in the seconds
    text = text.str.replace(r"^[A-Z][a-z]{2,8}, ", "")  # a leading weekday
    has_year = text.str.contains(_FOUR_DIGIT_YEAR_PATTERN).fill_null(False)
    date_times_ms = _parse_with_formats(text.set(~has_year, ""), _DEFAULT_FORMATS, timezone)
    return np.maximum(date_times_ms, _parse_numeric_times(text, unit, timezone))


def _translate_time_format(time_format: str) -> list[str]:
    """Return the Polars formats that together match `time_format`, a strftime or Java pattern."""
    if "%" not in time_format:
        time_format = re.sub("|".join(_JAVA_TO_STRFTIME), lambda match: _JAVA_TO_STRFTIME[match[0]], time_format)
    time_format = time_format.replace(".%f", "%.f").replace("%z", "%#z")
    if "%f" in time_format:
        return [time_format.replace("%f", f"%{digit_count}f") for digit_count in (3, 6, 9)]
    return [time_format]


def _parse_with_formats(text: pl.Series, time_formats: list[str], timezone: str) -> Array:
    """Parse each value of `text` with the first of `time_formats` that matches it."""
    times_ms = np.full(len(text), INVALID_TIME, np.int64)
    unparsed_rows = np.flatnonzero((text.str.len_bytes() > 0).fill_null(False).to_numpy())
    for time_format in time_formats:
        if not len(unparsed_rows):
            break
        unparsed_text = text.gather(unparsed_rows)
        if "%H" in time_format and "%M" not in time_format:  # Polars requires minutes with hours
            unparsed_text = unparsed_text + " 00"
            time_format += " %M"
        try:
            datetimes = unparsed_text.str.to_datetime(time_format, time_unit="us", strict=False, cache=False)
        except pl.exceptions.PolarsError:  # the format itself is invalid, and each row's rejection will name it
            continue
        times_ms[unparsed_rows] = _convert_to_epoch_ms(datetimes, timezone)
        unparsed_rows = unparsed_rows[times_ms[unparsed_rows] == INVALID_TIME]
    return times_ms


def _convert_to_epoch_ms(datetimes: pl.Series, timezone: str) -> Array:
    """Naive `datetimes` are in `timezone`. One that a daylight-saving transition skips or repeats is invalid."""
    if timezone != "UTC" and getattr(datetimes.dtype, "time_zone", None) is None:
        datetimes = datetimes.dt.replace_time_zone(timezone, ambiguous="null", non_existent="null")
    return datetimes.dt.epoch("ms").fill_null(INVALID_TIME).to_numpy()
