"""The prior of the Gaussian process on the unit cube: a concave mean, and a Matérn 5/2 kernel plus a quadratic trend.

`points` have one row per point. `hyperparameters` is a vector of natural logarithms, with the indices below.
"""

import numpy as np
from scipy.spatial.distance import cdist

from clicktide.core.arrays import Array

AMPLITUDE_INDEX = 0
TREND_INDEX = 1
NOISE_INDEX = 2
FIRST_LENGTH_SCALE_INDEX = 3  # there is one length scale per dimension

# Users center the bounds on the expected optimum, so values near the edges are expected to be lower.
_PRIOR_MEAN_DEVIATION = 0.3
# For x uniform on [-0.5, 0.5], x has the variance 1/12, and x² has the mean 1/12 and the variance 1/180.
_MEAN_SQUARE = 1 / 12
_LINEAR_SCALE = 12**0.5
_QUADRATIC_SCALE = 180**0.5


def compute_prior_mean(points: Array) -> Array:
    """Return the prior mean at `points`. Over the cube, its average is 0 and its standard deviation is 0.3.

    >>> compute_prior_mean(np.array([[0.0], [0.5], [1.0]])).round(2).tolist()
    [-0.67, 0.34, -0.67]
    """
    quadratic_terms = ((points - 0.5) ** 2 - _MEAN_SQUARE) * _QUADRATIC_SCALE
    return -_PRIOR_MEAN_DEVIATION * quadratic_terms.sum(axis=1) / points.shape[1] ** 0.5


def compute_covariance(hyperparameters: Array, row_points: Array, column_points: Array) -> Array:
    """Return the prior covariance between each of `row_points` and each of `column_points`."""
    length_scales = np.exp(hyperparameters[FIRST_LENGTH_SCALE_INDEX:]) / 5**0.5
    distances = cdist(row_points / length_scales, column_points / length_scales)
    matern_covariance = np.exp(2 * hyperparameters[AMPLITUDE_INDEX]) * _compute_matern(distances)
    row_basis = _build_global_basis(hyperparameters, row_points)
    column_basis = _build_global_basis(hyperparameters, column_points)
    return matern_covariance + row_basis @ column_basis.T


def compute_variance(hyperparameters: Array, points: Array) -> Array:
    """Return the prior variance at `points`, which is the diagonal of their `compute_covariance`."""
    basis = _build_global_basis(hyperparameters, points)
    return np.exp(2 * hyperparameters[AMPLITUDE_INDEX]) + (basis**2).sum(axis=1)


def compute_covariance_derivatives(hyperparameters: Array, points: Array, learned_noise: Array) -> Array:
    """Return the derivative of the observations' covariance matrix with respect to each of `hyperparameters`.

    `learned_noise` is the variance that the noise hyperparameter adds to the observation at each of `points`.
    """
    matern_variance = np.exp(2 * hyperparameters[AMPLITUDE_INDEX])
    scaled_points = points.T / np.exp(hyperparameters[FIRST_LENGTH_SCALE_INDEX:, None])
    squared_differences = 5 * (scaled_points[:, :, None] - scaled_points[:, None]) ** 2
    distances = np.sqrt(squared_differences.sum(axis=0))
    trend_basis = _build_trend_basis(points)

    by_amplitude = 2 * matern_variance * _compute_matern(distances)
    by_trend = 2 * np.exp(2 * hyperparameters[TREND_INDEX]) * trend_basis @ trend_basis.T
    by_noise = 2 * np.diag(learned_noise)
    by_length_scales = squared_differences * (matern_variance * (1 + distances) * np.exp(-distances) / 3)
    return np.array([by_amplitude, by_trend, by_noise, *by_length_scales])


def _compute_matern(distances: Array) -> Array:
    """Return the Matérn 5/2 correlation at `distances`, which are already multiplied by √5 / length scale."""
    return (1 + distances + distances * distances / 3) * np.exp(-distances)


def _build_trend_basis(points: Array) -> Array:
    centered = points - 0.5
    linear_terms = centered * _LINEAR_SCALE
    quadratic_terms = (centered**2 - _MEAN_SQUARE) * _QUADRATIC_SCALE / 2
    return np.hstack([linear_terms, quadratic_terms]) / points.shape[1] ** 0.5


def _build_global_basis(hyperparameters: Array, points: Array) -> Array:
    """Return the trend's basis with two more columns, because the prior mean's scale and offset are unknown too."""
    trend_basis = np.exp(hyperparameters[TREND_INDEX]) * _build_trend_basis(points)
    return np.column_stack([trend_basis, compute_prior_mean(points), np.ones(len(points))])
