"""A bounded sample of the last hours' examples, on which the gate validates each model."""

import numpy as np
from msgspec import Struct, field

from clicktide.core.arrays import Array
from clicktide.core.record_batch import RecordBatch
from clicktide.core.sampling import HashSampler, rehash_keys
from clicktide.core.time_format import HOUR
from clicktide.labeling.examples import TrainingSegment

RECENT_HORIZON_SECONDS = 2 * HOUR
HORIZON_SECONDS = 12 * HOUR
_OLDER_ROW_WEIGHT = 16  # the rows before the recent horizon are sampled this many times less often
_MAX_COMPACTED_ROWS = 16_000  # for each stratum, which can grow to twice as many between compactions
_MIN_COMPACTED_ROWS = _MAX_COMPACTED_ROWS // 4  # below this, the sampling rate doubles
_MAX_BATCHES = 64
_CHARGE_SALT = 2


class SampleStratum(Struct):
    """A sample of rows by ID hash, whose rate adapts to keep its size bounded.

    Attributes:
        batches: The sampled rows, in batches. A row's `weight` is the number of rows that it represents.
        sampler: Selects rows at the current rate.

    >>> stratum = SampleStratum()
    >>> keys = np.random.default_rng(0).integers(0, 2**64, 40_000, np.uint64)
    >>> stratum.add(RecordBatch(second=np.zeros(40_000, np.uint32), key=keys), np.ones(40_000, bool))
    >>> stratum.sampler.row_weight
    4.0
    """

    batches: list[RecordBatch] = field(name="runs", default_factory=list)
    sampler: HashSampler = field(name="sampler", default_factory=HashSampler)

    def add(self, rows: RecordBatch, is_eligible: Array) -> None:
        """Sample those of `rows` that are in the mask `is_eligible`."""
        indices = np.flatnonzero(self.sampler.select(rows["key"]) & is_eligible)
        if len(indices):
            weights = np.full(len(indices), self.sampler.row_weight, np.float32)
            self.batches.append(rows.take(indices).assign(weight=weights))
        if len(self.batches) > _MAX_BATCHES or sum(map(len, self.batches)) > 2 * _MAX_COMPACTED_ROWS:
            self._compact_batches()

    def _compact_batches(self) -> None:
        """Merge the batches, thin and drop the older rows, and adapt the sampling rate."""
        rows = RecordBatch.concat(self.batches)
        # The median of the newest batch, because a few rows with a wrong timestamp must not expire all others.
        now = int(np.median(max(self.batches[-2:], key=len)["second"]))
        rows = self._thin_rows(rows.filter(rows["second"] >= max(now - HORIZON_SECONDS, 0)), now)
        if len(rows) < _MIN_COMPACTED_ROWS:
            self.sampler.double_rate()
        while len(rows) > _MAX_COMPACTED_ROWS and self.sampler.threshold > _OLDER_ROW_WEIGHT:
            self.sampler.halve_rate()
            rows = self._thin_rows(rows, now)
        self.batches = [rows] if len(rows) else []

    def _thin_rows(self, rows: RecordBatch, now: int) -> RecordBatch:
        if len(rows) < _MIN_COMPACTED_ROWS:
            return rows
        older_sampler = HashSampler(max(self.sampler.threshold // _OLDER_ROW_WEIGHT, 1))
        is_older = rows["second"] < max(now - RECENT_HORIZON_SECONDS, 0)
        weights = np.where(is_older, older_sampler.row_weight, self.sampler.row_weight).astype(np.float32)
        is_selected = np.where(is_older, older_sampler.select(rows["key"]), self.sampler.select(rows["key"]))
        return rows.assign(weight=np.maximum(rows["weight"], weights)).filter(is_selected)


class ValidationSample(Struct):
    """Recent examples of one objective, before negative sampling. Clicks are rare, so they are sampled separately.

    A row's `second` is when it was learned. Its `logit` is from the model that was served `wait` before that.

    Attributes:
        impressions: A sample of the examples that have `exposure`: first labels, clicked or not, and charges.
        clicks: A sample of the clicks.
    """

    impressions: SampleStratum = field(name="impressions", default_factory=SampleStratum)
    clicks: SampleStratum = field(name="clicks", default_factory=SampleStratum)

    def add_segment(self, segment: TrainingSegment, logits: Array, keep_negatives: float) -> None:
        """Sample the examples of `segment`. `logits` are those of its first labels, and then of its delayed rows."""
        if update := segment.curve_update:
            self._rescale_rows(update.exposure_ratio, update.logit_shift)
        first_labels = segment.labels.first_labels
        delayed_rows = segment.delayed_rows
        columns = ["second", "key", "fields", "items"]
        first = first_labels.select(columns).assign(logit=logits[: len(first_labels)])
        delayed = delayed_rows.select(columns).assign(logit=logits[len(first_labels) :])
        if len(first):
            is_scored = first_labels["is_known"] & ~np.isnan(first["logit"])
            self.impressions.add(first.assign(exposure=segment.first_exposures), is_scored)
            self.clicks.add(first, is_scored & (first_labels["clicked"] != 0))
        if len(delayed):
            is_scored = ~np.isnan(delayed["logit"])
            is_click = delayed_rows["clicked"] != 0
            self.clicks.add(delayed, is_scored & is_click)
            # Negative sampling has already selected the charges by their keys.
            exposures = delayed_rows["exposure"] / np.float32(keep_negatives)
            charges = delayed.assign(key=rehash_keys(delayed["key"], _CHARGE_SALT), exposure=exposures)
            self.impressions.add(charges, is_scored & ~is_click)

    def _rescale_rows(self, exposure_ratio: float, logit_shift: float) -> None:
        """Express the sample in terms of a new delay curve, as the model is."""
        for rows in self.impressions.batches:
            rows["exposure"][:] *= exposure_ratio
        for rows in self.impressions.batches + self.clicks.batches:
            rows["logit"][:] += logit_shift
