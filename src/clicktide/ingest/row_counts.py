"""How many rows a reader saw, by outcome. The ledger is built from these counts."""

from collections import Counter

from msgspec import Struct, field


class RowCounts(Struct, omit_defaults=True, kw_only=True):
    """Counts for a range of a partition, or the sum of several.

    Attributes:
        read: All rows, except empty lines.
        filtered: Rows that pass no `where` filter.
        heartbeat: Heartbeat rows.
        late: Rows that were behind the watermark.
        rejected: Invalid rows.
        out_of_range: The rejected rows whose timestamp is an outlier.
        other_events: In a feedback log, for each objective, the rows that are events only of other objectives.
        late_other_events: The late rows among `other_events`.

    >>> RowCounts(read=2, other_events={"like": 1}) + RowCounts(read=3, other_events={"like": 2}) == RowCounts(
    ...     read=5, other_events={"like": 3}
    ... )
    True
    """

    read: int = field(name="read", default=0)
    filtered: int = field(name="filtered", default=0)
    heartbeat: int = field(name="heartbeat", default=0)
    late: int = field(name="late", default=0)
    rejected: int = field(name="rejected", default=0)
    out_of_range: int = field(name="out_of_range", default=0)
    other_events: dict[str, int] = field(name="other_events", default_factory=dict)
    late_other_events: dict[str, int] = field(name="late_other_events", default_factory=dict)

    def __add__(self, other: RowCounts) -> RowCounts:
        return RowCounts(
            read=self.read + other.read,
            filtered=self.filtered + other.filtered,
            heartbeat=self.heartbeat + other.heartbeat,
            late=self.late + other.late,
            rejected=self.rejected + other.rejected,
            out_of_range=self.out_of_range + other.out_of_range,
            other_events=_add_by_key(self.other_events, other.other_events),
            late_other_events=_add_by_key(self.late_other_events, other.late_other_events),
        )


def _add_by_key(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return dict(Counter(first) + Counter(second)) if first and second else first or second
