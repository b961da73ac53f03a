"""The rules for numbers that logs and scoring requests share. Serving imports this, so it must not load Polars."""

import re

MAX_MAGNITUDE = 1e30
MISSING_NUMBER_TOKENS = frozenset(["", "null", "none", "na", "n/a", "#n/a", "\\n", "-"])  # in lowercase
AMBIGUOUS_NUMBER_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 and 1.234
MAX_EXCERPT_LENGTH = 40  # characters of an invalid value that an error message quotes


def describe_number_error(name: str, value: object) -> str:
    """Return the reason why `value`, in the column or key `name`, is not a valid number.

    >>> describe_number_error("price", "free")
    "price is 'free', not a plain number within ±1e+30"
    """
    if re.match(AMBIGUOUS_NUMBER_PATTERN, str(value).strip()):
        return f"{name} is {value!r}, which could be thousands or decimals; set the log's `decimal` to '.' or ','"
    return f"{name} is {str(value)[:MAX_EXCERPT_LENGTH]!r}, not a plain number within ±{MAX_MAGNITUDE:g}"
