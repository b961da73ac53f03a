"""Score requests with a ranker that was trained on the stream."""

import threading
from collections.abc import Sequence

import numpy as np

from clicktide.core.arrays import Array
from clicktide.core.errors import ModelNotFoundError
from clicktide.features.request_encoder import RequestEncoder, Row, require_rows
from clicktide.models.linear import LinearModel
from clicktide.models.ranker import RankerModel
from clicktide.models.trees import TreeEnsemble
from clicktide.serving.request_scorer import RequestScorer
from clicktide.serving.scoring_kernel import TextScorer


class RelevanceScorer:
    """Scores candidates with the linear model of `ranker`, or with its trees if it has any. Thread-safe.

    Raises:
        ModelNotFoundError: `ranker` was fitted to a file, so it has no named features.
        MissingDependencyError: `ranker` has trees, and LightGBM is not installed.

    >>> from clicktide.config.features import FeatureConfig
    >>> ranker = RankerModel(np.ones(257, np.float32), FeatureConfig(categorical=["ad"], bits=8))
    >>> RelevanceScorer(ranker).score_candidates([{"ad": 17}], {}).tolist()
    [2.0]
    """

    def __init__(self, ranker: RankerModel) -> None:
        if not ranker.features:
            raise ModelNotFoundError(
                "The ranker was fitted to a file with numbered features, so it cannot score dicts. "
                "Use `clicktide rank score`."
            )
        encoder = RequestEncoder(ranker.features)
        model = LinearModel(ranker.weights, keep_negatives=1, coverage=1)
        self._text_scorer = TextScorer(encoder, model, returns_logits=True)
        self._linear_scorer = RequestScorer(encoder, self._text_scorer)
        self._trees = TreeEnsemble(ranker.trees) if ranker.trees else None
        self._lock = threading.Lock()

    def score_candidates(self, candidates: Sequence[Row], context: Row) -> Array:
        """Return the score of each of `candidates` in `context`. Raises `InvalidRequestError` for an invalid value."""
        if not self._trees:
            return self._linear_scorer.score_rows(candidates, context, "candidates")
        require_rows(candidates, context, "candidates")
        # The inputs of the trees are the contributions of the first terms, and then the linear score.
        contribution_count = self._trees.feature_count - 1
        inputs = np.empty((len(candidates), contribution_count + 1), np.float32)
        with self._lock:  # the contributions are read from the kernel's workspace after it has returned
            for index, candidate in enumerate(candidates):
                inputs[index, -1] = self._linear_scorer.score_rows([candidate], context, "candidates", index)[0]
                inputs[index, :-1] = self._text_scorer.get_last_contributions()[:contribution_count]
        return self._trees.compute_scores(inputs)
