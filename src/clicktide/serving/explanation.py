"""Decompose the log-odds of a click prediction into the contribution of each feature."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log

from clicktide.config.objectives import CLICK
from clicktide.core.errors import InvalidRequestError
from clicktide.features.request_encoder import Row
from clicktide.serving.request_scorer import RequestScorer
from clicktide.serving.scoring_kernel import TextScorer
from clicktide.serving.served_version import ServedVersion

_PAIRS_KEY = "(pairs)"


@dataclass
class Explanation:
    """The result of `Scorer.explain`. `probability` equals sigmoid(`base` + the sum of `shares`) / `capture`.

    Attributes:
        version: The number of the version that made the prediction.
        probability: The predicted click probability.
        base: The log-odds of a click inside the window, before any feature contributes.
        shares: The contribution of each feature to the log-odds, in descending order of magnitude. A cross is named
            `a*b`. With a factorization machine, `(pairs)` is the sum of all pairwise interactions.
        capture: The coverage: the fraction of clicks that arrive inside the window.
    """

    version: int
    probability: float
    base: float
    shares: dict[str, float]
    capture: float


def explain_prediction(served: ServedVersion, row: Row) -> Explanation:
    """Return the explanation of the click probability that `served` predicts for `row`.

    Raises:
        InvalidRequestError: `row` is not a dict, or has an invalid value.
        ModelNotFoundError: The version has no CTR model.
    """
    _, model = served.loaded.get_objective_model(CLICK)
    if not isinstance(row, Mapping):
        raise InvalidRequestError(f"`row` must be a dict, not {type(row).__name__}.")
    encoder = served.encoder
    # These scorers are new, so that no other thread overwrites their contributions.
    probability_scorer = TextScorer(encoder, model)
    logit_scorer = TextScorer(encoder, model, returns_logits=True)
    probability, logit = RequestScorer(encoder, probability_scorer, logit_scorer).score_rows([row], {})[:, 0]

    contributions: dict[str, float] = {}
    term_contributions = probability_scorer.get_last_contributions().tolist()
    for name, contribution in zip(encoder.layout.term_feature_names, term_contributions, strict=True):
        contributions[name] = contributions.get(name, 0) + contribution
    bias = model.weights[-1]
    if model.factor_count:
        contributions[_PAIRS_KEY] = float(logit - bias) - sum(contributions.values())

    return Explanation(
        version=served.loaded.metadata.version,
        probability=float(probability),
        base=float(bias) + log(model.keep_negatives),
        shares=dict(sorted(contributions.items(), key=lambda item: -abs(item[1]))),
        capture=model.coverage,
    )
