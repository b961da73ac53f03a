"""Train the ranker on the labeled stream. It learns complete slates, with final labels and no negative sampling."""

import numpy as np

from clicktide.config.features import FeatureConfig
from clicktide.config.models import RankerConfig
from clicktide.core.arrays import Array, RaggedArray
from clicktide.core.record_batch import END_OF_TIME, RecordBatch
from clicktide.core.slates import Slates
from clicktide.features.hashing import MISSING_HASH
from clicktide.features.layout import MAX_POSITION, FeatureLayout
from clicktide.labeling.labeled_batch import LabeledBatch
from clicktide.learners.ranking.linear import LinearRanker
from clicktide.learners.ranking.slate_assembly import assemble_slates
from clicktide.learners.ranking.state import RankerState
from clicktide.learners.ranking.tree_refits import TreeRefitter
from clicktide.models.ranker import RankerModel

LEARNING_RATE = 0.05  # lower than for files, because clicks are noisier than graded labels


class OnlineRanker:
    """The `OnlineLearner` of the ranker: a linear model with a bias for each position, and optionally boosted trees.

    Args:
        config: The pipeline's `ranker` section.
        features: The pipeline's features. Those that are built from the position column are ignored.
        state: The state to resume from. It is updated in place.

    Raises:
        MissingDependencyError: `config` enables trees, and LightGBM is not installed.

    >>> features = FeatureConfig(categorical=["ad"], bits=10)
    >>> ranker = OnlineRanker(RankerConfig(request="request"), features, RankerState())
    >>> slate = RecordBatch(
    ...     second=np.zeros(2, np.uint32),
    ...     request=np.full(2, 12345, np.uint64),
    ...     position=np.zeros(2, np.uint8),
    ...     fields=np.array([[7], [9]], np.uint32),
    ...     clicked=np.array([0, 1], np.uint8),
    ... )
    >>> ranker.learn_final_labels(slate, watermark=60)
    >>> np.sign(ranker.export_model().weights[[7, 9]]).tolist()
    [-1.0, 1.0]
    """

    def __init__(self, config: RankerConfig, features: FeatureConfig, state: RankerState) -> None:
        self._config = config
        self._state = state
        self._features = features.exclude_column(config.position)
        pipeline_term_names = FeatureLayout(features).term_names
        layout = FeatureLayout(self._features)
        self._field_columns = [
            pipeline_term_names.index(name) for name in layout.term_names[: layout.single_term_count]
        ]
        # The parameter table has a row for each hashed feature, followed by a row for each position.
        self._position_offset = 2**features.bits
        shape = (self._position_offset + MAX_POSITION + 1, LinearRanker.COLUMN_COUNT)
        parameters = state.parameters.to_dense() if state.parameters else np.zeros(shape, np.float32)
        self._linear = LinearRanker(config.loss, parameters, LEARNING_RATE)
        self._refitter = TreeRefitter(config.trees, state.refits) if config.trees else None
        self._watermark = 0

    def learn_many(self, labels: LabeledBatch) -> None:
        """Learn from the final labels in `labels`."""
        self.learn_final_labels(labels.select_final_labels(), labels.watermark)

    def learn_final_labels(self, final_labels: RecordBatch, watermark: int) -> None:
        """Learn the slates that are complete at `watermark`, and buffer the rows of the others.

        Args:
            final_labels: Impressions whose windows have closed, in order of `second`, with their features, `request`,
                `position` and `clicked`. Rows without a request ID are ignored.
            watermark: No later call has a row before this second. `END_OF_TIME` also triggers the last tree refit.
        """
        if len(final_labels):
            final_labels = final_labels.filter(final_labels["request"] != MISSING_HASH)
        buffered_rows = RecordBatch.concat([self._state.pending_rows, final_labels])
        rows, slate_sizes, self._state.pending_rows = assemble_slates(buffered_rows, watermark, self._config.span)
        slate_starts = np.append(0, np.cumsum(slate_sizes))
        while len(slate_starts) > 1:  # trees are refitted at fixed event times, so that batch boundaries have no effect
            slate_count = len(slate_starts) - 1
            if self._refitter:
                first_seconds = rows["first"][slate_starts[:-1]]
                self._refitter.refit_if_due(int(first_seconds[0]))
                slate_count = int(first_seconds.searchsorted(self._refitter.state.next_refit_second))
            start_row = slate_starts[0]
            end_row = slate_starts[slate_count]
            self._learn_slates(rows.slice(start_row, end_row), slate_starts[: slate_count + 1] - start_row)
            slate_starts = slate_starts[slate_count:]
        if self._refitter and self._watermark < END_OF_TIME <= watermark:
            self._refitter.fit_final_trees()
        self._watermark = watermark

    def export_model(self) -> RankerModel:
        """Return the current model. Its weights end with a zero for the bias term, which has no effect on an order."""
        weights, position_bias = np.split(self._linear.get_weights(), [self._position_offset])
        return RankerModel(
            weights=np.append(weights, np.float32(0)),
            features=self._features,
            position_bias=np.trim_zeros(position_bias, "b").tolist(),
            trees=self._state.refits.trees,
        )

    def get_state(self) -> RankerState:
        """Return what a checkpoint must store. It shares memory with the ranker, so encode it before training on."""
        self._state.parameters = self._linear.get_state()
        return self._state

    def compute_scores(self, model: RankerModel, rows: RecordBatch) -> tuple[Array, Array]:
        """Return the linear score and the position bias that `model`, from `export_model`, gives each of `rows`."""
        slates = self._build_slates(rows, np.array([0, len(rows)]))
        # The indices of positions follow those of features, so they are clipped to the last weight, which is zero.
        contributions = model.weights.take(slates.feature_indices, mode="clip").astype(float) * slates.values
        position_bias = np.pad(model.position_bias, (0, MAX_POSITION + 1))[rows["position"]]
        return np.add.reduceat(contributions, slates.item_starts[:-1]), position_bias

    def _learn_slates(self, rows: RecordBatch, slate_starts: Array) -> None:
        slates = self._build_slates(rows, slate_starts)
        if not self._refitter:
            self._linear.learn_many(slates)
            return
        contributions = np.zeros(len(slates.values), np.float32)
        self._linear.learn_many(slates, contributions)
        self._refitter.add_rows(
            RecordBatch(
                inputs=self._build_tree_inputs(slates, contributions),
                label=slates.labels,
                position=rows["position"],
                starts=np.isin(np.arange(len(rows)), slate_starts),
            )
        )

    def _build_tree_inputs(self, slates: Slates, contributions: Array) -> Array:
        """Return, for each item, the contribution of each single-valued feature, and the score without the position.

        A tree cannot split usefully on hashed indices, so it gets the linear ranker's `contributions`, which were
        computed before the slate's labels were learned. Those of the positions are set to zero in place.
        """
        item_starts = slates.item_starts[:-1]
        contributions[item_starts] = 0
        field_contributions = contributions[item_starts[:, None] + np.arange(1, len(self._field_columns) + 1)]
        return np.column_stack([field_contributions, np.add.reduceat(contributions, item_starts)])

    def _build_slates(self, rows: RecordBatch, slate_starts: Array) -> Slates:
        """Convert `rows` to slates. A row's entries are its position, its single-valued features and its list items."""
        position_indices = rows["position"] + np.uint32(self._position_offset)
        single_indices = np.column_stack([position_indices, rows["fields"][:, self._field_columns]])
        single_count = single_indices.shape[1]
        entry_counts = np.full(len(rows), single_count)
        if len(rows.items):
            entry_counts += rows.items.lengths
        item_starts = RaggedArray.from_lengths(entry_counts, single_indices).starts
        total_entry_count = item_starts[-1]
        is_single = np.arange(total_entry_count) - np.repeat(item_starts[:-1], entry_counts) < single_count

        list_indices, list_lengths = rows.items.values.T
        feature_indices = np.empty(total_entry_count, np.uint32)
        feature_indices[is_single] = single_indices.ravel()
        feature_indices[~is_single] = list_indices
        values = np.ones(total_entry_count, np.float32)
        values[~is_single] = list_lengths**-0.5
        return Slates(
            slate_starts=slate_starts,
            labels=(rows["clicked"] != 0).astype(np.float32),
            item_starts=item_starts,
            feature_indices=feature_indices,
            values=values,
        )
