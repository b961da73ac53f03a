"""Noisy functions to maximize over the unit cube. Each seed reflects, rotates or translates its function."""

import numpy as np
from scipy.optimize import minimize
from scipy.stats import special_ortho_group

NOISE = 0.25  # a result's typical standard error, in standard deviations of the function
_HARTMANN_COEFFICIENTS = np.array([1.0, 1.2, 3.0, 3.2])
_HARTMANN = {
    3: (
        [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]],
        [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
    ),
    6: (
        [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]],
        [
            [1312, 1696, 5569, 124, 8283, 5886],
            [2329, 4135, 8307, 3736, 1004, 9991],
            [2348, 1451, 3522, 2883, 3047, 6650],
            [4047, 8828, 8732, 5743, 1091, 381],
        ],
    ),
}


def create_branin(dimensions, random):
    def evaluate_points(points):
        u = 15 * points[:, 0] - 5
        v = 15 * points[:, 1]
        return -((v - 5.1 * u**2 / (4 * np.pi**2) + 5 * u / np.pi - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(u))

    return evaluate_points


def create_hartmann(dimensions, random):
    widths, centers = map(np.array, _HARTMANN[dimensions])
    return lambda points: (
        np.exp(-(widths * (points[:, None] - centers / 1e4) ** 2).sum(axis=2)) @ _HARTMANN_COEFFICIENTS
    )


def create_feed(dimensions, random):
    """Return the utility of a feed that ranks by Π p^α, with each α from 0 to 2 and one more exponent fixed at 1."""
    log_predictions = random.normal(0, 0.6, (300, 12, dimensions + 1)) + random.normal(0, 0.3, (300, 12, 1))
    utilities = np.exp(log_predictions) @ random.dirichlet(np.full(dimensions + 1, 2.0))

    def evaluate_points(points):
        scores = np.exp(4 * (log_predictions[..., :1] + log_predictions[..., 1:] @ (2 * points.T)))
        return ((scores * utilities[..., None]).sum(axis=1) / scores.sum(axis=1)).mean(axis=0)

    return evaluate_points


def create_hill(dimensions, random):
    """Return a function with one maximum anywhere in the cube, and rotated axes whose weights differ tenfold."""
    maximum = random.uniform(0.1, 0.9, dimensions)
    rotation = special_ortho_group.rvs(dimensions, random_state=random)
    return lambda points: -np.sqrt(0.1 + ((points - maximum) @ rotation) ** 2 @ np.geomspace(0.3, 3, dimensions))


# For each surface: its number of dimensions, and its constructor.
SURFACES = {
    "branin 2": (2, create_branin),
    "hartmann 3": (3, create_hartmann),
    "feed 4": (4, create_feed),
    "hartmann 6": (6, create_hartmann),
    "hill 8": (8, create_hill),
}


class Surface:
    """The function `name` of `SURFACES` for `seed`, standardized to mean 0 and standard deviation 1."""

    def __init__(self, name, seed):
        self.dimensions, create_function = SURFACES[name]
        self.bounds = {f"x{axis}": (0.0, 1.0) for axis in range(self.dimensions)}
        self._random = np.random.default_rng(seed)
        self._function = create_function(self.dimensions, self._random)
        self._is_reflected = self._random.random(self.dimensions) < 0.5
        points = self._random.random((2000, self.dimensions))
        values = self._function(points)
        self._mean = values.mean()
        self._deviation = values.std()
        self._maximum = self._find_maximum(points)

    def compute_regret(self, params):
        """Return how far the value at `params` is below the maximum."""
        return self._maximum - self._evaluate_points(np.array([[params[name] for name in self.bounds]]))[0]

    def sample_result(self, params):
        """Return a noisy value at `params`, and its standard error."""
        standard_error = NOISE * self._random.uniform(0.5, 1.5)
        return self._maximum - self.compute_regret(params) + self._random.normal(0, standard_error), standard_error

    def _evaluate_points(self, points):
        return (self._function(np.where(self._is_reflected, 1 - points, points)) - self._mean) / self._deviation

    def _find_maximum(self, points):
        best_points = points[np.argsort(-self._evaluate_points(points))[:5]]
        results = [
            minimize(lambda point: -self._evaluate_points(point[None])[0], start, bounds=list(self.bounds.values()))
            for start in best_points
        ]
        return -min(result.fun for result in results)
