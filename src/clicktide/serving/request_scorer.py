"""Encode a request once, and score it with one or more weight tables."""

from collections.abc import Sequence

import numpy as np

from clicktide.core.arrays import Array
from clicktide.features.request_encoder import RequestEncoder, Row
from clicktide.serving.scoring_kernel import TextScorer, score_text


class RequestScorer:
    """Scores dicts of feature values with each of `text_scorers`, all of which were built for `encoder`. Thread-safe.

    >>> from clicktide.config.features import FeatureConfig
    >>> from clicktide.models.linear import LinearModel
    >>> encoder = RequestEncoder(FeatureConfig(categorical=["ad"], bits=8))
    >>> untrained = TextScorer(encoder, LinearModel(np.zeros(257, np.float32), 1.0, 1.0))
    >>> RequestScorer(encoder, untrained).score_rows([{"ad": 17}, {}], {}).tolist()
    [0.5, 0.5]
    """

    def __init__(self, encoder: RequestEncoder, *text_scorers: TextScorer) -> None:
        self._encoder = encoder
        self._first_scorer, *self._other_scorers = text_scorers
        self.score_rows([{}], {})  # load the kernel now, not during the first request

    def score_rows(self, rows: Sequence[Row], context: Row, argument_name: str = "rows", first_index: int = 0) -> Array:
        """Return the score of each of `rows` in `context`. With several text scorers, the array is scorers × rows.

        Raises:
            InvalidRequestError: An argument or a value is invalid. The message refers to `rows` as `argument_name`,
                and counts them from `first_index`.
        """
        request = self._encoder.encode(rows, context, argument_name, first_index)
        if request is None:
            return self._score_rows_separately(rows, context, argument_name, first_index)
        text, numbers, codes = request
        scores = np.empty(len(rows))
        term_table, weights, values, workspace = self._first_scorer.kernel_arguments  # a `*` call would allocate
        if not score_text(text, numbers, codes, scores, term_table, weights, values, workspace):
            request = self._encoder.encode(rows, context, argument_name, first_index, has_null_character=True)
            assert request is not None
            text, numbers, codes = request
            score_text(text, numbers, codes, scores, term_table, weights, values, workspace)
        if self._other_scorers:
            scores = scores[None].repeat(1 + len(self._other_scorers), axis=0)
            for index, scorer in enumerate(self._other_scorers, 1):
                score_text(text, numbers, codes, scores[index], *scorer.kernel_arguments)
        return scores

    def _score_rows_separately(self, rows: Sequence[Row], context: Row, argument_name: str, first_index: int) -> Array:
        scores = [self.score_rows([row], context, argument_name, index) for index, row in enumerate(rows, first_index)]
        empty_shape = (1 + len(self._other_scorers), 0) if self._other_scorers else (0,)
        return np.hstack([np.empty(empty_shape), *scores])
