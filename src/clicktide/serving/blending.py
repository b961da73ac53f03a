"""Assign a user to an arm, and rank candidates by that arm's score: bid × Π prediction^exponent."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import accumulate

import numpy as np

from clicktide.config.base import normalize_column_name
from clicktide.config.blend import CONTROL, Blend
from clicktide.config.objectives import CLICK
from clicktide.core.arrays import Array
from clicktide.core.errors import ClicktideError, InvalidRequestError, format_error
from clicktide.features.hashing import hash_value
from clicktide.features.request_encoder import Row, convert_to_text
from clicktide.serving.served_version import ServedVersion

_MAX_BID = 1e18
_MAX_LOG_SCORE = 700  # the exponential of a float64 overflows near 710


@dataclass
class Ranking:
    """The result of `Scorer.rank`. All arrays except `order` are in the order of the candidates.

    Attributes:
        version: The number of the version that made the predictions.
        order: The indices of the candidates, by descending score. Ties keep their original order.
        probabilities: The click probabilities.
        scores: Each candidate's bid × Π prediction^exponent.
        predictions: The predictions of the click and of each objective in the blend, by name.
        arm: The user's arm, to be logged with the impression, or None if the request is not part of a test.
    """

    version: int
    order: Array
    probabilities: Array
    scores: Array
    predictions: dict[str, Array]
    arm: str | None


class ArmRanker:
    """Ranks candidates with the models of `served` and the objectives' `exponents`, and reports the arm as `arm`.

    Raises:
        ModelNotFoundError: `served` lacks the click or an objective in `exponents`.

    >>> from clicktide.serving.poller import ModelPoller
    >>> ranker = ArmRanker(ModelPoller("models", None).served_version, {"click": 1, "like": 2}, "likes")
    >>> ranking = ranker.rank_candidates([{"ad": 755, "bid": 1}, {"ad": 755, "bid": 2}], {}, "bid")
    >>> ranking.order.tolist(), list(ranking.predictions), ranking.arm
    ([1, 0], ['click', 'like'], 'likes')
    """

    def __init__(self, served: ServedVersion, exponents: dict[str, float], arm: str | None) -> None:
        self._version = served.loaded.metadata.version
        self._exponents = exponents
        self._arm = arm
        self._objectives = [CLICK, *(name for name in exponents if name != CLICK)]
        self._predict = served.create_predictor(self._objectives)
        self._is_default_blend = exponents == {CLICK: 1}

    def rank_candidates(self, candidates: Sequence[Row], context: Row, bid_key: str | None) -> Ranking:
        """Rank `candidates` in `context`. Each has its bid under `bid_key`; if that is None, every bid is 1.

        Raises:
            InvalidRequestError: An argument, a feature value or a bid is invalid.
        """
        outputs = self._predict(candidates, context, "candidates")
        predictions = {CLICK: outputs} if outputs.ndim == 1 else dict(zip(self._objectives, outputs, strict=True))
        probabilities = predictions[CLICK]
        bids = 1.0 if bid_key is None else _extract_bids(candidates, bid_key)
        if self._is_default_blend:
            scores = probabilities * bids
            sort_keys = scores
        else:  # logarithms preserve the order where the product would underflow
            sort_keys = self._compute_log_scores(predictions, bids)
            scores = np.exp(np.minimum(sort_keys, _MAX_LOG_SCORE))
        order = (-sort_keys).argsort(kind="stable")
        return Ranking(self._version, order, probabilities, scores, predictions, self._arm)

    def _compute_log_scores(self, predictions: dict[str, Array], bids: Array | float) -> Array:
        with np.errstate(divide="ignore"):  # a bid may be 0
            log_scores = np.log(bids) + np.zeros(len(predictions[CLICK]))
        for name, exponent in self._exponents.items():
            log_scores += exponent * np.log(predictions[name])
        return log_scores


class BlendRouter:
    """Routes each request to the `ArmRanker` of its user's arm.

    A user whose arm cannot be served is ranked with the control's exponents, and is not part of the test.

    Args:
        blend: The exponents and the arms.
        served: The version of the control, and of each arm that has no `models` setting.
        get_arm_version: Returns the version in service at the URI in an arm's `models` setting.

    Attributes:
        blend: The `blend` argument.
        error: Why the blend or the first failed arm cannot be served, or "" if all can be.

    >>> from clicktide.serving.poller import ModelPoller
    >>> router = ModelPoller("models", None).blend_router
    >>> router.assign_arm(1), router.rank_candidates([{"ad": 755}], {"user": 1}, None).arm, router.error
    ('arm6', 'arm6', '')
    """

    def __init__(self, blend: Blend, served: ServedVersion, get_arm_version: Callable[[str], ServedVersion]) -> None:
        self.blend = blend
        self.error = ""
        self._served = served
        self._arm_names = list(blend.user_fractions)
        self._arm_boundaries = list(accumulate(blend.user_fractions.values()))[:-1]  # empty if no test is running
        self._rankers: dict[str | None, ArmRanker] = {}  # the key None is for requests outside the test
        if served.loaded.bundle.objectives:
            for arm in [None, *self._arm_names]:
                self._add_ranker(arm, get_arm_version)

    def assign_arm(self, user: object) -> str | None:
        """Return the arm of `user`, as docs/formats.md specifies, or None if no test is running or `user` is missing.

        Raises:
            InvalidRequestError: A test is running, and `user` is a dict or a nested list.
        """
        if not self._arm_boundaries:
            return None
        try:
            user_hash = hash_value(convert_to_text(user))
        except TypeError:
            raise InvalidRequestError(f"`user` must be text or a number, not {type(user).__name__}.") from None
        if not user_hash:
            return None
        digest = sha256(self.blend.salt.encode() + user_hash.to_bytes(8, "little")).digest()
        fraction = int.from_bytes(digest[:8], "little") / 2**64
        return self._arm_names[bisect_right(self._arm_boundaries, fraction)]

    def rank_candidates(self, candidates: Sequence[Row], context: Row, bid_key: str | None) -> Ranking:
        """Rank `candidates` as `ArmRanker.rank_candidates` does, for the arm of the user in `context`.

        Raises:
            InvalidRequestError: An argument, a feature value, a bid or the user is invalid.
            ModelNotFoundError: The version has no CTR model.
        """
        arm = self._assign_context_arm(context) if self._arm_boundaries else None
        ranker = self._rankers.get(arm) or self._rankers.get(None) or self._default_ranker
        return ranker.rank_candidates(candidates, context, bid_key)

    @cached_property
    def _default_ranker(self) -> ArmRanker:
        """Ranks by bid × click probability, for when not even the control's exponents can be served."""
        return ArmRanker(self._served, {CLICK: 1}, None)

    def _add_ranker(self, arm: str | None, get_arm_version: Callable[[str], ServedVersion]) -> None:
        models_uri = self.blend.arms[arm].models if arm in self.blend.arms else None
        try:
            served = get_arm_version(models_uri) if models_uri else self._served
            self._rankers[arm] = ArmRanker(served, self.blend.get_exponents(arm or CONTROL), arm)
        except (ClicktideError, OSError) as error:
            if not self.error:
                subject = f"Arm {arm}" if arm else "The blend"
                self.error = f"{subject} cannot be served: {format_error(error)}"

    def _assign_context_arm(self, context: Row) -> str | None:
        user_key = self.blend.user or ""
        try:
            if user_key not in context:
                user_key = next((key for key in context if normalize_column_name(str(key)) == user_key), user_key)
            return self.assign_arm(context.get(user_key))
        except TypeError, AttributeError, InvalidRequestError:
            raise InvalidRequestError(f"`context` must be a dict, and its {user_key} text or a number.") from None


def _extract_bids(candidates: Sequence[Row], bid_key: str) -> Array:
    try:
        raw_bids = [candidate.get(bid_key) for candidate in candidates]
    except TypeError:
        raise InvalidRequestError(f"`bid` must be a key or None, not {type(bid_key).__name__}.") from None
    bids = _convert_bids(raw_bids)
    if bids is None:
        index = next(index for index, raw_bid in enumerate(raw_bids) if _convert_bids([raw_bid]) is None)
        description = "missing" if raw_bids[index] is None else repr(str(raw_bids[index])[:40])
        raise InvalidRequestError(
            f"candidates[{index}]: {bid_key} is {description}, and must be a number from 0 to {_MAX_BID:g}."
        )
    return bids


def _convert_bids(raw_bids: Sequence[object]) -> Array | None:
    """Return `raw_bids` as floats, or None if any is not a number from 0 to `_MAX_BID`."""
    try:
        bids = np.fromiter(raw_bids, float, len(raw_bids))
    except TypeError, ValueError, OverflowError:
        return None
    return bids if ((bids >= 0) & (bids <= _MAX_BID)).all() else None
