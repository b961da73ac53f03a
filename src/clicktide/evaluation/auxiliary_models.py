"""Evaluate the ranker and the NMF during a backtest."""

from collections import Counter, defaultdict

import numpy as np
from msgspec import structs

from clicktide.config.features import FeatureConfig
from clicktide.config.models import NmfConfig, RankerConfig
from clicktide.core.arrays import Array
from clicktide.core.record_batch import RecordBatch
from clicktide.core.slates import Slates
from clicktide.features.hashing import MISSING_HASH
from clicktide.learners.nmf.online import OnlineNmf
from clicktide.learners.nmf.state import NmfState
from clicktide.learners.ranking.online import OnlineRanker
from clicktide.learners.ranking.slate_assembly import assemble_slates
from clicktide.learners.ranking.state import RankerState
from clicktide.metrics.ranking import compute_ranking_metrics


class RankerEvaluation:
    """Trains the linear ranker of `config` on `features`, and compares its NDCG with that of other orders.

    Each slate is ranked by the last snapshot of the ranker, which has not learned from it.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> from clicktide.evaluation.backtest import BacktestConfig, run_backtest
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> config = BacktestConfig(pipeline.get_objective("click"), batch_rows=0, includes_auxiliary_models=True)
    >>> list(run_backtest(pipeline, config)[0].ranker.summarize_orders())
    ['Random', 'CTR model', 'Ranker', 'Ranker with position bias', 'Logged order']
    """

    def __init__(self, config: RankerConfig, features: FeatureConfig) -> None:
        self._config = config
        self._ranker = OnlineRanker(structs.replace(config, trees=None), features, RankerState())
        self._snapshot = self._ranker.export_model()
        self._pending_rows = RecordBatch()  # of incomplete slates
        self._slate_counts: Counter[str] = Counter()
        self._ndcg_sums: defaultdict[str, float] = defaultdict(float)

    def snapshot_model(self) -> None:
        """Rank the following slates with the ranker's current weights."""
        self._snapshot = self._ranker.export_model()

    def add(self, final_labels: RecordBatch, label_watermark: int) -> None:
        """Learn from `final_labels`, and evaluate the slates that are complete at `label_watermark`.

        `final_labels` must have the CTR model's logits in the column `logit`.
        """
        self._ranker.learn_final_labels(final_labels.drop("logit"), label_watermark)
        if len(final_labels) and self._snapshot.weights.any():
            is_rankable = (final_labels["request"] != MISSING_HASH) & ~np.isnan(final_labels["logit"])
            self._pending_rows = RecordBatch.concat([self._pending_rows, final_labels.filter(is_rankable)])
        rows, slate_sizes, self._pending_rows = assemble_slates(self._pending_rows, label_watermark, self._config.span)
        if not len(slate_sizes):
            return

        unused = np.zeros(0)  # the metrics read no features
        slates = Slates(
            slate_starts=np.append(0, slate_sizes.cumsum()),
            labels=(rows["clicked"] != 0).astype(np.float32),
            item_starts=unused,
            feature_indices=unused,
            values=unused,
        )
        for order_name, scores in self._compute_scores(rows).items():
            slate_count, ndcg, *_ = compute_ranking_metrics(slates, scores).values()
            if slate_count and ndcg is not None:
                self._slate_counts[order_name] += int(slate_count)
                self._ndcg_sums[order_name] += ndcg * slate_count

    def summarize_orders(self) -> dict[str, tuple[int, float]]:
        """Return, by the name of each order, the number of slates with a click and their mean NDCG@10."""
        return {name: (count, self._ndcg_sums[name] / count) for name, count in self._slate_counts.items()}

    def _compute_scores(self, rows: RecordBatch) -> dict[str, Array]:
        relevance, position_bias = self._ranker.compute_scores(self._snapshot, rows)
        # Tied items share their discounts, so equal scores give the expected NDCG of a random order.
        scores = {"Random": np.zeros(len(rows)), "CTR model": rows["logit"], "Ranker": relevance}
        if self._config.position:
            scores["Ranker with position bias"] = relevance + position_bias
            scores["Logged order"] = -1.0 * rows["position"]
        return scores


class NmfEvaluation:
    """An online NMF with the settings `config`, and the history of its reconstruction error.

    Attributes:
        learner: The NMF, which the caller trains.
        errors: Pairs of a second and the relative error at that second.

    >>> evaluation = NmfEvaluation(NmfConfig(user="user", item="ad", rank=2, users=100, items=100))
    >>> evaluation.record_error(60)
    >>> evaluation.errors  # it has learned nothing yet
    []
    """

    def __init__(self, config: NmfConfig) -> None:
        self.learner = OnlineNmf(config, NmfState())
        self.errors: list[tuple[int, float]] = []

    def record_error(self, second: int) -> None:
        """Append the current relative error to `errors` with `second`, unless the NMF has no interactions."""
        relative_error = self.learner.compute_relative_error()
        if relative_error is not None:
            self.errors.append((second, relative_error))
