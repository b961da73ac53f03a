"""Detect the columns that join a click log to an impression log: the IDs and the event type."""

import re
from itertools import product
from typing import NamedTuple

import polars as pl

from clicktide.config.base import normalize_column_name
from clicktide.config.objectives import CLICK, MAX_OBJECTIVES
from clicktide.core.errors import InputError
from clicktide.evaluation.profiling.log_sample import LogSample
from clicktide.formats.columns import locate_columns
from clicktide.labeling.shared_ids import MAX_CONFLICT_FRACTION, describe_shared_ids

_MIN_DISTINCT_ID_FRACTION = 0.8
_MIN_CANDIDATE_DISTINCT_FRACTION = 0.02  # such a column is considered only to explain why it cannot be the ID
_MAX_EVENT_TYPES = 99
_OBJECTIVE_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
_NON_FEEDBACK_PREFIXES = ("imp", "heartbeat")


class EventColumn(NamedTuple):
    """The `name` of the click log's event type column, and its value for each objective, starting with the click."""

    name: str
    values_by_objective: dict[str, str]


class _IdCandidate(NamedTuple):
    """A possible pair of ID columns. The fields are in order of priority, so the greatest candidate is the best."""

    is_mostly_distinct: bool
    has_matches: bool
    is_not_user_column: bool
    distinct_fraction: float
    has_same_name: bool
    negated_column_index: int
    match_count: int
    impression_column: str
    click_column: str


def detect_id_columns(impressions: LogSample, clicks: LogSample, specified_name: str | None) -> int:
    """Set `config.id` of `impressions` and `clicks` to a pair of columns with common values that rarely repeat.

    `specified_name` selects the column of `impressions`, and that of `clicks` if it has one of that name.

    Returns:
        The number of distinct IDs that occur in both samples.

    Raises:
        InputError: `impressions` has no column `specified_name`, no pair of columns qualifies, or different
            impressions share the values of the best one.

    >>> from clicktide.config.sources import SourceConfig
    >>> from clicktide.evaluation.profiling.log_sample import sample_log
    >>> impressions = sample_log(SourceConfig(path="impressions.tsv"), [], 1000)
    >>> clicks = sample_log(SourceConfig(path="feedback.tsv"), [], 1000)
    >>> detect_id_columns(impressions, clicks, None) > 0
    True
    >>> impressions.config.id, clicks.config.id
    ('id', 'id')
    """
    if specified_name:
        locate_columns(str(impressions.path), _list_non_time_columns(impressions), [specified_name])
    impression_hashes = _collect_distinct_hashes(impressions, specified_name)
    click_hashes = _collect_distinct_hashes(clicks, specified_name)
    row_count = len(impressions.columns[impressions.config.time])

    candidates = []
    for (column_index, impression_column), click_column in product(enumerate(impression_hashes), click_hashes):
        ids = impression_hashes[impression_column]
        if not specified_name and len(ids) <= _MIN_CANDIDATE_DISTINCT_FRACTION * row_count:
            continue
        match_count = int(click_hashes[click_column].is_in(ids.implode()).sum())
        if match_count or impression_column == click_column:
            candidate = _IdCandidate(
                is_mostly_distinct=len(ids) > _MIN_DISTINCT_ID_FRACTION * row_count,
                has_matches=match_count > 0,
                is_not_user_column="user" not in impression_column,
                distinct_fraction=round(len(ids) / row_count, 1),
                has_same_name=impression_column == click_column,
                negated_column_index=-column_index,
                match_count=match_count,
                impression_column=impression_column,
                click_column=click_column,
            )
            candidates.append(candidate)
    if not candidates:
        raise InputError(f"{impressions.path} and {clicks.path} have no ID column in common. Specify it with --id.")
    best = max(candidates)
    _require_unshared_ids(impressions, best.impression_column)
    impressions.config.id = best.impression_column
    clicks.config.id = best.click_column
    return best.match_count


def find_event_column(clicks: LogSample) -> EventColumn | None:
    """Return the first column of `clicks` that has the value `click` among a few others, or None.

    >>> from clicktide.config.sources import SourceConfig
    >>> from clicktide.evaluation.profiling.log_sample import sample_log
    >>> column = find_event_column(sample_log(SourceConfig(path="feedback.tsv"), [], 1000))
    >>> column.name, column.values_by_objective["click"]
    ('event', 'click')
    """
    for name in clicks.columns:
        values = clicks.get_text_values(name).unique().sort()
        if not 1 < len(values) <= _MAX_EVENT_TYPES:
            continue
        values_by_event = {
            re.sub(r"^clicks$|^clicked$", CLICK, normalize_column_name(value)): value for value in values
        }
        if CLICK in values_by_event:
            objectives = [CLICK, *filter(_is_other_objective, values_by_event)][:MAX_OBJECTIVES]
            return EventColumn(name, {objective: values_by_event[objective] for objective in objectives})
    return None


def _require_unshared_ids(impressions: LogSample, id_column: str) -> None:
    hashes = pl.DataFrame({name: impressions.get_hashes(name) for name in _list_non_time_columns(impressions)})
    conflict_fraction = (hashes.n_unique() - hashes[id_column].n_unique()) / len(hashes)
    if conflict_fraction >= MAX_CONFLICT_FRACTION:
        raise InputError(
            f"{impressions.path}: the column {id_column!r} cannot be the ID: {describe_shared_ids(conflict_fraction)}. "
            "If they have one, specify it with --id."
        )


def _is_other_objective(event: str) -> bool:
    return event != CLICK and bool(_OBJECTIVE_NAME.fullmatch(event)) and not event.startswith(_NON_FEEDBACK_PREFIXES)


def _list_non_time_columns(sample: LogSample) -> list[str]:
    return [name for name in sample.columns if name != sample.config.time]


def _collect_distinct_hashes(sample: LogSample, specified_name: str | None) -> dict[str, pl.Series]:
    names = _list_non_time_columns(sample)
    if specified_name in names:
        names = [specified_name]
    return {name: pl.Series(sample.get_hashes(name)).unique() for name in names}
