"""The Gaussian process against the textbook formulas, with dense inverses and finite differences."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from clicktide.experiments.gaussian_process import GaussianProcess
from clicktide.experiments.kernel import compute_covariance, compute_covariance_derivatives

OBSERVATION_COUNT = 12
SAMPLE_COUNT = 200_000


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def points(random):
    """The observed points, followed by four points to predict."""
    return random.random((OBSERVATION_COUNT + 4, 3))


@pytest.fixture
def process(points, random):
    """A process whose ensemble is reduced to one member, so that its posterior is Gaussian."""
    observed_points = points[:OBSERVATION_COUNT]
    values = np.sin(4 * observed_points).sum(axis=1)
    stderrs = random.uniform(0.1, 0.3, OBSERVATION_COUNT)
    process = GaussianProcess(observed_points, values, np.diag(stderrs**2), stderrs < 0.15, random)
    process._members = process._members[:1]
    return process


def compute_observation_covariance(member):
    return member.cholesky_factor @ member.cholesky_factor.T


def test_samples_have_the_conditional_mean_and_covariance(process, points, random):
    (member,) = process._members
    query_points = points[OBSERVATION_COUNT:]
    prior_covariance = compute_covariance(member.hyperparameters, points, points)
    cross_covariance = prior_covariance[OBSERVATION_COUNT:, :OBSERVATION_COUNT]
    query_covariance = prior_covariance[OBSERVATION_COUNT:, OBSERVATION_COUNT:]
    gain = cross_covariance @ np.linalg.inv(compute_observation_covariance(member))
    expected_mean = process._restore_scale(gain @ process._standardized_values, query_points)
    expected_covariance = (query_covariance - gain @ cross_covariance.T) * process._scale**2

    joint_samples = process.sample_posterior(query_points, SAMPLE_COUNT, random)
    assert joint_samples.mean(axis=0) == pytest.approx(expected_mean)
    assert np.cov(joint_samples.T) == pytest.approx(expected_covariance, abs=0.02 * expected_covariance.max())
    marginal_samples = process.sample_posterior(query_points, SAMPLE_COUNT, random, jointly=False)
    assert marginal_samples.var(axis=0) == pytest.approx(expected_covariance.diagonal(), rel=0.02)


def test_covariance_derivatives_equal_finite_differences(process, points):
    (member,) = process._members
    step_size = 1e-6
    learned_noise = process._compute_learned_noise(member.hyperparameters)
    derivatives = compute_covariance_derivatives(member.hyperparameters, points[:OBSERVATION_COUNT], learned_noise)
    for step, derivative in zip(step_size * np.eye(6), derivatives, strict=True):
        perturbed_member = process._fit_member(member.hyperparameters + step)
        difference = compute_observation_covariance(perturbed_member) - compute_observation_covariance(member)
        assert difference / step_size == pytest.approx(derivative, abs=1e-4)


def test_log_density_equals_likelihood_plus_prior_up_to_a_constant(process):
    hyperprior = multivariate_normal(process._hyperprior_mean, np.linalg.inv(process._hyperprior_precision))

    def compute_constant(member):
        likelihood = multivariate_normal(cov=compute_observation_covariance(member))
        expected = likelihood.logpdf(process._standardized_values) + hyperprior.logpdf(member.hyperparameters)
        return expected - member.log_density

    prior_mean_member = process._fit_member(process._hyperprior_mean)
    assert compute_constant(process._members[0]) == pytest.approx(compute_constant(prior_mean_member))
