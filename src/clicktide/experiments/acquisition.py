"""Search a surrogate model for the arms to test next, and for the point to recommend.

All points are in the unit cube, one per row.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from clicktide.core.arrays import Array
from clicktide.experiments.surrogate import GUARDRAIL_CONFIDENCE, PosteriorSamples, SurrogateModel

UCB_KAPPA = 1.5
RECOMMENDATION_SAMPLE_COUNT = 4800

_INITIAL_DESIGN_RANGE = (0.15, 0.85)
_INITIAL_BASE_CANDIDATE_COUNT = 50
_INITIAL_CANDIDATES_PER_ARM = 10

_INCUMBENT_COUNT = 30
_INCUMBENT_KAPPA = 2
_SHORTLIST_SIZE = 200
_SHORTLIST_RANK_OFFSET = 5
_JOINT_SAMPLE_COUNT = 768
_MIN_ARM_DISTANCE = 0.02  # Chebyshev
_TIE_BREAK_WEIGHT = 1e-6

_FINALIST_COUNT = 300
_GUARDRAIL_PENALTY = 1e3

_UNIFORM_POINT_COUNT = 400
_MUTATION_DEVIATIONS = (0.15, 0.08, 0.04, 0.02)  # one per generation
_GENERATION_SIZE = 200
_BEST_PARENT_PROBABILITY = 0.15

_EPSILON = 1e-30

type _AcquisitionFunction = Callable[[PosteriorSamples], Array]  # returns one score per point


def select_initial_arms(existing_points: Array, arm_count: int, random: np.random.Generator) -> Array:
    """Return `arm_count` points of a space-filling design, for a study with too few results to model.

    Each point is the candidate farthest from `existing_points` and from the earlier ones. The candidates are the center
    and points drawn from `random` that avoid the edges. With no existing points, the center is first.

    >>> select_initial_arms(np.empty((0, 2)), 3, np.random.default_rng(0))[0].tolist()
    [0.5, 0.5]
    """
    dimension_count = existing_points.shape[1]
    candidate_count = _INITIAL_BASE_CANDIDATE_COUNT + _INITIAL_CANDIDATES_PER_ARM * arm_count
    center = np.full(dimension_count, 0.5)
    candidates = np.vstack([center, random.uniform(*_INITIAL_DESIGN_RANGE, (candidate_count, dimension_count))])
    points = existing_points
    for _ in range(arm_count):
        nearest_distances = cdist(candidates, points).min(axis=1, initial=np.inf)
        points = np.vstack([points, candidates[nearest_distances.argmax()]])
    return points[len(existing_points) :]


def select_next_arms(
    surrogate: SurrogateModel, running_points: Array, arm_count: int, random: np.random.Generator
) -> Array:
    """Return `arm_count` distinct points, chosen greedily by the study's acquisition function.

    Each point maximizes the expected improvement, over joint samples of `surrogate`, on the best of the earlier
    results, `running_points` and the points already chosen. `random` drives the search for candidates.

    >>> from clicktide import Study
    >>> surrogate, random = Study.fit_surrogate(Study("study.json").read())
    >>> select_next_arms(surrogate, np.empty((0, 1)), 3, random).shape
    (3, 1)
    """
    is_ucb = surrogate.study.acquisition == "ucb"
    observed_samples = surrogate.sample_posterior(surrogate.observed_points)
    incumbent_order = np.argsort(-_compute_ucb(observed_samples, _INCUMBENT_KAPPA))
    incumbent_points = surrogate.observed_points[incumbent_order[:_INCUMBENT_COUNT]]
    best_safe_reward = np.where(observed_samples.is_safe, observed_samples.rewards, -np.inf).mean(axis=0).max()
    reward_threshold = max(best_safe_reward, _get_fallback_reward(surrogate, observed_samples))

    def compute_acquisition(samples: PosteriorSamples) -> Array:
        if is_ucb:
            return _compute_ucb(samples, UCB_KAPPA)
        return _compute_expected_improvement(samples.rewards, samples.is_safe, reward_threshold)

    ranked_points = _maximize_acquisition(surrogate, compute_acquisition, random)
    # The best points form one cluster, so the shortlist takes geometrically spaced ranks.
    offset_ranks = np.geomspace(_SHORTLIST_RANK_OFFSET, len(ranked_points), _SHORTLIST_SIZE + arm_count).astype(int)
    shortlist = ranked_points[np.unique(offset_ranks - _SHORTLIST_RANK_OFFSET)]
    candidates = np.vstack([shortlist, select_initial_arms(running_points, arm_count, random)])
    baseline_points = running_points if is_ucb else np.vstack([running_points, incumbent_points])
    return _select_greedily(surrogate, candidates, baseline_points, running_points, arm_count)


def find_best_point(surrogate: SurrogateModel, random: np.random.Generator) -> Array | None:
    """Return the point of `surrogate` with the highest posterior mean reward among those that are safe.

    A point is safe if it satisfies the guardrails with probability `GUARDRAIL_CONFIDENCE`. The result is None if the
    search, which `random` drives, finds no such point.
    """
    ranked_points = _maximize_acquisition(surrogate, _compute_penalized_mean, random)
    finalists = ranked_points[np.unique(np.geomspace(1, len(ranked_points), _FINALIST_COUNT).astype(int) - 1)]
    samples = surrogate.sample_posterior(finalists, RECOMMENDATION_SAMPLE_COUNT)
    best_index = _compute_penalized_mean(samples).argmax()
    if samples.safety_probabilities[best_index] < GUARDRAIL_CONFIDENCE:
        return None
    return finalists[best_index]


def _select_greedily(
    surrogate: SurrogateModel, candidates: Array, baseline_points: Array, running_points: Array, arm_count: int
) -> Array:
    """Return `arm_count` of `candidates` that improve most on `baseline_points` and differ from `running_points`."""
    samples = surrogate.sample_posterior(np.vstack([candidates, baseline_points]), _JOINT_SAMPLE_COUNT, jointly=True)
    utilities = samples.rewards
    if surrogate.study.acquisition == "ucb":
        # For one arm, the expectation of this utility is the mean plus κ standard deviations (Wilson et al., 2018).
        means = utilities.mean(axis=0)
        utilities = means + UCB_KAPPA * (np.pi / 2) ** 0.5 * np.abs(utilities - means)

    candidate_count = len(candidates)
    baseline_utilities = np.where(samples.is_safe, utilities, -np.inf)[:, candidate_count:]
    best_utilities = baseline_utilities.max(axis=1, initial=-np.inf)
    best_utilities = np.maximum(best_utilities, _get_fallback_reward(surrogate, samples))
    candidate_utilities = utilities[:, :candidate_count]
    is_safe = samples.is_safe[:, :candidate_count]

    points = running_points
    for _ in range(arm_count):
        nearest_distances = cdist(candidates, points, "chebyshev").min(axis=1, initial=np.inf)
        improvements = _compute_expected_improvement(candidate_utilities, is_safe, best_utilities[:, None])
        # A near-duplicate scores below zero, so it is chosen only if all candidates are near-duplicates.
        index = np.where(nearest_distances > _MIN_ARM_DISTANCE, improvements, nearest_distances - 1).argmax()
        improved_utilities = np.maximum(best_utilities, candidate_utilities[:, index])
        best_utilities = np.where(is_safe[:, index], improved_utilities, best_utilities)
        points = np.vstack([points, candidates[index]])
    return points[len(running_points) :]


def _maximize_acquisition(
    surrogate: SurrogateModel, compute_scores: _AcquisitionFunction, random: np.random.Generator
) -> Array:
    """Score uniform points, then ever smaller mutations of the best ones. Return all of them, highest score first."""
    dimension_count = surrogate.observed_points.shape[1]
    points = np.vstack([surrogate.observed_points.clip(0, 1), random.random((_UNIFORM_POINT_COUNT, dimension_count))])
    scores = compute_scores(surrogate.sample_posterior(points))
    for deviation in _MUTATION_DEVIATIONS:
        parent_ranks = random.geometric(_BEST_PARENT_PROBABILITY, _GENERATION_SIZE).clip(max=len(points)) - 1
        parents = points[np.argsort(-scores)[parent_ranks]]
        children = (parents + random.normal(0, deviation, parents.shape)).clip(0, 1)
        points = np.vstack([points, children])
        scores = np.append(scores, compute_scores(surrogate.sample_posterior(children)))
    return points[np.argsort(-scores)]


def _get_fallback_reward(surrogate: SurrogateModel, samples: PosteriorSamples) -> float:
    """Return the reward if no arm is safe: the control's zero if rewards are lifts, or else the lowest sample."""
    return 0.0 if surrogate.study.weights else float(samples.rewards.min())


