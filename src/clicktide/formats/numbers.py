"""Parse a column as numbers, with any common thousands separator, decimal mark, currency symbol or percent sign."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from clicktide.core.arrays import Array
from clicktide.formats.number_syntax import AMBIGUOUS_NUMBER_PATTERN, MAX_MAGNITUDE, MISSING_NUMBER_TOKENS
from clicktide.formats.text import cast_to_text

# The results of `detect_number_format` that are not a decimal mark.
AMBIGUOUS_FORMAT = "unsure"
ROUNDED_FORMAT = "rounded"

_DECIMAL_POINT_PATTERN = r"^[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?([eE][-+]?\d+)?$"  # 1,234.5
_DECIMAL_COMMA_PATTERN = r"^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?$"  # 1.234,5
_SPACE_GROUPED_PATTERN = r"^[-+]?\d{1,3}([ '’]\d{3})+([.,]\d+)?$"  # 1 234,5 and 1'234.5
_ROUNDED_PATTERN = r"\d[.,]\d{1,6}E\+(1[1-9]|[2-9]\d)"  # 1.23457E+15
_MIN_AMBIGUOUS_VALUES = 10


def detect_number_format(values: Sequence[str], separator: str) -> str | None:
    """Infer from a column's first `values` how to read 1,234 and 1.234. `separator` is the file's field separator.

    Returns:
        The decimal mark, "." or ",", if the values or `separator` determine it. `ROUNDED_FORMAT` if a spreadsheet has
        rounded long codes to scientific notation. `AMBIGUOUS_FORMAT` if many values could be read either way.
        Otherwise None.

    >>> detect_number_format(["1.234", "0,5"], ";"), detect_number_format(["1,234", "1,234,567"], ";")
    (',', '.')
    >>> detect_number_format(["1.234"] * 10, ";"), detect_number_format(["1.2E+15"], ";")
    ('unsure', 'rounded')
    """
    punctuated_values = {value.strip(" %") for value in values if "," in value or "." in value}
    if any(re.fullmatch(_ROUNDED_PATTERN, value) for value in punctuated_values):
        return ROUNDED_FORMAT
    unambiguous_values = [value for value in punctuated_values if not re.match(AMBIGUOUS_NUMBER_PATTERN, value)]
    for decimal_mark, pattern in ((".", _DECIMAL_POINT_PATTERN), (",", _DECIMAL_COMMA_PATTERN)):
        if any(re.match(pattern, value) for value in unambiguous_values):
            return decimal_mark
    if separator == ",":  # locales with a decimal comma use another field separator
        return "."
    if not punctuated_values:
        return None
    ambiguous_values = [value for value in values if re.match(AMBIGUOUS_NUMBER_PATTERN, value)]
    if separator != ";":  # only a semicolon-separated file is likely to mean 1234 by 1.234
        ambiguous_values = [value for value in ambiguous_values if "," in value]
    return AMBIGUOUS_FORMAT if len(ambiguous_values) >= _MIN_AMBIGUOUS_VALUES else None


def parse_numbers(column: pl.Series, decimal: str | None = None) -> tuple[Array, Array]:
    """Parse `column` as floats. `decimal` is the decimal mark, "." or ",", if it is known.

    Returns:
        The values, with NaN for a missing or invalid one, and a mask of the invalid ones. A value is invalid if it is
        neither missing nor a number within `MAX_MAGNITUDE`.

    >>> values, is_invalid = parse_numbers(pl.Series(["1 234,5", "−$1,234.50", "12%", "(3)", "１２", "1.234", "1,234"]))
    >>> values.tolist()
    [1234.5, -1234.5, 0.12, -3.0, 12.0, 1.234, nan]
    >>> is_invalid.tolist()
    [False, False, False, False, False, False, True]
    """
    if not column.dtype.is_numeric():
        column = cast_to_text(column)
    numbers = column.cast(pl.Float64, strict=False)
    is_present = column.is_not_null()
    has_failed_casts = numbers.null_count() > column.null_count()
    if has_failed_casts or (decimal == "," and column.dtype == pl.String):
        text = column.str.normalize("NFKC").str.strip_chars().str.to_lowercase()
        numbers = _parse_formatted_numbers(text, decimal)
        is_present = ~text.is_in(list(MISSING_NUMBER_TOKENS)).fill_null(True)
    values = numbers.to_numpy()
    is_valid = np.abs(values) <= MAX_MAGNITUDE
    return np.where(is_valid, values, np.nan), is_present.to_numpy() & ~is_valid


def _parse_formatted_numbers(text: pl.Series, decimal: str | None) -> pl.Series:
    """Return the lowercase `text` as floats, with null for a value that is not a number."""
    digits = _normalize_decimal_marks(_strip_symbols(text), decimal)
    percent_exponents = text.str.ends_with("%").replace_strict({True: "e-2", False: ""})
    return (digits + percent_exponents).cast(pl.Float64, strict=False)


def _strip_symbols(text: pl.Series) -> pl.Series:
    """Convert booleans to digits and negative forms to a minus sign, and remove currency and percent signs."""
    text = text.replace({"true": "1", "false": "0"})
    text = text.str.replace("−", "-").str.replace(r"^\((.*)\)$", "-$1")
    return text.str.replace(r"^([-+]?)[$€£¥] ?", "$1").str.replace(r" ?[%€円]$", "")


def _normalize_decimal_marks(text: pl.Series, decimal: str | None) -> pl.Series:
    """Remove thousands separators, and make the decimal mark a point."""
    is_space_grouped = text.str.contains(_SPACE_GROUPED_PATTERN)
    has_comma = text.str.contains(",", literal=True)
    is_ambiguous = text.str.contains(AMBIGUOUS_NUMBER_PATTERN)
    text = text.zip_with(~is_space_grouped, text.str.replace_all("[ '’]", ""))

    matches_point = text.str.contains(_DECIMAL_POINT_PATTERN)
    matches_comma = text.str.contains(_DECIMAL_COMMA_PATTERN)
    has_decimal_comma = matches_comma & (~matches_point | (is_space_grouped & has_comma))
    has_decimal_comma = has_decimal_comma | (is_ambiguous & (decimal == ","))

    point_reading = text.zip_with(~matches_point, text.str.replace_all(",", "", literal=True))
    comma_reading = text.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    normalized = point_reading.zip_with(~has_decimal_comma, comma_reading)
    if decimal in (".", ","):
        return normalized
    # Without a known decimal mark, 1,234 keeps its comma, so that its cast fails and the value is invalid.
    return normalized.zip_with(~(is_ambiguous & has_comma), text)
