"""Refit the ranker's trees on recent slates, on a background thread.

A refit starts at a multiple of `every` in event time and takes effect at the next, so the model does not depend on how
long the fit takes.
"""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from clicktide.config.models import TreeRefitConfig
from clicktide.core.record_batch import RecordBatch
from clicktide.learners.ranking.state import TreeRefitState
from clicktide.learners.ranking.trees import fit_trees
from clicktide.models.trees import import_lightgbm

_MIN_NEW_ROWS = 2000
_MAX_ROWS_PER_NEW_ROW = 10  # a refit also requires that a tenth of its rows are new
_MAX_BATCHES = 64


class TreeRefitter:
    """Buffers the most recent slates, and schedules the refits on them.

    Args:
        config: The pipeline's `ranker.trees` section.
        state: The state to resume from. It is updated in place, and a refit that was running starts again.

    Raises:
        MissingDependencyError: LightGBM is not installed.

    >>> refitter = TreeRefitter(TreeRefitConfig(), TreeRefitState())
    >>> labels = np.tile(np.float32([0, 1]), 1000)
    >>> rows = RecordBatch(inputs=labels[:, None], label=labels, position=np.zeros(2000), starts=labels == 0)
    >>> refitter.add_rows(rows)
    >>> refitter.refit_if_due(3600)
    >>> refitter.state.trees is None
    True
    >>> refitter.refit_if_due(7200)
    >>> refitter.state.trees.startswith("tree")
    True
    """

    def __init__(self, config: TreeRefitConfig, state: TreeRefitState) -> None:
        import_lightgbm()  # fails now, and not at the first refit
        self.state = state
        self._config = config
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._running_refit = self._start_refit()

    def add_rows(self, rows: RecordBatch) -> None:
        """Buffer `rows`: complete slates with `inputs`, `label`, `position` and `starts`, the mask of first rows."""
        self.state.recent_rows.append(rows)
        self.state.new_row_count += len(rows)
        if len(self.state.recent_rows) > _MAX_BATCHES:
            self.state.recent_rows = [self._select_latest_rows()]

    def refit_if_due(self, second: int) -> None:
        """If `second` has reached `next_refit_second`, apply the running refit, and start one if enough rows are new.

        This blocks until the running refit has finished. On a live stream, it normally finished long before.
        """
        state = self.state
        if second < state.next_refit_second:
            return
        state.next_refit_second = (second // self._config.every + 1) * self._config.every
        if self._running_refit:
            state.trees = self._running_refit.result()
        state.refit_rows = RecordBatch()
        latest_rows = self._select_latest_rows()
        if state.new_row_count >= max(_MIN_NEW_ROWS, len(latest_rows) // _MAX_ROWS_PER_NEW_ROW):
            state.refit_rows = latest_rows
            state.recent_rows = [latest_rows]
            state.new_row_count = 0
        self._running_refit = self._start_refit()

    def fit_final_trees(self) -> None:
        """At the end of the stream, discard the running refit, and fit and apply trees on the latest rows."""
        self._running_refit = None
        self.state.refit_rows = self._select_latest_rows()
        if final_refit := self._start_refit():
            self.state.trees = final_refit.result()

    def _select_latest_rows(self) -> RecordBatch:
        """Return the latest complete slates that fit in the configured `rows`, and at least the last slate."""
        rows = RecordBatch.concat(self.state.recent_rows)
        if not len(rows):
            return rows
        slate_starts = np.flatnonzero(rows["starts"])
        first_slate = int(slate_starts.searchsorted(len(rows) - self._config.rows))
        return rows.slice(slate_starts[min(first_slate, len(slate_starts) - 1)], len(rows))

    def _start_refit(self) -> Future[str] | None:
        """Start to fit trees on `state.refit_rows`, if there are any."""
        rows = self.state.refit_rows
        if not len(rows):
            return None
        slate_sizes = np.diff(np.flatnonzero(rows["starts"]), append=len(rows))
        positions = rows["position"].astype(np.int32)
        return self._executor.submit(fit_trees, rows["inputs"], rows["label"], slate_sizes, positions)
