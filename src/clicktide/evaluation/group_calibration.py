"""Compare the served probabilities of each group of impressions with all of their clicks, however late."""

import numpy as np
import polars as pl

from clicktide.config.objectives import Objective
from clicktide.core.arrays import Array
from clicktide.core.record_batch import EventKind, RecordBatch
from clicktide.evaluation.grouped_sums import GroupedSums
from clicktide.evaluation.replay import Replay
from clicktide.labeling.coverage import CoverageEstimator, CoverageState
from clicktide.labeling.delay_distribution import count_delays, create_geometric_edges, estimate_cumulative_fractions
from clicktide.labeling.examples import TrainingSegment
from clicktide.learners.objective import compute_served_probabilities

_MAX_DELAY_SECONDS = 2**31
_AGE_BIN_BITS = 8  # a key of the sums has the group's hash in its high bits, and the age's bin in these low bits


class GroupCalibration:
    """Sums the clicks of `objective` and their served predictions for each `group`. It reads the clicks of `replay`.

    The slow clicks of the last impressions fall after the end of the logs. So a prediction counts only with the
    fraction of clicks that arrive by its impression's age at that end.
    """

    def __init__(self, replay: Replay, objective: Objective) -> None:
        clicks = RecordBatch.concat(
            rows.select(["second", "key"]).filter(rows["kind"] == EventKind.ROW)
            for rows in replay.iter_rows(objective.log_name, counts_rejected_rows=False)
        )
        keys, first_rows = np.unique(clicks["key"], return_index=True)
        self._click_keys = np.append(keys, np.uint64(2**64 - 1))  # the sentinel keeps `searchsorted` in bounds
        self._click_seconds = np.append(clicks["second"][first_rows].astype(np.int64), 0)
        self._end_second = max(replay.get_time_range()[1], replay.get_time_range(objective.log_name)[1])
        self._max_lead_seconds = replay.get_max_click_lead(objective)
        self._coverage_estimator = CoverageEstimator(objective.join, CoverageState())
        self._edges = np.unique(create_geometric_edges(1, _MAX_DELAY_SECONDS))
        self._delay_counts = np.zeros((len(self._edges), 2))
        self._sums = GroupedSums()

    def add_segment(self, segment: TrainingSegment, logits: Array) -> None:
        """Add the impressions of `segment`, which the online model served with `logits`."""
        self._coverage_estimator.add_segment(segment, logits)
        first_labels = segment.labels.first_labels
        rows = first_labels.assign(logit=logits).filter(first_labels["is_known"] & ~np.isnan(logits))
        if not len(rows):
            return
        click_indices = self._click_keys.searchsorted(rows["key"])
        delays = self._click_seconds[click_indices] - rows["impression_second"]
        is_clicked = (self._click_keys[click_indices] == rows["key"]) & (delays >= -self._max_lead_seconds)
        ages = self._end_second - rows["impression_second"].astype(np.int64)
        self._delay_counts += count_delays(self._edges, delays[is_clicked], ages[is_clicked])

        probabilities = compute_served_probabilities(self._coverage_estimator, rows, rows["logit"])
        keys = rows["group"] >> _AGE_BIN_BITS << _AGE_BIN_BITS | self._edges.searchsorted(ages).astype(np.uint64)
        statistics = {"impressions": np.ones(len(rows)), "clicks": is_clicked.astype(int), "predicted": probabilities}
        self._sums.add(keys, pl.DataFrame(statistics))

    def compute_totals(self, groups: list[int]) -> list[tuple[int, float]]:
        """Return the number of clicks, and the number that was predicted, for each of the hashes `groups`."""
        sums = self._sums.to_frame()
        keys = sums["key"].to_numpy()
        age_bins = (keys & (1 << _AGE_BIN_BITS) - 1).astype(int)
        fractions = estimate_cumulative_fractions(self._delay_counts)
        observed_fractions = (fractions[age_bins] + fractions[np.maximum(age_bins - 1, 0)]) / 2
        clicks = sums["clicks"].to_numpy()
        predicted_clicks = sums["predicted"].to_numpy() * observed_fractions
        masks = (keys >> _AGE_BIN_BITS == group >> _AGE_BIN_BITS for group in groups)
        return [(int(clicks[mask].sum()), float(predicted_clicks[mask].sum())) for mask in masks]
