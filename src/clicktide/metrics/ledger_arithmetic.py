"""Differences and rates of ledgers. Monitoring uses them without loading the join."""

from clicktide.metrics.types import Ledger

WATCHED_OUTCOMES = ("late", "rejected", "orphan", "duplicate")


def subtract_ledger(ledger: Ledger, baseline: Ledger) -> Ledger:
    """Return the counts that `ledger` has gained since `baseline`. One that a replay has lowered is 0.

    >>> subtract_ledger({"clicks": {"read": 9, "late": 0}}, {"clicks": {"read": 5, "late": 2}})
    {'clicks': {'read': 4, 'late': 0}}
    """
    return {
        log_name: {name: max(count - baseline.get(log_name, {}).get(name, 0), 0) for name, count in counts.items()}
        for log_name, counts in ledger.items()
    }


def compute_click_rate(ledger: Ledger) -> float | None:
    """Return the joined clicks for each impression of `ledger` that reached the join, or None if there is none."""
    counts = ledger.get("impressions", {})
    dropped_count = sum(counts.get(name, 0) for name in ("duplicate", "late", "rejected", "filtered", "heartbeat"))
    impression_count = counts.get("read", 0) - dropped_count
    return counts["joined"] / impression_count if impression_count > 0 else None


def compute_fraction(counts: dict[str, int], outcome: str) -> float | None:
    """Return the fraction of one log's `counts` that has `outcome`, or None if it has no rows.

    Heartbeats, and the rows that a filter excluded, are not counted.
    """
    row_count = counts["read"] - counts["filtered"] - counts["heartbeat"]
    return min(counts[outcome] / row_count, 1) if row_count > 0 else None
