"""Tune a blend on the simulated feed, and evaluate the result against the simulator's ground truth.

Each round publishes arms, serves an hour of requests, trains on their logs, and records the A/B test in the study.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from clicktide.config.blend import CONTROL
from clicktide.config.loader import load_pipeline
from clicktide.core.arrays import Array
from clicktide.experiments.ab_test import AbResult, analyze_ab_test
from clicktide.experiments.results import convert_ab_result
from clicktide.experiments.rollout import publish_arms, publish_winner
from clicktide.experiments.study import Study
from clicktide.experiments.study_file import Params, StudyFile
from clicktide.experiments.surrogate import compute_reward, satisfies_guardrails
from clicktide.experiments.user_totals import ArmColumns
from clicktide.registry.model_registry import ModelRegistry
from clicktide.serving.scorer import Scorer
from clicktide.simulation.feed import IMPRESSIONS_PER_REQUEST, PIPELINE_SETTINGS, FeedSimulator
from clicktide.simulation.files import write_log, write_pipeline_file
from clicktide.simulation.traffic import START_MS
from clicktide.training.local_driver import run_pipeline

ROUND_COUNT = 5
ARMS_PER_ROUND = 5
EXPONENT_BOUNDS = {"like": (0, 1.5), "watch": (0, 1.5)}
REWARD_SETTINGS = {"weights": {"ctr": 1, "like": 0.4, "watch": 0.6}, "guardrails": {"ctr": 5}}
_TEST_TRAFFIC_FRACTION = 0.75
_EVALUATION_REQUEST_COUNT = 10_000
_GRID_POINTS_PER_EXPONENT = 31


@dataclass
class TuningOutcome:
    """The true performance of the published blend. The field names are the JSON keys of `clicktide tune demo`.

    Attributes:
        params: The blend's exponents.
        lifts: The lift of each metric over ranking by the click alone, in percent.
        reward: The study's reward for those lifts.
        best_reward: The highest reward that satisfies the guardrails, among this blend and those on a fine grid.
        keeps_guardrails: Whether the blend satisfies the guardrails.
    """

    params: Params
    lifts: dict[str, float]
    reward: float
    best_reward: float
    keeps_guardrails: bool


def run_tuning_loop(
    directory: Path, request_count: int, seed: int, on_round: Callable[[AbResult], None]
) -> TuningOutcome:
    """Run `ROUND_COUNT` rounds, publish the study's best blend, and return its true performance.

    Args:
        directory: An empty or missing directory, for the logs, the models and the study.
        request_count: The number of requests in each round.
        seed: The random seed of the simulator and of the study.
        on_round: Called with each round's A/B test.

    >>> results = []
    >>> outcome = run_tuning_loop(Path("demo"), request_count=2000, seed=0, on_round=results.append)
    >>> len(results), list(outcome.lifts)
    (5, ['ctr', 'like', 'watch'])
    """
    directory.mkdir(parents=True, exist_ok=True)
    pipeline = load_pipeline(write_pipeline_file(directory, PIPELINE_SETTINGS))
    feed = FeedSimulator(seed)
    control = dict.fromkeys(EXPONENT_BOUNDS, 0)
    study = Study.create(directory / "study.json", EXPONENT_BOUNDS, seed, control=control, **REWARD_SETTINGS)
    registry = ModelRegistry(Path(pipeline.models))

    def train_on_requests(hour: int, users: Array, served_items: Array, arms: list[str | None]) -> None:
        impressions, feedback = feed.generate_logs(hour, users, served_items, arms)
        write_log(directory / f"impressions.{hour}.parquet", [impressions])
        write_log(directory / f"feedback.{hour}.parquet", [feedback])
        run_pipeline(pipeline)

    # There is no model in the first hour, so its items are served at random.
    users, candidates = feed.generate_requests(request_count)
    train_on_requests(0, users, candidates[:, :IMPRESSIONS_PER_REQUEST], [None] * request_count)
    for hour in range(1, ROUND_COUNT + 1):
        publish_arms(study, ARMS_PER_ROUND, [], registry, "user", _TEST_TRAFFIC_FRACTION)
        users, served_items, arms = _serve_requests(feed, Scorer(pipeline.models, refresh=None), request_count)
        train_on_requests(hour, users, served_items, arms)
        test_blend = registry.load_manifest().blend
        start_second = START_MS // 1000 + 3600 * hour
        result = analyze_ab_test(pipeline, ArmColumns("arm", "user"), CONTROL, {}, test_blend, start_second)
        study.record_test(*convert_ab_result(result, study.read(), f"Round {hour}", force=True))
        on_round(result)
    best_blend = publish_winner(study.best(), registry)
    return _evaluate_blend(feed, Scorer(pipeline.models, refresh=None), study.read(), best_blend.exponents)


def _serve_requests(feed: FeedSimulator, scorer: Scorer, request_count: int) -> tuple[Array, Array, list[str | None]]:
    """Rank `request_count` new requests with `scorer`, and return each one's user, served items and arm."""
    users, candidates = feed.generate_requests(request_count)
    top_candidates = np.empty((request_count, IMPRESSIONS_PER_REQUEST), int)
    arms = []
    for request, (user, items) in enumerate(zip(users.tolist(), candidates.tolist(), strict=True)):
        context = {"user": user, "segment": str(feed.user_segments[user])}
        ranking = scorer.rank([feed.items[item] for item in items], context, bid=None)
        top_candidates[request] = ranking.order[:IMPRESSIONS_PER_REQUEST]
        arms.append(ranking.arm)
    return users, np.take_along_axis(candidates, top_candidates, axis=1), arms


