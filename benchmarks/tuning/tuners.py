"""Each tuner runs six rounds of five arms on a surface, and returns the parameters that it recommends."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
lazy import bayes_opt
lazy import optuna

from clicktide import Study
from surfaces import NOISE

ROUND_COUNT = 6
ARMS_PER_ROUND = 5


def run_clicktide(surface, seed, **options):
    with tempfile.TemporaryDirectory() as directory:
        study = Study.create(Path(directory) / "study.json", surface.bounds, seed=seed, **options)
        for _ in range(ROUND_COUNT):
            for params in study.suggest(ARMS_PER_ROUND):
                reward, standard_error = surface.sample_result(params)
                study.record(params, reward=reward, stderr=standard_error)
        return study.best()


def create_bayesian_optimization(bounds, seed, use_constant_liar):
    warnings.simplefilter("ignore")
    acquisition = bayes_opt.acquisition.UpperConfidenceBound(kappa=2.5)
    if use_constant_liar:
        acquisition = bayes_opt.acquisition.ConstantLiar(acquisition)
    return bayes_opt.BayesianOptimization(
        None, bounds, acquisition, random_state=seed, verbose=0, allow_duplicate_points=True
    )


def run_bayesian_optimization(surface, seed, is_noise_aware=False):
    """If `is_noise_aware`, it is given the noise level, uses a constant liar, and recommends by posterior mean."""
    tuner = create_bayesian_optimization(surface.bounds, seed, use_constant_liar=is_noise_aware)
    if is_noise_aware:
        tuner.set_gp_params(alpha=NOISE**2)
    for _ in range(ROUND_COUNT):
        for params in [tuner.suggest() for _ in range(ARMS_PER_ROUND)]:
            tuner.register(params, surface.sample_result(params)[0])
    if not is_noise_aware:
        return tuner.max["params"]
    tuner._gp.fit(tuner.space.params, tuner.space.target)
    points = np.vstack([tuner.space.params, np.random.default_rng(seed).random((10_000, surface.dimensions))])
    return tuner.space.array_to_params(points[tuner._gp.predict(points).argmax()])


def run_optuna(surface, seed, is_noise_aware=False):
    """If `is_noise_aware`, it uses its Gaussian process, which learns the noise, from the second round on."""
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if is_noise_aware:
        sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=ARMS_PER_ROUND)
    else:
        sampler = optuna.samplers.TPESampler(seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    distributions = {name: optuna.distributions.FloatDistribution(*bounds) for name, bounds in surface.bounds.items()}
    for _ in range(ROUND_COUNT):
        for trial in [study.ask(distributions) for _ in range(ARMS_PER_ROUND)]:
            study.tell(trial, surface.sample_result(trial.params)[0])
    return study.best_params


TUNERS = {
    "clicktide": run_clicktide,
    "clicktide, UCB": partial(run_clicktide, acquisition="ucb"),
    "bayesian-optimization": run_bayesian_optimization,
    "Optuna": run_optuna,
    "bayesian-optimization, for noise": partial(run_bayesian_optimization, is_noise_aware=True),
    "Optuna, for noise": partial(run_optuna, is_noise_aware=True),
}
