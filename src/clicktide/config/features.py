"""The `features` section of the pipeline file."""

from itertools import chain
from typing import Annotated

from msgspec import Meta

from clicktide.config.base import ConfigSection, normalize_column_name


class FeatureConfig(ConfigSection):
    """The columns of the impression log that the models use, and the size of the weight table.

    Column names are normalized and sorted, so their order in the file does not change the model.

    Attributes:
        categorical: Columns of names or codes. Default: none.
        numeric: Columns of numbers. Heavy tails and missing values need no preprocessing. Default: none.
        lists: Columns of comma-separated text, or of native lists in JSON and Parquet. Default: none.
        crosses: Combinations of two to four columns, of which at most one is a list. Default: none.
        bits: The model has 2**`bits` weights, for `bits` from 8 to 28. Default: 22.
        factors: The length of the factorization machine's vectors, up to 32. Default: 0, a linear model.

    Raises:
        ValueError: There is no feature, a column is listed twice, or a cross has several list columns.

    >>> FeatureConfig(categorical=["Site ID"], crosses=[["gender", "ad"]]).columns
    ['ad', 'gender', 'site_id']
    """

    categorical: list[str] = []
    numeric: list[str] = []
    lists: list[str] = []
    crosses: list[Annotated[list[str], Meta(min_length=2, max_length=4)]] = []
    bits: Annotated[int, Meta(ge=8, le=28)] = 22
    factors: Annotated[int, Meta(ge=0, le=32)] = 0

    def __post_init__(self) -> None:
        self.categorical = _normalize_columns(self.categorical)
        self.numeric = _normalize_columns(self.numeric)
        self.lists = _normalize_columns(self.lists)
        self.crosses = sorted(map(_normalize_columns, self.crosses))

        single_columns = self.categorical + self.numeric + self.lists
        if not single_columns and not self.crosses:
            raise ValueError("At least one of `categorical`, `numeric`, `lists` and `crosses` must name a column")
        for name in single_columns:
            if single_columns.count(name) > 1:
                raise ValueError(f"The column {name!r} is listed twice among `categorical`, `numeric` and `lists`")
        for cross in self.crosses:
            list_count = sum(name in self.lists for name in cross)
            if list_count > 1:
                raise ValueError(f"The cross {cross} has {list_count} list columns, and the maximum is 1")

    @property
    def columns(self) -> list[str]:
        """The sorted names of all columns that any feature uses."""
        return sorted({*self.categorical, *self.numeric, *self.lists, *chain.from_iterable(self.crosses)})

    def exclude_column(self, column: str | None) -> FeatureConfig:
        """Return the linear features that do not depend on `column`. Raises `ValueError` if there are none."""
        return FeatureConfig(
            categorical=[name for name in self.categorical if name != column],
            numeric=[name for name in self.numeric if name != column],
            lists=[name for name in self.lists if name != column],
            crosses=[cross for cross in self.crosses if column not in cross],
            bits=self.bits,
            factors=0,
        )


def _normalize_columns(names: list[str]) -> list[str]:
    return sorted(map(normalize_column_name, names))
