"""Join impressions with the events of one objective. Here, as in the Learner, any such event is called a click."""

from collections import defaultdict

import numpy as np

from clicktide.config.objectives import Objective
from clicktide.core.arrays import Array
from clicktide.core.ordering import sort_by_second, sort_canonically
from clicktide.core.record_batch import EventKind, RecordBatch
from clicktide.join.counts import JoinCounter, count_by_second
from clicktide.join.id_index import IdIndex
from clicktide.join.id_matching import DUPLICATE, JOINED, UNMATCHED, MatchResult
from clicktide.join.window import JoinWindow

# The tables of the join's output. In each, `second` is when the row takes effect.
FIRST_LABELS = "labelled"  # every impression, `wait` after its timestamp, with whether it is `clicked` by then
CORRECTIONS = "corrections"  # impressions clicked after `wait` but inside the window, with their `impression_second`
FINAL_LABELS = "closed"  # on request: every impression as its window closes, with whether it was `clicked` at all
JOINED_CLICKS = "joined"  # the `impression_second` and `source` of every joined click, at the later of the two rows
UNMATCHED_CLICKS = "unmatched"  # clicks that found no impression in the window
JOIN_COUNTS = "tally"  # the `counts` of each second, indexed by `JoinCounter`

# The values of the window's `clicked` column.
_UNCLICKED = 0
_CLICKED_BY_WAIT = 1
_CLICKED_AFTER_WAIT = 2

_MIN_COMPARED_DUPLICATE_FRACTION = 0.05  # in a batch with fewer duplicates, their features are not compared


