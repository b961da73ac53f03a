"""A loaded version, with the scorers of its objectives and of its ranker."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from clicktide.config.objectives import CLICK
from clicktide.core.arrays import Array
from clicktide.core.errors import ClicktideError, InvalidRequestError
from clicktide.features.request_encoder import RequestEncoder, Row
from clicktide.models.linear import compute_mean_amounts
from clicktide.registry.loader import LoadedVersion
from clicktide.serving.relevance import RelevanceScorer
from clicktide.serving.request_scorer import RequestScorer
from clicktide.serving.scoring_kernel import TextScorer


class Predictor(Protocol):
    """A function that predicts a fixed list of objectives."""

    def __call__(self, rows: Sequence[Row], context: Row, argument_name: str = "rows") -> Array:
        """Return the prediction for each of `rows` in `context`. With several objectives, it is objectives × rows.

        Raises:
            InvalidRequestError: A value is invalid. The message refers to `rows` as `argument_name`.
        """


class ServedVersion:
    """The scorers of the version `loaded`. A request uses one instance throughout, so it cannot mix two versions.

    Attributes:
        loaded: The models and their metadata.
        predictors: The predictor of each single objective.

    >>> from clicktide.serving.poller import ModelPoller
    >>> served = ModelPoller("models", None).served_version
    >>> served.predictors["watch"]([{"ad": 755}], {}).shape
    (1,)
    >>> served.create_predictor(["click", "watch"])([{"ad": 755}], {}).shape
    (2, 1)
    """

    def __init__(self, loaded: LoadedVersion) -> None:
        self.loaded = loaded
        # The scorers are built now, not during the first request. A request for a missing model raises the error again.
        self.predictors: dict[str, Predictor] = {}
        with suppress(ClicktideError):
            self.predictors = {name: self.create_predictor([name]) for name in loaded.bundle.objectives}
        with suppress(ClicktideError):
            _ = self.relevance_scorer

    @cached_property
    def encoder(self) -> RequestEncoder:
        """The request encoder of all objectives. Raises `ModelNotFoundError` if the version has no CTR model."""
        features, _ = self.loaded.get_objective_model(CLICK)
        return RequestEncoder(features)

    @cached_property
    def relevance_scorer(self) -> RelevanceScorer:
        """The scorer of the ranker. Raises `ModelNotFoundError` unless the version has one that a pipeline trained."""
        return RelevanceScorer(self.loaded.ranker)

    def require_objective(self, objective: object) -> None:
        """Raise `InvalidRequestError` if `objective` is not text, or `ModelNotFoundError` if the version lacks it."""
        if not isinstance(objective, str):
            raise InvalidRequestError(f"`objective` must be text, not {type(objective).__name__}.")
        self.loaded.get_objective_model(objective)

    def create_predictor(self, objectives: Sequence[str]) -> Predictor:
        """Return the predictor of `objectives`, which encodes a request once for all of them.

        A prediction is the probability of the objective's event, multiplied by its mean amount if it has one.

        Raises:
            ModelNotFoundError: The version lacks one of `objectives`.
        """
        encoder = self.encoder
        models = [self.loaded.get_objective_model(name)[1] for name in objectives]
        text_scorers = [TextScorer(encoder, model) for model in models]
        amount_indices = []  # of the objectives that have an amount
        for index, model in enumerate(models):
            if model.amount_weights is not None:
                amount_model = replace(model, weights=model.amount_weights, factor_count=0)
                text_scorers.append(TextScorer(encoder, amount_model, returns_logits=True))
                amount_indices.append(index)
        score_rows = RequestScorer(encoder, *text_scorers).score_rows
        if not amount_indices:
            return score_rows

        objective_count = len(objectives)

        def predict_with_amounts(rows: Sequence[Row], context: Row, argument_name: str = "rows") -> Array:
            scores = score_rows(rows, context, argument_name)
            for scorer_index, objective_index in enumerate(amount_indices, objective_count):
                predictions = scores[objective_index]
                predictions *= compute_mean_amounts(scores[scorer_index])
            return scores[0] if objective_count == 1 else scores[:objective_count]

        return predict_with_amounts
