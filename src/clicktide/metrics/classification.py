"""Log loss, AUC and calibration of the served scores against the final labels.

They are computed from an integer histogram of logits, so they do not depend on how the rows were split into batches.
"""

import numpy as np
from msgspec import Struct, field

from clicktide.core.arrays import Array
from clicktide.core.intrinsics import u64
from clicktide.core.jit import kernel
from clicktide.metrics.types import MetricSummary

# The bins cover logits from -16 to 16, and the outermost ones also count all logits beyond that range.
_BIN_COUNT = 1 << 14
_BINS_PER_LOGIT = 512
_ZERO_LOGIT_BIN = _BIN_COUNT // 2
_UNSCORED_BIN = 0  # impressions whose logit is NaN, because there was no model yet

# An entry has, from its highest bit: 16 bits of seconds since its run's start, 32 of ID hash and 16 of bin index.
_ENTRY_SECOND_SHIFT = 48
_ENTRY_KEY_SHIFT = 16
_ENTRY_BIN_MASK = 0xFFFF


class ScoredRun(Struct):
    """The bins of consecutive impressions. They are kept until the windows close, as a click may change a label.

    Attributes:
        first_second: The second of the first impression.
        last_second: The second of the last impression.
        entries: One uint64 for each impression, in canonical order, which packs its second, its ID hash and its bin.
    """

    first_second: int = field(name="first")
    last_second: int = field(name="last")
    entries: Array = field(name="entries")


class ClassificationMetrics(Struct):
    """Accumulates the scores and labels of impressions, and supports correcting a label when its click arrives.

    Attributes:
        histogram: The number of impressions by label (unclicked, clicked) and logit bin.
        open_runs: The impressions whose labels can still be corrected.

    >>> metrics = ClassificationMetrics()
    >>> metrics.add_final_labels(np.array([-2.0, -1.0, 0.0, 1.0]), np.array([0, 1, 0, 1], np.uint8))
    >>> metrics.compute_summary()["auc"]
    0.75
    """

    histogram: Array = field(name="histogram", default_factory=lambda: np.zeros((2, _BIN_COUNT), np.int64))
    open_runs: list[ScoredRun] = field(name="open", default_factory=list)

    def add_first_labels(self, impression_seconds: Array, keys: Array, logits: Array, clicked: Array) -> None:
        """Add impressions with their first labels, which `relabel` may correct.

        Args:
            impression_seconds: Each impression's second. The rows must be in canonical order, and span less than
                2**16 seconds.
            keys: Each impression's ID hash.
            logits: The logit of each served probability, or NaN if there was none.
            clicked: Each label, as the integer 0 or 1.
        """
        if not len(impression_seconds):
            return
        entries = np.empty(len(impression_seconds), np.uint64)
        _add_to_histogram(impression_seconds, keys, logits, clicked, self.histogram, entries)
        self.open_runs.append(ScoredRun(int(impression_seconds[0]), int(impression_seconds[-1]), entries))

    def add_final_labels(self, logits: Array, clicked: Array) -> None:
        """Add impressions whose labels are final, in any order. `logits` and `clicked` are as in `add`."""
        seconds = np.zeros(len(logits), np.uint32)
        scratch = np.zeros(len(logits), np.uint64)  # serves as the keys and receives the entries, which are not needed
        _add_to_histogram(seconds, scratch, np.ascontiguousarray(logits), clicked, self.histogram, scratch)

    def apply_corrections(self, impression_seconds: Array, keys: Array) -> None:
        """Change the labels of the impressions with `impression_seconds` and the ID hashes `keys` to clicked.

        Every one of them must have been added as unclicked, and not have expired. They may be in any order.
        """
        order = np.argsort(impression_seconds, kind="stable")
        seconds = impression_seconds[order].astype(np.int64)
        keys = keys[order]
        starts = seconds.searchsorted([run.first_second for run in self.open_runs]).tolist()
        ends = seconds.searchsorted([run.last_second for run in self.open_runs], "right").tolist()
        for run, start, end in zip(self.open_runs, starts, ends, strict=True):
            if start < end:
                _relabel_entries(run.entries, seconds[start:end] - run.first_second, keys[start:end], self.histogram)

    def expire_before(self, second: int) -> None:
        """Discard the runs that end before `second`. Their impressions stay counted, but cannot be relabeled."""
        self.open_runs = [run for run in self.open_runs if run.last_second >= second]

    def compute_summary(self) -> MetricSummary:
        """Return the metrics of all impressions that had a score.

        Returns:
            `scored`, their number; `log_loss`; `ne`, the normalized entropy; `auc`; and `calibration`, the ratio of
            predicted to actual clicks. All but `scored` are None unless both labels occur.
        """
        negatives, positives = self.histogram[:, _UNSCORED_BIN + 1 :].astype(float)
        click_count = positives.sum()
        scored_count = negatives.sum() + click_count
        if not 0 < click_count < scored_count:
            return {"scored": int(scored_count), "log_loss": None, "ne": None, "auc": None, "calibration": None}

        nonempty = np.flatnonzero(negatives + positives)
        negatives = negatives[nonempty]
        positives = positives[nonempty]
        bin_centers = nonempty + (_UNSCORED_BIN + 1) + 0.5
        logits = (bin_centers - _ZERO_LOGIT_BIN) / _BINS_PER_LOGIT

        # The sums avoid `@`, whose last digit depends on the number of threads.
        log_loss = (positives * np.logaddexp(0, -logits) + negatives * np.logaddexp(0, logits)).sum() / scored_count
        concordant_pairs = (positives * (np.cumsum(negatives) - negatives / 2)).sum()  # a tie counts as half
        predicted_clicks = ((negatives + positives) / (1 + np.exp(-logits))).sum()
        return {
            "scored": int(scored_count),
            "log_loss": float(log_loss),
            "ne": float(log_loss / compute_baseline_loss(click_count / scored_count)),
            "auc": float(concordant_pairs / click_count / (scored_count - click_count)),
            "calibration": float(predicted_clicks / click_count),
        }


