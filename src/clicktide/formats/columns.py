"""Match the names of required columns to those that a file has."""

from collections.abc import Sequence
from unicodedata import normalize

from clicktide.config.base import normalize_column_name
from clicktide.core.errors import InputError, format_suggestion

_MAX_LISTED_COLUMNS = 40
_MAX_LISTED_NAME_LENGTH = 40


def fold_column_name(name: str) -> str:
    """Return `name` in the form used for matching, which ignores case, spacing, character width and composition.

    >>> fold_column_name("Ｓｉｔｅ ID")
    'site_id'
    """
    return normalize_column_name(normalize("NFKC", name))


def locate_columns(uri: str, column_names: Sequence[str], required_columns: Sequence[str]) -> dict[str, int]:
    """Return the index in `column_names` of each of `required_columns`.

    Raises:
        InputError: A required column is missing, or occurs more than once. The message starts with `uri`.

    >>> locate_columns("clicks.csv", ["Time", "Site ID"], ["site_id"])
    {'site_id': 1}
    """
    folded_names = [fold_column_name(name) for name in column_names]
    indices = {}
    for name in required_columns:
        folded_name = fold_column_name(name)
        match_count = folded_names.count(folded_name)
        if match_count == 0:
            suggestion = format_suggestion(folded_name, folded_names)
            available = _format_column_names(column_names)
            raise InputError(f"{uri}: there is no column {folded_name!r}.{suggestion} It has {available}.")
        if match_count > 1:
            raise InputError(f"{uri}: {match_count} columns are named {folded_name!r}.")
        indices[name] = folded_names.index(folded_name)
    return indices


def _format_column_names(column_names: Sequence[str]) -> str:
    return ", ".join(repr(name[:_MAX_LISTED_NAME_LENGTH]) for name in column_names[:_MAX_LISTED_COLUMNS])
