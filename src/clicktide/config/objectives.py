"""The `objectives` section of the pipeline file: the events and amounts to predict in addition to the click."""

from typing import Annotated, NamedTuple

from msgspec import Meta

from clicktide.config.base import Fraction, normalize_column_name
from clicktide.config.duration import Seconds
from clicktide.config.join import JoinConfig
from clicktide.config.sources import CLICKS, RowFilter, SourceConfig

CLICK = "click"  # the objective that every pipeline has
MAX_OBJECTIVES = 16  # including the click; a row's `objectives` column is a 16-bit mask

type ObjectiveName = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]{0,39}\Z")]


class Objective(NamedTuple):
    """An objective with all defaults applied. The click is an objective too.

    Attributes:
        name: The objective's name.
        log_name: The log that contains its events.
        where: The filter that selects its events from that log.
        join: Its join settings.
        amount: The column of its events' amounts, or None if it predicts a probability.
    """

    name: str
    log_name: str
    where: RowFilter
    join: JoinConfig
    amount: str | None = None


class ObjectiveConfig(SourceConfig, kw_only=True):
    """One entry of `objectives`, which also has the keys of `SourceConfig`.

    Without `path` and `kafka`, its events are rows of the click log, and `where` defaults to `{event: NAME}`.

    Attributes:
        amount: A column of non-negative numbers. The prediction is then the expected amount per impression.
            Default: none, so the prediction is a probability.
        window: As in `JoinConfig`. Default: the value in `join`.
        wait: As in `JoinConfig`. Default: the same fraction of the window as in `join`.
        keep_negatives: As in `JoinConfig`. Default: the value in `join`.
        capture: As in `JoinConfig`. Default: estimated, even if `join` has a fixed value.

    >>> objective = ObjectiveConfig(window=Seconds(1200)).resolve_defaults("like", JoinConfig())
    >>> objective.log_name, objective.join.wait
    ('clicks', 120)
    """

    amount: str | None = None
    window: Seconds | None = None
    wait: Seconds | None = None
    keep_negatives: Fraction | None = None
    capture: Fraction | None = None

    @property
    def has_separate_log(self) -> bool:
        """Whether the events are in a log other than the click log."""
        return bool(self.path or self.kafka)

    def resolve_defaults(self, name: str, click_join: JoinConfig) -> Objective:
        """Return the objective `name`, with the join settings that are not set derived from `click_join`.

        Raises:
            ValueError: The resulting `window` and `wait` are invalid. The message starts with the section's path.
        """
        window = click_join.window if self.window is None else self.window
        wait = Seconds(click_join.wait * window // click_join.window) if self.wait is None else self.wait
        try:
            join = JoinConfig(
                window=window,
                wait=wait,
                lateness=click_join.lateness,
                keep_negatives=self.keep_negatives or click_join.keep_negatives,
                capture=self.capture,
            )
        except ValueError as error:
            raise ValueError(f"objectives.{name}: {error}") from None
        return Objective(
            name=name,
            log_name=name if self.has_separate_log else CLICKS,
            where=self.where,
            join=join,
            amount=self.amount and normalize_column_name(self.amount),
        )