def _evaluate_blend(feed: FeedSimulator, scorer: Scorer, study: StudyFile, exponents: Params) -> TuningOutcome:
    """Compare the blend with `exponents` to a grid of blends, by the true means of the items that each would serve."""
    users, candidates = feed.generate_requests(_EVALUATION_REQUEST_COUNT)
    segments = feed.user_segments[users][:, None]
    contexts = [{"segment": segment} for segment in range(len(feed.true_means["click"]))]
    log_predictions = {}
    for objective in feed.true_means:
        predictions = [scorer.predict(feed.items, context, objective) for context in contexts]
        log_predictions[objective] = np.log(predictions)[segments, candidates]
    true_means = np.array([means[segments, candidates] for means in feed.true_means.values()])

    def compute_served_means(params: Params) -> Array:
        weighted_terms = sum(params.get(name, 0) * log_predictions[name] for name in EXPONENT_BOUNDS)
        top_candidates = np.argsort(-(log_predictions["click"] + weighted_terms))[None, :, :IMPRESSIONS_PER_REQUEST]
        return np.take_along_axis(true_means, top_candidates, axis=2).mean(axis=(1, 2))

    served_means = np.array([compute_served_means(params) for params in [exponents, *_build_exponent_grid()]])
    lift_table = 100 * (served_means / compute_served_means({}) - 1)
    lifts = dict(zip(study.weights, lift_table.T, strict=True))
    rewards = compute_reward(study, lifts)
    is_feasible = satisfies_guardrails(study, lifts)
    return TuningOutcome(
        params=exponents,
        lifts={metric: float(metric_lifts[0]) for metric, metric_lifts in lifts.items()},
        reward=float(rewards[0]),
        best_reward=float(rewards[is_feasible].max()),
        keeps_guardrails=bool(is_feasible[0]),
    )


def _build_exponent_grid() -> list[Params]:
    axes = [np.linspace(low, high, _GRID_POINTS_PER_EXPONENT) for low, high in EXPONENT_BOUNDS.values()]
    return [dict(zip(EXPONENT_BOUNDS, point, strict=True)) for point in product(*axes)]
