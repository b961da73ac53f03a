"""The `ranker` and `nmf` sections of the pipeline file, which enable the optional models."""

from typing import Annotated, Literal

from msgspec import Meta

from clicktide.config.base import ConfigSection, normalize_column_name
from clicktide.config.duration import Seconds
from clicktide.core.time_format import DAY, HOUR, MINUTE

MAX_RANK = 256


class TreeRefitConfig(ConfigSection):
    """The `ranker.trees` section: boosted trees that are refitted periodically on top of the linear ranker.

    Attributes:
        every: The event time between refits. Default: 1h.
        rows: The number of most recent impressions that a refit trains on. Default: 200,000.

    Raises:
        ValueError: `every` is 0.
    """

    every: Seconds = Seconds(HOUR)
    rows: Annotated[int, Meta(ge=1000, le=10_000_000)] = 200_000

    def __post_init__(self) -> None:
        if self.every < 1:
            raise ValueError(f"`every` is {self.every}s, and must be at least 1s")


class RankerConfig(ConfigSection):
    """The `ranker` section: learning to rank the impressions of each request, which form a slate.

    Attributes:
        request: The column that identifies the request. Required.
        position: The column of display positions, which enables the correction of position bias. Default: none.
        loss: The training loss. Default: `listwise`.
        span: A slate includes a request's impressions within this duration of the first one. Default: 5s.
        trees: The settings of boosted trees. Default: no trees.

    >>> RankerConfig(request="Request ID").request
    'request_id'
    """

    request: str
    position: str | None = None
    loss: Literal["pointwise", "pairwise", "listwise", "lambdarank"] = "listwise"
    span: Seconds = Seconds(5)
    trees: TreeRefitConfig | None = None

    def __post_init__(self) -> None:
        self.request = normalize_column_name(self.request)
        if self.position:
            self.position = normalize_column_name(self.position)


class NmfConfig(ConfigSection):
    """The `nmf` section: a non-negative factorization of the user-item matrix of joined clicks.

    Attributes:
        user: The impression log's column that identifies the user. Required.
        item: The impression log's column that identifies the item. Required.
        rank: The number of factors, up to `MAX_RANK`. Default: 16.
        half_life: The half-life of a click's weight, in event time. Default: 7d.
        users: The number of users to retain. The least recently seen is evicted. Default: 250,000.
        items: The number of items to retain, with the same eviction. Default: 20,000.

    Raises:
        ValueError: `half_life` is shorter than a minute.

    >>> NmfConfig(user="User ID", item="ad").user
    'user_id'
    """

    user: str
    item: str
    rank: Annotated[int, Meta(ge=1, le=MAX_RANK)] = 16
    half_life: Seconds = Seconds(7 * DAY)
    users: Annotated[int, Meta(ge=1, le=50_000_000)] = 250_000
    items: Annotated[int, Meta(ge=1, le=1_000_000)] = 20_000

    def __post_init__(self) -> None:
        self.user = normalize_column_name(self.user)
        self.item = normalize_column_name(self.item)
        if self.half_life < MINUTE:
            raise ValueError(f"`half_life` is {self.half_life}s, and must be at least 1m")
