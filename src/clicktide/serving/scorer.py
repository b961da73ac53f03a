"""`Scorer`, the public API for predictions from the version that a registry has in service."""

import os
import time
from collections.abc import Iterator, Sequence
from math import inf
from numbers import Integral, Real
from typing import Any, Self

from clicktide.config.objectives import CLICK
from clicktide.core.arrays import Array
from clicktide.core.errors import InvalidRequestError
from clicktide.features.request_encoder import Row
from clicktide.registry.metadata import ModelMetadata
from clicktide.serving.blending import Ranking
from clicktide.serving.explanation import Explanation, explain_prediction
from clicktide.serving.poller import ModelPoller
lazy from clicktide.serving import file_scoring  # it imports Polars and Arrow

_EMPTY_CONTEXT: Row = {}


class Scorer:
    """Predicts and ranks with the version in service, and switches to new versions automatically.

    Each version is verified before the switch, and each call uses exactly one version. After any failure, the last
    valid version stays in service, and `problem` gives the reason. A `Scorer` is thread-safe and fork-safe. It can be
    pickled, in which case the copy opens `models` again. As a context manager, it calls `close` on exit.

    Args:
        models (str or path): The pipeline's `models` directory, or the URI of a copy that `clicktide sync` maintains:
            `redis://`, `rediss://`, `sftp://`, `s3://`, `http://` or `https://`.
        refresh (float or None, default 0.2): The number of seconds between two polls for a new version, on a background
            thread. With None or 0, there is no thread, and only the method `refresh` polls.

    Raises:
        InvalidRequestError: `models` is not text or a path, or `refresh` is not None or a non-negative number.
        ModelNotFoundError: `models` has no servable version.
        StorageError: `models` cannot be read, or no servable version can be loaded. It is a `CorruptFileError` for a
            corrupt file, and a `FormatVersionError` for a file from a newer release.
        MissingDependencyError: The URI requires an extra that is not installed.

    >>> with Scorer("models") as scorer:
    ...     scorer.predict([{"ad": 755, "brand": 37}]).round(3).tolist()
    [0.024]
    """

    def __init__(self, models: str | os.PathLike[str], refresh: float | None = 0.2) -> None:
        if not isinstance(models, str | os.PathLike):
            raise InvalidRequestError(f"`models` must be a path or a URI, not {type(models).__name__}.")
        if refresh is not None and not (isinstance(refresh, Real) and 0 <= refresh < inf):
            raise InvalidRequestError(f"`refresh` must be None or a non-negative number of seconds, not {refresh!r}.")
        self._init_arguments = (models, refresh)
        self._poller = ModelPoller(models, refresh)

    @property
    def summary(self) -> ModelMetadata:
        """ModelMetadata: The digest, the times, the ledger and the metrics of the version in use.

        >>> Scorer("models").summary.learned_until
        '2026-01-01T00:23:30Z'
        """
        return self._poller.served_version.loaded.metadata

    @property
    def version(self) -> int:
        """int: The number of the version in use. It can change between two calls; see `predict_with_version`.

        >>> Scorer("models").version
        7
        """
        return self.summary.version

    @property
    def age(self) -> float:
        """float: The number of seconds since the version in use was published. It is never negative.

        >>> Scorer("models").age >= 0
        True
        """
        return max(time.time() - self.summary.published_timestamp, 0)

    @property
    def problem(self) -> str | None:
        """str or None: Why the version in use may be stale, as of the last poll, or None if it is current.

        The causes are a newer version that the gate rejected or that is corrupt, a store that cannot be read, and a
        blend or an arm that cannot be served. A pin is not a problem.

        >>> print(Scorer("models").problem)
        None
        """
        return self._poller.problem

    def predict(self, rows: Sequence[Row], context: Row | None = None, objective: str = CLICK) -> Array:
        """Predict the click probability, or another objective, for each row.

        Args:
            rows (list of dict): The feature values of each row, by column name. Names are case-insensitive, and those
                that are not features are ignored. A value is text, a number, or a flat list of them for a list
                feature. An omitted key, None and NaN are missing values.
            context (dict or None, default None): Feature values for all rows. A row's value overrides the context's.
            objective (str, default "click"): The name of the objective to predict.

        Returns:
            A float64 array with one calibrated probability for each row. For an objective with an `amount`, it has the
            expected amount per impression instead.

        Raises:
            InvalidRequestError: An argument has the wrong type, a feature value is invalid, or there are keys but none
                is a feature. The message names the row and the key.
            ModelNotFoundError: The version has no CTR model, or no objective of that name.

        >>> scorer = Scorer("models")
        >>> scorer.predict([{"ad": 755, "brand": 37}, {"ad": 311, "brand": 15}]).round(3).tolist()
        [0.024, 0.017]
        >>> scorer.predict([{"ad": 755}], context={"brand": 37}, objective="watch").round(2).tolist()
        [0.39]
        """
        return self.predict_with_version(rows, context, objective)[0]

    def predict_with_version(
        self, rows: Sequence[Row], context: Row | None = None, objective: str = CLICK
    ) -> tuple[Array, int]:
        """Predict as `predict` does, and also return the number of the version that was used.

        Args:
            rows (list of dict): The feature values of each row, as in `predict`.
            context (dict or None, default None): Feature values for all rows. A row's value overrides the context's.
            objective (str, default "click"): The name of the objective to predict.

        Returns:
            The result of `predict`, and the version number.

        Raises:
            InvalidRequestError: An argument or a feature value is invalid.
            ModelNotFoundError: The version has no CTR model, or no objective of that name.

        >>> probabilities, version = Scorer("models").predict_with_version([{"ad": 755, "brand": 37}])
        >>> probabilities.round(3).tolist(), version
        ([0.024], 7)
        """
        served = self._poller.served_version
        try:
            predict = served.predictors[objective]
        except KeyError, TypeError:
            served.require_objective(objective)
            raise
        return predict(rows, context or _EMPTY_CONTEXT), served.loaded.metadata.version

    def rank(self, candidates: Sequence[Row], context: Row | None = None, bid: str | None = "bid") -> Ranking:
        """Order candidates by bid × click probability or, if a blend is published, by bid × Π prediction^exponent.

        Args:
            candidates (list of dict): The feature values of each candidate, as in `predict`, and its bid.
            context (dict or None, default None): Feature values for all candidates. During an A/B test, its value for
                the blend's `user` key selects the arm, and with it the exponents and the models.
            bid (str or None, default "bid"): The key of each candidate's bid, a number from 0 to 1e18. None ignores
                bids.

        Returns:
            A `Ranking`, with `order`, `scores`, `probabilities`, `predictions`, `version` and `arm`. Log `arm` with
            each impression. It is None, and the control's exponents are used, if no test is running, the context has
            no user, or the arm cannot be served.

        Raises:
            InvalidRequestError: An argument, a feature value or the user is invalid, or a bid is missing or invalid.
            ModelNotFoundError: The version has no CTR model.

        >>> candidates = [{"ad": 755, "brand": 37, "bid": 1.0}, {"ad": 311, "brand": 15, "bid": 5.0}]
        >>> ranking = Scorer("models").rank(candidates, {"user": 1})
        >>> ranking.order.tolist(), ranking.probabilities.round(3).tolist(), ranking.arm
        ([1, 0], [0.024, 0.017], 'arm6')
        """
        return self._poller.blend_router.rank_candidates(candidates, context or _EMPTY_CONTEXT, bid)

    def arm(self, user: object) -> str | None:
        """Return a user's arm in the running A/B test. It is the same on every host.

        Args:
            user (str or int): The user's ID. 7, 7.0 and "7" are the same user.

        Returns:
            The name of the arm, which may be "control", or None if no test is running or `user` is a missing value.

        Raises:
            InvalidRequestError: A test is running, and `user` is a dict or a nested list.

        >>> scorer = Scorer("models")
        >>> scorer.arm(1), scorer.arm("u81"), scorer.arm(None)
        ('arm6', 'control', None)
        """
        return self._poller.blend_router.assign_arm(user)

    def relevance(self, candidates: Sequence[Row], context: Row | None = None) -> Array:
        """Score candidates with the ranker, which is corrected for position bias.

        Args:
            candidates (list of dict): The feature values of each candidate, as in `predict`.
            context (dict or None, default None): Feature values for all candidates.

        Returns:
            An array with one score for each candidate. Higher is better, and only the order is meaningful.

        Raises:
            InvalidRequestError: An argument or a feature value is invalid.
            ModelNotFoundError: The version has no ranker, or one from `clicktide rank fit`, whose features have no
                names.
            MissingDependencyError: The ranker has trees, and the `trees` extra is not installed.

        >>> Scorer("models").relevance([{"ad": 755}, {"ad": 311}], {"brand": 37}).shape
        (2,)
        """
        return self._poller.served_version.relevance_scorer.score_candidates(candidates, context or _EMPTY_CONTEXT)

    def affinity(self, user: object, item: object) -> float:
        """Return the NMF's estimate of how much a user interacts with an item.

        Args:
            user (str or int): The user's ID.
            item (str or int): The item's name.

        Returns:
            The dot product of their factor vectors, which is non-negative. It is 0 if either is unknown.

        Raises:
            ModelNotFoundError: The version has no NMF.

        >>> scorer = Scorer("models")
        >>> round(scorer.affinity(1, "6"), 2), scorer.affinity("new user", "6")
        (0.25, 0.0)
        """
        return self._poller.served_version.loaded.nmf.compute_affinity(user, item)

    def recommend(self, user: object, top: int = 10) -> list[tuple[str, float]]:
        """Return the items with the highest affinity that a user has not interacted with.

        Args:
            user (str or int): The user's ID. An unknown user gets the most popular items, with affinity 0.
            top (int, default 10): The maximum number of items.

        Returns:
            (item name, affinity) pairs, in descending order of affinity.

        Raises:
            InvalidRequestError: `top` is not a non-negative integer.
            ModelNotFoundError: The version has no NMF.

        >>> [(item, round(affinity, 2)) for item, affinity in Scorer("models").recommend(1, top=2)]
        [('6', 0.25), ('30', 0.21)]
        """
        _require_integer("top", top, minimum=0)
        return self._poller.served_version.loaded.nmf.recommend_items(user, top)

    def similar(self, item: object, top: int = 10) -> list[dict[str, Any]]:
        """Return the items whose NMF factors are closest to those of an item.

        An item with fewer than ten users has noisy factors, and is returned only if there are too few other items.

        Args:
            item (str or int): The item's name.
            top (int, default 10): The maximum number of items.

        Returns:
            One dict for each item, the most similar first, with the keys `item` (its name), `score` (the cosine
            similarity) and `together` (the number of users who interacted with both items).

        Raises:
            InvalidRequestError: `item` is unknown, or `top` is not a non-negative integer.
            ModelNotFoundError: The version has no NMF.

        >>> (neighbor,) = Scorer("models").similar("37", top=1)
        >>> list(neighbor)
        ['item', 'score', 'together']
        """
        _require_integer("top", top, minimum=0)
        return self._poller.served_version.loaded.nmf.find_similar_items(item, top)

    def topics(self, top: int = 8) -> list[dict[str, Any]]:
        """Describe each factor of the NMF by its items.

        Args:
            top (int, default 8): The maximum length of each topic's `items`.

        Returns:
            One dict for each factor, with the keys `topic` (its number, from 1), `items` (dicts with `item` and
            `weight`, the largest weight first) and `community` (the names of all items whose strongest factor it is).

        Raises:
            InvalidRequestError: `top` is not a non-negative integer.
            ModelNotFoundError: The version has no NMF.

        >>> [(topic["topic"], topic["items"][0]["item"]) for topic in Scorer("models").topics(top=1)]
        [(1, '40'), (2, '37'), (3, '19')]
        """
        _require_integer("top", top, minimum=0)
        return self._poller.served_version.loaded.nmf.list_topics(top)

    def explain(self, row: Row) -> Explanation:
        """Decompose one click prediction into the contribution of each feature to the log-odds.

        Args:
            row (dict): The feature values, as in `predict`, including those of the context.

        Returns:
            An `Explanation`, with `probability`, `base`, `shares`, `capture` and `version`. A missing value has a
            learned weight, so an omitted feature contributes too.

        Raises:
            InvalidRequestError: `row` is not a dict, has an invalid value, or has keys but no feature.
            ModelNotFoundError: The version has no CTR model.

        >>> explanation = Scorer("models").explain({"ad": 755, "brand": 37})
        >>> round(explanation.probability, 3), round(explanation.shares["brand"], 2)
        (0.024, 0.12)
        """
        return explain_prediction(self._poller.served_version, row)

    def predict_file(self, path: str | os.PathLike[str], objective: str = CLICK) -> Iterator[Array]:
        """Predict every row of a file, one block at a time, with the version that is in use at the call.

        Args:
            path (str or path): A text or Parquet file with the format of the impression log and all feature columns.
            objective (str, default "click"): The name of the objective to predict.

        Returns:
            An iterator over one array for each block of rows, in file order, with the values of `predict`.

        Raises:
            InvalidRequestError: `objective` is not text.
            ModelNotFoundError: The version has no CTR model, or no objective of that name.
            InputError: During iteration: a column is missing, or a line is invalid.
            OSError: During iteration: the file cannot be read.

        >>> sum(len(block) for block in Scorer("models").predict_file("impressions.tsv"))
        11000
        """
        served = self._poller.served_version
        served.require_objective(objective)
        return file_scoring.predict_file(served.loaded, path, objective)

    def read_row(self, path: str | os.PathLike[str], number: int) -> Row:
        """Read the feature values of one row of a file, for `predict` or `explain`.

        Args:
            path (str or path): A text or Parquet file with the format of the impression log and all feature columns.
            number (int): The row's number, counting from 1. A header is not a row.

        Returns:
            A dict with the value of each feature column. A numeric feature is a float, or NaN if it is missing.

        Raises:
            InvalidRequestError: `number` is not an integer from 1 to the number of rows.
            ModelNotFoundError: The version has no CTR model.
            InputError: A column is missing, or a line in or before the row's block is invalid.
            OSError: The file cannot be read.

        >>> row = Scorer("models").read_row("impressions.tsv", 1)
        >>> row["ad"], float(row["price"]), row["tags"]
        ('755', 1.75, 't0,t7')
        """
        _require_integer("number", number, minimum=1)
        return file_scoring.read_row(self._poller.served_version.loaded, path, number)

    def refresh(self) -> None:
        """Poll for a new version or blend now, and switch to it before returning. A failure only sets `problem`.

        >>> from clicktide.registry.model_registry import open_registry
        >>> scorer = Scorer("models", refresh=None)
        >>> open_registry("models").pin_version(6)  # as `clicktide pin models 6` does
        6
        >>> scorer.refresh()
        >>> scorer.version
        6
        """
        self._poller.refresh()

    def close(self) -> None:
        """Stop the background polling. The `Scorer` remains usable, and closing it again has no effect.

        >>> scorer = Scorer("models")
        >>> scorer.close()
        >>> len(scorer.predict([{"ad": 755}]))
        1
        """
        self._poller.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, self._init_arguments


def _require_integer(name: str, value: object, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InvalidRequestError(f"`{name}` must be an integer of at least {minimum}, not {value!r}.")