class ObjectiveJoin:
    """The window and the ID index of one objective in one shard.

    Args:
        objective: The objective, with its join settings.
        emit_final_labels: Whether the output includes `FINAL_LABELS`.

    >>> from clicktide.config.join import JoinConfig
    >>> join = ObjectiveJoin(Objective("click", "clicks", {}, JoinConfig(window=600, wait=60)), False)
    >>> impressions = RecordBatch(second=np.uint32([100]), milli=np.uint16([0]), key=np.uint64([42]))
    >>> clicks = impressions.assign(second=np.uint32([190]), kind=np.uint8([EventKind.ROW]))
    >>> tables = join.join_rows(impressions, clicks, start_second=0, end_second=200)
    >>> tables[FIRST_LABELS]["clicked"].tolist(), tables[CORRECTIONS]["second"].tolist()
    ([0], [190])
    """

    def __init__(self, objective: Objective, emit_final_labels: bool) -> None:
        self._config = objective.join
        self._emit_final_labels = emit_final_labels
        self._has_amounts = bool(objective.amount)
        self._index = IdIndex(window_ms=objective.join.window * 1000, lateness_ms=objective.join.lateness * 1000)
        self._window = JoinWindow()
        self._early_clicks = RecordBatch()  # unmatched clicks with an amount, whose impression may still follow

    def join_rows(
        self, impressions: RecordBatch, feedback: RecordBatch, start_second: int, end_second: int
    ) -> dict[str, RecordBatch]:
        """Join the rows of [`start_second`, `end_second`), and return the non-empty tables that take effect in it.

        Args:
            impressions: The impressions of the range, in canonical order.
            feedback: Its clicks and control rows, in canonical order.
            start_second: The `end_second` of the previous call, or 0.
            end_second: The watermark of both inputs.
        """
        wait = self._config.wait
        window = self._config.window
        clicks = feedback.filter(feedback["kind"] == EventKind.ROW)
        matches = self._index.match_rows(impressions, clicks)
        has_early_click = matches.impression_states == JOINED
        is_duplicate = matches.impression_states == DUPLICATE

        unmatched_clicks = clicks.select(["second", "key", "amount"]).filter(matches.click_states == UNMATCHED)
        window_rows = impressions.assign(clicked=has_early_click.astype(np.uint8))  # a copy: the window updates it
        joined_clicks = RecordBatch(second=matches.impression_seconds, key=clicks["key"], click_second=clicks["second"])
        if self._has_amounts:
            window_rows = window_rows.assign(
                amount=self._match_early_amounts(window_rows, unmatched_clicks, end_second)
            )
            joined_clicks = joined_clicks.assign(amount=clicks["amount"])
        self._window.add_impressions(window_rows.drop("milli").filter(~is_duplicate))
        joined_clicks = joined_clicks.filter(matches.click_states == JOINED)
        corrections = self._apply_clicks(joined_clicks)

        due_rows = RecordBatch.concat(self._window.select_range(start_second - wait, end_second - wait))
        closed_runs = self._window.select_range(start_second - window, end_second - window)
        self._window.expire_before(end_second - window)

        unclicked_seconds = [run["second"][run["clicked"] == _UNCLICKED] for run in closed_runs]
        unclicked_close_seconds = np.concatenate([np.empty(0, np.uint32), *unclicked_seconds]) + np.uint32(window)
        joined_rows = _list_joined_clicks(clicks, matches, impressions["second"][has_early_click])
        event_seconds = {
            JoinCounter.IMPRESSIONS: impressions["second"],
            JoinCounter.DUPLICATE_IMPRESSIONS: impressions["second"][is_duplicate],
            JoinCounter.CONFLICTING_IMPRESSIONS: _find_conflicts(impressions, is_duplicate),
            JoinCounter.CLOSED_UNCLICKED: unclicked_close_seconds,
            JoinCounter.CLICKS: clicks["second"],
            JoinCounter.DUPLICATE_CLICKS: clicks["second"][matches.click_states == DUPLICATE],
            JoinCounter.JOINED: joined_rows["second"],
            JoinCounter.HEARTBEATS: feedback["second"][feedback["kind"] == EventKind.HEARTBEAT],
            JoinCounter.SKIPS: feedback["second"][feedback["kind"] == EventKind.SKIP],
            JoinCounter.LOSSES: feedback["second"][feedback["kind"] == EventKind.LOST],
        }
        is_clicked_by_wait = (due_rows["clicked"] == _CLICKED_BY_WAIT).view(np.uint8)
        tables = {
            FIRST_LABELS: due_rows.assign(second=due_rows["second"] + np.uint32(wait), clicked=is_clicked_by_wait),
            CORRECTIONS: corrections,
            JOINED_CLICKS: joined_rows,
            UNMATCHED_CLICKS: unmatched_clicks.drop("amount"),
            JOIN_COUNTS: count_by_second(event_seconds),
        }
        if self._emit_final_labels:
            closed_rows = RecordBatch.concat(run.drop("user", "item", "item_name", "id") for run in closed_runs)
            tables[FINAL_LABELS] = closed_rows.assign(second=closed_rows["second"] + np.uint32(window))
        return {name: rows for name, rows in tables.items() if len(rows)}

    def _match_early_amounts(self, impressions: RecordBatch, unmatched_clicks: RecordBatch, end_second: int) -> Array:
        """Return the amount of the click that preceded each of `impressions`, or 0 if it is not `clicked`.

        The `unmatched_clicks` that an impression from `end_second` on could still join are kept for the next call.
        """
        early_clicks = RecordBatch.concat([self._early_clicks, unmatched_clicks])
        _, self._early_clicks = early_clicks.split(end_second - self._index.retention_seconds)
        amounts = np.zeros(len(impressions), np.float32)
        clicked_rows = np.flatnonzero(impressions["clicked"])
        if not len(clicked_rows):
            return amounts

        clicked_keys = impressions["key"][clicked_rows]
        clicked_seconds = impressions["second"][clicked_rows]
        candidates = early_clicks.filter(np.isin(early_clicks["key"], clicked_keys))
        candidate_columns = [candidates[name].tolist() for name in ("key", "second", "amount")]
        clicks_by_key = defaultdict(list)
        for key, click_second, amount in zip(*candidate_columns, strict=True):
            clicks_by_key[key].append((click_second, amount))
        amounts[clicked_rows] = [
            next(amount for click_second, amount in reversed(clicks_by_key[key]) if click_second <= impression_second)
            for key, impression_second in zip(clicked_keys.tolist(), clicked_seconds.tolist(), strict=True)
        ]
        return amounts

    def _apply_clicks(self, joined_clicks: RecordBatch) -> RecordBatch:
        """Mark the impressions of `joined_clicks` in the window, and return corrections for the clicks after `wait`.

        In `joined_clicks`, `second` is that of the impression.
        """
        joined_clicks = joined_clicks.take(np.argsort(joined_clicks["second"], kind="stable"))
        is_after_wait = joined_clicks["click_second"] > joined_clicks["second"] + np.uint32(self._config.wait)
        self._window.mark_clicked(joined_clicks.filter(~is_after_wait), _CLICKED_BY_WAIT)
        delayed_clicks = joined_clicks.filter(is_after_wait)
        corrected_rows = self._window.mark_clicked(delayed_clicks, _CLICKED_AFTER_WAIT, return_rows=True)
        corrections = corrected_rows.drop("clicked").assign(
            second=delayed_clicks["click_second"], impression_second=delayed_clicks["second"]
        )
        return sort_canonically(corrections)


def _list_joined_clicks(clicks: RecordBatch, matches: MatchResult, early_seconds: Array) -> RecordBatch:
    """Return the `JOINED_CLICKS` table. `early_seconds` are those of the impressions whose click came first."""
    rows = RecordBatch(
        second=clicks["second"],
        impression_second=matches.impression_seconds,
        source=clicks.columns.get("source", np.zeros_like(clicks["second"])),
    )
    early_rows = RecordBatch(second=early_seconds, impression_second=early_seconds, source=np.zeros_like(early_seconds))
    return sort_by_second(RecordBatch.concat([rows.filter(matches.click_states == JOINED), early_rows]))


def _find_conflicts(impressions: RecordBatch, is_duplicate: Array) -> Array:
    """Return the seconds of the duplicates whose features differ from those of their ID's previous row in the batch."""
    if np.count_nonzero(is_duplicate) <= _MIN_COMPARED_DUPLICATE_FRACTION * len(impressions):
        return np.empty(0, np.uint32)
    order = np.argsort(impressions["key"], kind="stable")
    keys = impressions["key"][order]
    fields = impressions["fields"][order]
    is_conflict = is_duplicate[order[1:]] & (keys[1:] == keys[:-1]) & (fields[1:] != fields[:-1]).any(axis=1)
    return np.sort(impressions["second"][order[1:][is_conflict]])
