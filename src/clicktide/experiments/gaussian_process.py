"""Gaussian process regression on the unit cube, for observations that each have their own noise.

A few dozen observations do not determine the hyperparameters, so the model is an ensemble over several samples of
them. docs/tuning.md describes the priors.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from clicktide.core.arrays import Array
from clicktide.experiments.kernel import (
    FIRST_LENGTH_SCALE_INDEX,
    NOISE_INDEX,
    compute_covariance,
    compute_covariance_derivatives,
    compute_prior_mean,
    compute_variance,
)

_SAMPLING_JITTER = 1e-8
_OBSERVATION_JITTER = 100 * _SAMPLING_JITTER

# A stated standard error omits week-to-week variation, so each observation also gets a learned noise variance. It is
# multiplied by one of these weights.
_UNKNOWN_ERROR_NOISE_WEIGHT = 1.0
_STATED_ERROR_NOISE_WEIGHT = 0.04
_ZERO_ERROR_NOISE_WEIGHT = 1e-4

# The normal prior of the log hyperparameters. The tuples are for the amplitude, the trend and the noise.
_HYPERPRIOR_MEANS = (-0.2, -0.9, -1.2)
_HYPERPRIOR_DEVIATIONS = (0.5, 1.0, 1.0)
_LENGTH_SCALE_MEDIAN = 0.3  # in one dimension
_LENGTH_SCALE_GROWTH_EXPONENT = 0.4  # of the number of dimensions
_LENGTH_SCALE_INDEPENDENT_DEVIATION = 0.35
_LENGTH_SCALE_COMMON_DEVIATION = 0.45  # length scales tend to be long or short together

_ENSEMBLE_SIZE = 12
_LARGE_STUDY_ENSEMBLE_SIZE = 2
_LARGE_STUDY_MIN_OBSERVATIONS = 80
_PROPOSALS_PER_MEMBER = 8
_MAX_PROPOSAL_DEVIATIONS = 3

_MAX_SCORING_ITERATIONS = 12
_LINE_SEARCH_ATTEMPTS = 4
_MIN_LOG_DENSITY_GAIN = 0.02


@dataclass
class _EnsembleMember:
    """The posterior under one vector of hyperparameters."""

    hyperparameters: Array
    cholesky_factor: Array  # the lower factor of the observations' covariance
    dual_coefficients: Array  # that covariance's inverse, times the standardized observations
    log_density: float  # the log posterior density of `hyperparameters`, up to a constant


class GaussianProcess:
    """The posterior of one function, which is fitted on construction.

    Args:
        points: The observed points in the unit cube, one per row.
        values: The observation at each point.
        noise_covariance: The covariance matrix of the observations' errors.
        is_error_unknown: A mask of the observations that have no standard error. Their noise is learned.
        random: The generator that samples the hyperparameters.

    >>> random = np.random.default_rng(0)
    >>> points = np.linspace(0, 1, 9)[:, None]
    >>> process = GaussianProcess(points, 2 * points[:, 0], 1e-4 * np.eye(9), np.zeros(9, bool), random)
    >>> round(float(process.sample_posterior(np.array([[0.3]]), 96, random).mean()), 1)
    0.6
    """

    def __init__(
        self,
        points: Array,
        values: Array,
        noise_covariance: Array,
        is_error_unknown: Array,
        random: np.random.Generator,
    ) -> None:
        noise_variances = noise_covariance.diagonal()
        self._offset = float(values.mean())
        self._scale = float(np.sqrt(max(values.var(), noise_variances.mean()))) or 1.0
        self._points = points
        self._standardized_values = (values - self._offset) / self._scale - compute_prior_mean(points)
        self._noise_covariance = noise_covariance / self._scale**2
        known_error_weights = np.where(noise_variances > 0, _STATED_ERROR_NOISE_WEIGHT, _ZERO_ERROR_NOISE_WEIGHT)
        self._noise_weights = np.where(is_error_unknown, _UNKNOWN_ERROR_NOISE_WEIGHT, known_error_weights)
        self._hyperprior_mean, self._hyperprior_precision = _build_hyperprior(dimension_count=points.shape[1])
        ensemble_size = _ENSEMBLE_SIZE if len(values) < _LARGE_STUDY_MIN_OBSERVATIONS else _LARGE_STUDY_ENSEMBLE_SIZE
        self._members = self._sample_members(ensemble_size, random)

    def sample_posterior(
        self, points: Array, sample_count: int, random: np.random.Generator, jointly: bool = True
    ) -> Array:
        """Return samples of the function, with one row per sample and one column for each of `points`.

        Args:
            points: Points in the unit cube, one per row.
            sample_count: The number of samples. It is rounded down to a multiple of twice the ensemble size.
            random: The generator to draw from.
            jointly: If False, each column has the correct marginal distribution, but the correlations between columns
                are wrong. That saves a Cholesky factorization.
        """
        pair_count = sample_count // len(self._members) // 2
        samples = []
        for member in self._members:
            cross_covariance = compute_covariance(member.hyperparameters, points, self._points)
            whitened = solve_triangular(member.cholesky_factor, cross_covariance.T, lower=True, check_finite=False)
            normals = random.standard_normal((pair_count, len(points) if jointly else 1))
            if jointly:
                covariance = compute_covariance(member.hyperparameters, points, points) - whitened.T @ whitened
                deviations = normals @ cholesky(covariance + _SAMPLING_JITTER * np.eye(len(points)), check_finite=False)
            else:
                variances = compute_variance(member.hyperparameters, points) - (whitened**2).sum(axis=0)
                deviations = normals * np.sqrt(variances.clip(0))
            means = cross_covariance @ member.dual_coefficients
            samples += [means + deviations, means - deviations]  # antithetic pairs make the sample mean exact
        return self._restore_scale(np.vstack(samples), points)

    def _restore_scale(self, standardized_values: Array, points: Array) -> Array:
        return self._offset + self._scale * (standardized_values + compute_prior_mean(points))

    def _compute_learned_noise(self, hyperparameters: Array) -> Array:
        return self._noise_weights * np.exp(2 * hyperparameters[NOISE_INDEX])

    def _fit_member(self, hyperparameters: Array) -> _EnsembleMember:
        covariance = compute_covariance(hyperparameters, self._points, self._points) + self._noise_covariance
        covariance += np.diag(self._compute_learned_noise(hyperparameters) + _OBSERVATION_JITTER)
        cholesky_factor = cholesky(covariance, lower=True, check_finite=False)
        dual_coefficients = cho_solve((cholesky_factor, True), self._standardized_values, check_finite=False)
        prior_deviation = hyperparameters - self._hyperprior_mean
        data_term = self._standardized_values @ dual_coefficients
        prior_term = prior_deviation @ self._hyperprior_precision @ prior_deviation
        log_density = -(data_term + prior_term) / 2 - np.log(cholesky_factor.diagonal()).sum()
        return _EnsembleMember(hyperparameters, cholesky_factor, dual_coefficients, log_density)

    def _sample_members(self, member_count: int, random: np.random.Generator) -> list[_EnsembleMember]:
        """Draw proposals from the Laplace approximation, and resample `member_count` of them by importance weight."""
        mode, information = self._find_mode()
        normals = random.standard_normal((_PROPOSALS_PER_MEMBER * member_count, len(mode.hyperparameters)))
        normals = normals.clip(-_MAX_PROPOSAL_DEVIATIONS, _MAX_PROPOSAL_DEVIATIONS)
        steps = solve_triangular(cholesky(information), normals.T).T
        proposals = [self._fit_member(mode.hyperparameters + step) for step in steps]
        log_weights = np.array([proposal.log_density for proposal in proposals]) + (normals**2).sum(axis=1) / 2
        # The Gumbel top-k method samples by weight without replacement.
        order = np.argsort(-log_weights - random.gumbel(size=len(proposals)))
        return [proposals[index] for index in order[:member_count]]

    def _find_mode(self) -> tuple[_EnsembleMember, Array]:
        """Return the most probable member, by Fisher scoring, and the information matrix of the last iteration."""
        member = self._fit_member(self._hyperprior_mean)
        for _ in range(_MAX_SCORING_ITERATIONS):
            gradient, information = self._compute_gradient_and_information(member)
            step = np.linalg.solve(information, gradient).clip(-1, 1)
            improved_member = self._search_line(member, step)
            if improved_member is None:
                break
            member = improved_member
        return member, information

    def _compute_gradient_and_information(self, member: _EnsembleMember) -> tuple[Array, Array]:
        """Return the gradient of `member.log_density`, and the Fisher information plus the prior's precision."""
        hyperparameters = member.hyperparameters
        coefficients = member.dual_coefficients
        learned_noise = self._compute_learned_noise(hyperparameters)
        derivatives = compute_covariance_derivatives(hyperparameters, self._points, learned_noise)
        precision = cho_solve((member.cholesky_factor, True), np.eye(len(coefficients)), check_finite=False)
        products = precision @ derivatives
        gradient = (derivatives @ coefficients @ coefficients - np.trace(products, axis1=1, axis2=2)) / 2
        gradient -= self._hyperprior_precision @ (hyperparameters - self._hyperprior_mean)
        information = np.tensordot(products, products, ((1, 2), (2, 1))) / 2 + self._hyperprior_precision
        return gradient, information

    def _search_line(self, member: _EnsembleMember, step: Array) -> _EnsembleMember | None:
        """Halve `step` until it improves on `member`, and return the new member, or None if no attempt does."""
        for halving_count in range(_LINE_SEARCH_ATTEMPTS):
            candidate = self._fit_member(member.hyperparameters + step / 2**halving_count)
            if candidate.log_density > member.log_density + _MIN_LOG_DENSITY_GAIN:
                return candidate
        return None


def _build_hyperprior(dimension_count: int) -> tuple[Array, Array]:
    """Return the mean and the precision matrix of the log hyperparameters' prior."""
    log_length_scale = np.log(_LENGTH_SCALE_MEDIAN * dimension_count**_LENGTH_SCALE_GROWTH_EXPONENT)
    mean = np.array([*_HYPERPRIOR_MEANS, *[log_length_scale] * dimension_count])
    covariance = np.diag([*_HYPERPRIOR_DEVIATIONS, *[_LENGTH_SCALE_INDEPENDENT_DEVIATION] * dimension_count]) ** 2
    covariance[FIRST_LENGTH_SCALE_INDEX:, FIRST_LENGTH_SCALE_INDEX:] += _LENGTH_SCALE_COMMON_DEVIATION**2
    return mean, np.linalg.inv(covariance)
