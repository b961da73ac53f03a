"""The distribution of the delays inside the window, measured from all joined clicks."""

import numpy as np
from msgspec import Struct, field

from clicktide.config.join import JoinConfig
from clicktide.core.arrays import Array
from clicktide.core.record_batch import RecordBatch
from clicktide.core.time_format import DAY
from clicktide.labeling.delay_distribution import count_delays, create_geometric_edges, estimate_cumulative_fractions

_MIN_DECAY_SECONDS = 7 * DAY  # the time constant of the counts of closed windows
_MIN_DECAY_WINDOWS = 4
_UNIFORM_DRAW_FRACTION = 0.1  # every bin can be drawn, because its fraction of the clicks may rise


class DelayCurveState(Struct):
    """The checkpointed state of a `DelayCurve`.

    Attributes:
        clicks: The `impression_second` and `delay` of the clicks whose windows were open at the last estimate.
        decayed_counts: The result of `count_delays` for the earlier clicks, or None before the first estimate.
        fractions: The last estimate, or None.
        start_second: The first second that was observed, or 0.
        estimate_second: The second of the last estimate, or 0.
    """

    clicks: RecordBatch = field(name="clicks", default_factory=RecordBatch)
    decayed_counts: Array | None = field(name="counts", default=None)
    fractions: Array | None = field(name="fractions", default=None)
    start_second: int = field(name="start", default=0)
    estimate_second: int = field(name="estimated", default=0)


class DelayCurve:
    """The fraction of a window's clicks that have arrived at each delay. Until it is measured, all arrive at once.

    Args:
        join: The objective's `wait` and `window`.
        state: The state to resume from. It is updated in place.

    Attributes:
        edges: The inclusive upper edge of each bin of delays, from 0 to `window`.
        wait_bin: The bin whose edge is `wait`.

    >>> curve = DelayCurve(JoinConfig(window=600, wait=60), DelayCurveState(start_second=1))
    >>> impression_seconds = np.ones(4000, np.uint32)
    >>> delays = np.tile(np.uint32([5, 5, 5, 300]), 1000)
    >>> curve.add_clicks(RecordBatch(second=impression_seconds + delays, impression_second=impression_seconds))
    >>> curve.update_estimate(now=3600)
    >>> round(float(curve.fractions[curve.wait_bin]), 2), curve.get_quantile(0.9)
    (0.75, 304)
    """

    def __init__(self, join: JoinConfig, state: DelayCurveState) -> None:
        self.edges = np.unique([0, join.wait, join.window, *create_geometric_edges(1, join.window)])
        self.wait_bin = int(self.edges.searchsorted(join.wait))
        self._window = join.window
        self._state = state
        self._click_chunks = [state.clicks]

    @property
    def fractions(self) -> Array:
        """The fraction of the window's clicks whose delay is at most each of `edges`."""
        return np.ones(len(self.edges)) if self._state.fractions is None else self._state.fractions

    @property
    def bin_fractions(self) -> Array:
        """The fraction of the window's clicks in each bin."""
        return np.diff(self.fractions, prepend=0)

    @property
    def observed_seconds(self) -> int:
        """The time from the first observed second to the last estimate. No longer delay has been measured."""
        return max(self._state.estimate_second - self._state.start_second, 0)

    def get_fraction_by(self, delays: Array | float) -> Array:
        """Return the fraction of the window's clicks that arrive within each of `delays` seconds."""
        return np.interp(delays, self.edges, self.fractions)

    def get_quantile(self, fraction: float) -> int:
        """Return the first edge up to which `fraction` of the window's clicks arrive."""
        return int(self.edges[self.fractions.searchsorted(fraction)])

    def draw_late_delays(self, draws: Array) -> tuple[Array, Array, Array]:
        """Convert `draws` in [0, 1) to delays after `wait`. Return those, their bins, and each bin's probability.

        The probabilities follow the curve, but also cover the bins that have not been observed yet.
        """
        late_bins = slice(self.wait_bin + 1, None)
        fractions = self.bin_fractions[late_bins]
        is_unobserved = self.edges[late_bins] >= self.observed_seconds
        weights = fractions / (fractions.sum() or 1) + is_unobserved / max(int(is_unobserved.sum()), 1)
        weights += _UNIFORM_DRAW_FRACTION / len(weights)
        bin_probabilities = weights / weights.sum()

        starts = np.append(0, np.cumsum(bin_probabilities[:-1]))
        indices = starts.searchsorted(draws, "right") - 1
        probabilities = bin_probabilities[indices]
        bins = indices + self.wait_bin + 1
        first_delays = self.edges[bins - 1] + 1
        last_delays = self.edges[bins]
        offsets = (draws - starts[indices]) / probabilities * (last_delays + 1 - first_delays)
        return np.minimum(first_delays + offsets.astype(np.int64), last_delays), bins, probabilities

    def get_state(self) -> DelayCurveState:
        """Return what a checkpoint must store."""
        self._state.clicks = RecordBatch.concat(self._click_chunks)
        self._click_chunks = [self._state.clicks]
        return self._state

    def add_clicks(self, clicks: RecordBatch) -> None:
        """Add joined `clicks`. Those of impressions from before `start_second` are ignored."""
        if len(clicks):
            impression_seconds = clicks["impression_second"]
            rows = RecordBatch(impression_second=impression_seconds, delay=clicks["second"] - impression_seconds)
            self._click_chunks.append(rows.filter(impression_seconds >= self._state.start_second))

    def update_estimate(self, now: int) -> None:
        """Estimate `fractions` from the clicks that were added, which must be all those before the second `now`."""
        state = self.get_state()
        ages = now - state.clicks["impression_second"].astype(np.int64)
        delays = state.clicks["delay"]
        is_open = ages <= self._window
        counts = count_delays(self.edges, delays[~is_open], ages[~is_open])
        if state.decayed_counts is not None:
            decay_seconds = max(_MIN_DECAY_SECONDS, _MIN_DECAY_WINDOWS * self._window)
            counts += state.decayed_counts * np.exp((state.estimate_second - now) / decay_seconds)
        state.decayed_counts = counts
        state.fractions = estimate_cumulative_fractions(
            counts + count_delays(self.edges, delays[is_open], ages[is_open])
        )
        state.estimate_second = now
        self._click_chunks = [state.clicks.filter(is_open)]
