"""Decide which rows are recent: those of the last finite run that had any, or a live job's last 15 minutes."""

from collections import deque

from clicktide.metrics.types import Ledger
from clicktide.training.status import JobStatus

RECENT_SECONDS = 900  # of the wall clock
_SNAPSHOT_INTERVAL_SECONDS = 60
_MIN_RECENT_ROWS = 1000  # a quiet live log's recent period is longer

type Ledgers = dict[str, Ledger]


class RecentRowTracker:
    """Selects each objective's baseline ledger, which precedes its recent rows.

    Args:
        previous_status: The status that the job last wrote, or None.
        is_following: Whether the job reads live logs.

    >>> tracker = RecentRowTracker(None, is_following=True)
    >>> ledgers = [{"click": {"impressions": {"read": read_count}}} for read_count in (2000, 9000)]
    >>> tracker.select_baselines(ledgers[0], now=0, is_finished=False)
    {}
    >>> tracker.select_baselines(ledgers[1], now=1000, is_finished=False)
    {'click': {'impressions': {'read': 2000}}}
    """

    def __init__(self, previous_status: JobStatus | None, is_following: bool) -> None:
        objectives = previous_status.objectives if previous_status else {}
        self._previous_baselines = {name: status.baseline for name, status in objectives.items()}
        self._baselines = self._previous_baselines
        if previous_status and previous_status.state == "finished":
            self._baselines = {name: status.ledger for name, status in objectives.items()}
        self._is_following = is_following
        self._snapshots: deque[tuple[float, Ledgers]] = deque()

    def has_new_rows(self, ledgers: Ledgers) -> bool:
        """Return whether `ledgers` have read other rows than the previous finished run did."""
        return _count_rows(ledgers) != _count_rows(self._baselines)

    def select_baselines(self, ledgers: Ledgers, now: float, is_finished: bool) -> Ledgers:
        """Return the baseline of each objective that has one, given the current `ledgers` and the time `now`."""
        if self._is_following:
            self._advance_baselines(ledgers, now)
        elif is_finished and not self.has_new_rows(ledgers):
            return self._previous_baselines
        return self._baselines

    def _advance_baselines(self, ledgers: Ledgers, now: float) -> None:
        snapshots = self._snapshots
        if not snapshots or (now - snapshots[-1][0] >= _SNAPSHOT_INTERVAL_SECONDS and ledgers != snapshots[-1][1]):
            snapshots.append((now, ledgers))
        while snapshots and now - snapshots[0][0] >= RECENT_SECONDS:
            if _count_rows(ledgers) - _count_rows(snapshots[0][1]) < _MIN_RECENT_ROWS:
                break
            _, self._baselines = snapshots.popleft()


def _count_rows(ledgers: Ledgers) -> int:
    return sum(counts["read"] for ledger in ledgers.values() for counts in ledger.values())
