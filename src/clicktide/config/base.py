"""The base class of config sections, the value types that they share, and the normal form of column names."""

from typing import Annotated

from msgspec import Meta, Struct

type Positive = Annotated[float, Meta(gt=0, le=1e9)]
type NonNegative = Annotated[float, Meta(ge=0, le=1e9)]
type Fraction = Annotated[float, Meta(gt=0, le=1)]
type Scalar = str | int | float | bool


def normalize_column_name(name: str) -> str:
    """Return `name` in the form in which column names are compared: case-folded, with underscores for whitespace.

    >>> normalize_column_name(" Site ID")
    'site_id'
    """
    return "_".join(name.casefold().split())


class ConfigSection(Struct, kw_only=True):
    """A section of a pipeline or blend file. Field names are the keys that users write, and some are stored too.

    Decoding ignores unknown keys, so that stored files of later releases open. The loader rejects them in users' files.
    """