def _compute_ucb(samples: PosteriorSamples, kappa: float) -> Array:
    """Return the mean reward plus `kappa` standard deviations. A positive bound is weighted by the point's safety."""
    upper_bounds = samples.rewards.mean(axis=0) + kappa * samples.rewards.std(axis=0)
    return np.where(upper_bounds > 0, upper_bounds * samples.safety_probabilities, upper_bounds)


def _compute_expected_improvement(utilities: Array, is_safe: Array, threshold: Array | float) -> Array:
    """Return each point's expected improvement on `threshold`, to which only safe samples contribute.

    Among points where no sample improves, a small term ranks the higher and safer ones first.
    """
    differences = utilities - threshold
    shortfall_z_scores = (-differences.mean(axis=0) / (differences.std(axis=0) + _EPSILON)).clip(0)
    tie_breakers = is_safe.mean(axis=0) / (1 + shortfall_z_scores)
    return (is_safe * differences.clip(0)).mean(axis=0) + _TIE_BREAK_WEIGHT * utilities.std() * tie_breakers


def _compute_penalized_mean(samples: PosteriorSamples) -> Array:
    """Return the mean reward, minus a penalty that ranks all unsafe points last, and the least safe of them lowest."""
    means = samples.rewards.mean(axis=0)
    excess_risks = GUARDRAIL_CONFIDENCE - samples.safety_probabilities
    penalties = (excess_risks > 0) * (1 + excess_risks) * _GUARDRAIL_PENALTY * (np.abs(means).max() + _EPSILON)
    return means - penalties
