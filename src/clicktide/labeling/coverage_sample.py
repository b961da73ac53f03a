"""A bounded sample of impressions with their features, against which the clicks after the window are matched."""

import numpy as np
from msgspec import Struct, field

from clicktide.core.arrays import Array
from clicktide.core.record_batch import RecordBatch
from clicktide.core.sampling import HashSampler

SAMPLE_SIZE = 1 << 19
_MAX_MERGED_ROWS = SAMPLE_SIZE // 32  # larger runs are not copied again
_MAX_NEW_RUNS = 64
_PREFILTER_BITS = 18


class CoverageSample(Struct):
    """Impressions that are sampled by the hash of their ID, at a rate that keeps their number within `SAMPLE_SIZE`.

    Attributes:
        runs: The `second`, `key`, `fields`, served `logit` and `clicked` of the impressions, in order of time.
        clicks: The sampled clicks that have not been matched yet, and whether each came `in_window`.
        clicked_rows: The clicked impressions, with their `delay`. It is 0 for a click inside the window.
        sampler: Selects the impressions and the clicks.

    >>> sample = CoverageSample()
    >>> rows = RecordBatch(second=np.uint32([0, 0]), key=np.uint64([7, 8]), clicked=np.uint8([0, 0]))
    >>> sample.add_impressions(rows, np.ones(2, bool))
    >>> sample.add_clicks(RecordBatch(second=np.uint32([900]), key=np.uint64([8])), in_window=False)
    >>> sample.match_clicks(window=600)["delay"].tolist()
    [900]
    """

    runs: list[RecordBatch] = field(name="runs", default_factory=list)
    clicks: list[RecordBatch] = field(name="clicks", default_factory=list)
    clicked_rows: list[RecordBatch] = field(name="clicked", default_factory=list)
    sampler: HashSampler = field(name="sampler", default_factory=lambda: HashSampler(shift=32))

    def add_impressions(self, impressions: RecordBatch, is_eligible: Array) -> None:
        """Sample the `impressions` in the mask `is_eligible`. `clicked` is their first label."""
        rows = impressions.take(np.flatnonzero(self.sampler.select(impressions["key"]) & is_eligible))
        if not len(rows):
            return
        self.runs.append(rows)
        clicked = rows.drop("clicked").filter(rows["clicked"] != 0)
        _append_rows(self.clicked_rows, clicked.assign(delay=np.zeros(len(clicked), np.uint32)))
        while sum(map(len, self.runs)) > SAMPLE_SIZE:
            self.sampler.halve_rate()
            for runs in (self.runs, self.clicks, self.clicked_rows):
                runs[:] = filter(len, (run.filter(self.sampler.select(run["key"])) for run in runs))
        if len(self.runs) > 2 * _MAX_NEW_RUNS + 2 * SAMPLE_SIZE // _MAX_MERGED_ROWS:
            self._merge_small_runs()

    def add_clicks(self, clicks: RecordBatch, in_window: bool) -> None:
        """Sample `clicks` for the next `match_clicks`. `in_window` is true for corrections, and false for orphans."""
        rows = RecordBatch(second=clicks["second"], key=clicks["key"], in_window=np.full(len(clicks), in_window))
        _append_rows(self.clicks, rows.filter(self.sampler.select(clicks["key"])))

    def match_clicks(self, window: int) -> RecordBatch:
        """Give each unclicked impression the earliest new click with its key, and return all of `clicked_rows`."""
        clicks = RecordBatch.concat(self.clicks)
        self.clicks = []
        self._merge_small_runs()
        if len(clicks):
            clicks = clicks.take(np.lexsort((clicks["second"], clicks["key"])))
            # A one-hash Bloom filter excludes most of the sample from the binary search.
            bucket_has_click = np.zeros(1 << _PREFILTER_BITS, bool)
            bucket_has_click[_get_prefilter_buckets(clicks["key"])] = True
            for run in self.runs:
                may_have_click = bucket_has_click[_get_prefilter_buckets(run["key"])]
                rows = np.flatnonzero(may_have_click & (run["clicked"] == 0))
                _append_rows(self.clicked_rows, _match_rows(run, rows, clicks, window))
        self.clicked_rows = [RecordBatch.concat(self.clicked_rows)]
        return self.clicked_rows[0]

    def expire_before(self, second: int) -> RecordBatch:
        """Remove the impressions before `second`, and return the clicked ones among them."""
        row_count = sum(map(len, self.runs))
        self.runs = [remaining for run in self.runs if len(remaining := run.split(second)[1])]
        if sum(map(len, self.runs)) < min(row_count, SAMPLE_SIZE // 4):
            self.sampler.double_rate()
        clicked = RecordBatch.concat(self.clicked_rows)
        is_expired = clicked["second"] < max(second, 0)
        self.clicked_rows = [clicked.filter(~is_expired)]
        return clicked.filter(is_expired)

    def _merge_small_runs(self) -> None:
        groups: list[list[RecordBatch]] = []
        group_size = _MAX_MERGED_ROWS
        for run in self.runs:
            if group_size + len(run) > _MAX_MERGED_ROWS:
                groups.append([])
                group_size = 0
            groups[-1].append(run)
            group_size += len(run)
        self.runs = list(map(RecordBatch.concat, groups))


def _append_rows(batches: list[RecordBatch], rows: RecordBatch) -> None:
    """Append `rows` to `batches`, and merge those once there are many: a live log arrives a few rows at a time."""
    if len(rows):
        batches.append(rows)
    if len(batches) > _MAX_NEW_RUNS:
        batches[1:] = [RecordBatch.concat(batches[1:])]


def _match_rows(run: RecordBatch, row_indices: Array, clicks: RecordBatch, window: int) -> RecordBatch:
    """Mark those of `row_indices` in `run` that have one of `clicks`, which are sorted by key, and return them."""
    keys = run["key"][row_indices]
    candidates = clicks.take(clicks["key"].searchsorted(keys).clip(max=len(clicks) - 1))
    delays = candidates["second"].astype(np.int64) - run["second"][row_indices]
    is_match = (candidates["key"] == keys) & (candidates["in_window"] | (delays >= window))
    stored_delays = np.where(candidates["in_window"], 0, np.maximum(delays, window + 1))
    run["clicked"][row_indices[is_match]] = 1
    return run.drop("clicked").take(row_indices[is_match]).assign(delay=stored_delays[is_match].astype(np.uint32))


def _get_prefilter_buckets(keys: Array) -> Array:
    return keys.astype(np.uint32) >> (32 - _PREFILTER_BITS)