def compute_baseline_loss(click_rate: Array) -> Array:
    """Return the log loss of always predicting `click_rate`, which is the denominator of the normalized entropy.

    >>> compute_baseline_loss(np.array([0.5])).round(4).tolist()
    [0.6931]
    """
    return -(click_rate * np.log(click_rate) + (1 - click_rate) * np.log1p(-click_rate))


@kernel
def _pack_entry_prefix(second_offset: int, key: Array) -> Array:
    """Return the entry, with a bin index of 0, of the impression at `second_offset` whose ID hash is `key`."""
    key_high_bits = key >> u64(32)
    return (u64(second_offset) << u64(_ENTRY_SECOND_SHIFT)) | (key_high_bits << u64(_ENTRY_KEY_SHIFT))


@kernel
def _add_to_histogram(
    seconds: Array, keys: Array, logits: Array, clicked: Array, histogram: Array, entries: Array
) -> None:
    """Count each row in `histogram`, and write its packed entry to `entries`."""
    for row in range(len(seconds)):
        scaled_logit = logits[row] * _BINS_PER_LOGIT + _ZERO_LOGIT_BIN
        bin_index = _UNSCORED_BIN
        if not np.isnan(scaled_logit):
            bin_index = int(min(max(scaled_logit, _UNSCORED_BIN + 1), _BIN_COUNT - 1))
        histogram[clicked[row], bin_index] += 1
        entries[row] = _pack_entry_prefix(seconds[row] - seconds[0], keys[row]) | u64(bin_index)


@kernel
def _relabel_entries(entries: Array, second_offsets: Array, keys: Array, histogram: Array) -> None:
    """Find each impression in `entries` by binary search, and move its count from unclicked to clicked."""
    for row in range(len(keys)):
        prefix = _pack_entry_prefix(second_offsets[row], keys[row])
        low = 0
        high = len(entries) - 1
        while low < high:
            middle = (low + high) // 2
            if entries[middle] < prefix:
                low = middle + 1
            else:
                high = middle
        bin_index = entries[low] & u64(_ENTRY_BIN_MASK)
        histogram[0, bin_index] -= 1
        histogram[1, bin_index] += 1
