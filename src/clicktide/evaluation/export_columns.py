"""The column names of exported examples, which the export and its writers share."""

_RESERVED_COLUMNS = ("id", "time", "label", "amount")


def get_exported_name(column: str) -> str:
    """Return the name in an export of the log column `column`, which has a prefix if the export reserves that name.

    >>> get_exported_name("site"), get_exported_name("label")
    ('site', 'feature_label')
    """
    return f"feature_{column}" if column in _RESERVED_COLUMNS else column
