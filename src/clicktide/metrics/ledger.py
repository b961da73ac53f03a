"""The ledger: the number of rows with each outcome. A log's counts add up to its `read` count."""

from collections.abc import Mapping

from msgspec import Struct, field, structs

from clicktide.config.objectives import Objective
from clicktide.config.sources import CLICKS, IMPRESSIONS
from clicktide.ingest.row_counts import RowCounts
from clicktide.join.counts import JoinCounter
from clicktide.metrics.types import Ledger


class JoinTotals(Struct):
    """The join's cumulative counts for one objective.

    Attributes:
        totals: The counts, indexed by `JoinCounter`. Empty until the join has reported any.
        unlabeled_count: The number of `CLOSED_UNCLICKED` impressions whose label is unknown.
    """

    totals: list[int] = field(name="totals", default_factory=list)
    unlabeled_count: int = field(name="unlabelled", default=0)


def build_ledger(row_counts: Mapping[str, RowCounts], join_totals: JoinTotals, objective: Objective) -> Ledger:
    """Return one objective's ledger: for its impressions and its events, how many rows had each outcome.

    Args:
        row_counts: The readers' counts, by log name.
        join_totals: The join's counts for `objective`.
        objective: The objective. Its events are listed under `clicks`.

    Returns:
        For each of the two logs, `read` and the counts that add up to it. A row without an outcome yet is `open`.

    >>> from clicktide.config.join import JoinConfig
    >>> row_counts = {IMPRESSIONS: RowCounts(read=10, late=1), CLICKS: RowCounts()}
    >>> ledger = build_ledger(row_counts, JoinTotals(), Objective("click", CLICKS, {}, JoinConfig()))
    >>> ledger[IMPRESSIONS]["open"]
    9
    """
    feedback = row_counts[objective.log_name]
    events = structs.replace(
        feedback,
        filtered=feedback.filtered + feedback.other_events.get(objective.name, 0),
        late=feedback.late - feedback.late_other_events.get(objective.name, 0),
    )
    totals = dict(zip(JoinCounter, join_totals.totals or [0] * len(JoinCounter), strict=True))
    impression_outcomes = {
        "joined": totals[JoinCounter.JOINED],
        "unclicked": totals[JoinCounter.CLOSED_UNCLICKED] - join_totals.unlabeled_count,
        "unlabelled": join_totals.unlabeled_count,
        "duplicate": totals[JoinCounter.DUPLICATE_IMPRESSIONS],
    }
    event_outcomes = {
        "joined": totals[JoinCounter.JOINED],
        "orphan": totals[JoinCounter.CLICKS] - totals[JoinCounter.DUPLICATE_CLICKS] - totals[JoinCounter.JOINED],
        "duplicate": totals[JoinCounter.DUPLICATE_CLICKS],
    }
    return {
        IMPRESSIONS: _balance_counts(row_counts[IMPRESSIONS], impression_outcomes),
        CLICKS: _balance_counts(events, event_outcomes),
    }


def _balance_counts(counts: RowCounts, join_outcomes: dict[str, int]) -> dict[str, int]:
    outcomes = join_outcomes | {
        "late": counts.late,
        "rejected": counts.rejected,
        "filtered": counts.filtered,
        "heartbeat": counts.heartbeat,
    }
    return {"read": counts.read, **outcomes, "open": counts.read - sum(outcomes.values())}
