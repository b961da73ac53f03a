"""`Study`, the public API for tuning parameters by Bayesian optimization. docs/tuning.md describes the method."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from clicktide.config.base import normalize_column_name
from clicktide.core.errors import ConfigError, InvalidRequestError
from clicktide.experiments.acquisition import select_initial_arms, select_next_arms
from clicktide.experiments.recommendation import Recommendation, compute_recommendation
from clicktide.experiments.study_arguments import build_measurements, copy_params, get_arm, resolve_arm
from clicktide.experiments.study_file import (
    Arm,
    ArmMeasurements,
    Params,
    StudyFile,
    read_study,
    require_results,
    validate_study,
    write_study,
)
from clicktide.experiments.surrogate import SurrogateModel, limit_blas_threads
from clicktide.storage.locks import acquire_file_lock

MAX_ARMS_PER_ROUND = 50
_MIN_RESULTS_FOR_ACQUISITION = 3


class Study:
    """Suggests the arms of each A/B test round from all earlier results, and recommends parameters.

    All state is in one JSON file. Every call reads it, and every change replaces it atomically under a lock, so threads
    and processes can share a study. A call that raises an error changes nothing. Every method can raise the errors
    below, and one that changes the study raises `StorageError` if the file cannot be written.

    Args:
        path (str or path-like): An existing study file. `Study.create` writes a new one.

    Raises:
        ConfigError: There is no file at `path`.
        CorruptFileError: The file is not a valid study.
        FormatVersionError: A newer release wrote the file.

    >>> study = Study.create("plain.json", bounds={"like": (0, 2)})
    >>> for params in study.suggest(5):
    ...     study.record(params, reward=1 - (params["like"] - 0.7) ** 2, stderr=0.01)
    >>> round(Study("plain.json").best()["like"], 1)
    0.7
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.read()

    @classmethod
    def create(
        cls, path: str | os.PathLike[str], bounds: Mapping[str, Sequence[float]], seed: int = 0, **options: Any
    ) -> Study:
        """Write a new study file, and return its `Study`.

        Args:
            path (str or path-like): The file to create. Missing directories are created too.
            bounds (mapping of str to (low, high)): The range to search for each of 1 to 20 parameters.
            seed (int, default 0): A non-negative seed. The same seed and results give the same suggestions.
            **options: The keyword arguments below.

        Keyword Args:
            weights (mapping of str to float, default {}): The reward for a 1% lift in each of up to 20 metrics. Give a
                cost a negative weight. Without weights, each result is one reward that the caller computes.
            loss_weight (float, default 2): The factor, from 1 to 1000, for each negative term of Σ weight × lift.
            guardrails (mapping of str to float, default {}): The largest decrease allowed in a metric, in percent. The
                sign is ignored. It requires `weights`, and the metric's weight must not be negative.
            ceilings (mapping of str to float, default {}): The largest increase allowed in a metric, in percent. It
                requires `weights`.
            control (mapping of str to float, default {}): The control's value of every parameter. `best` returns it if
                no other point is better. With `weights`, the model also knows that all lifts are zero there.
            acquisition (str, default "nei"): "nei" for noisy expected improvement, or "ucb" for upper confidence bound.

        Raises:
            ConfigError: `path` already exists, or a setting is unknown or invalid.

        >>> study = Study.create("lifts.json", {"like": (0, 2)}, weights={"like": 0.5}, guardrails={"ctr": 2})
        >>> study.read().metrics
        ['like', 'ctr']
        """
        path = Path(path)
        study_file = validate_study({"bounds": bounds, "seed": seed, **options}, path, ConfigError)
        with acquire_file_lock(path):
            if path.exists():
                raise ConfigError(f"{path} already exists. Continue that study, or choose another path.")
            write_study(path, study_file, ConfigError)
        return cls(path)

    def read(self) -> StudyFile:
        """Return a snapshot of the study's settings and arms. Changing it does not change the study.

        >>> [arm.name for arm in Study("study.json").read().running_arms]
        ['arm5', 'arm6']
        """
        return read_study(self.path)

    def suggest(self, n: int = 1) -> list[Params]:
        """Start `n` distinct arms. They are running until they are recorded or dropped, and later calls avoid them.

        Until the study has three results, the arms fill the space. After that, they maximize the acquisition function.

        Args:
            n (int, default 1): The number of arms, from 0 to 50.

        Returns:
            One dictionary of parameter values per arm. The values are inside the bounds.

        Raises:
            InvalidRequestError: `n` is not an integer from 0 to 50, or the study would have more than 1,000 arms.

        >>> Study.create("new.json", {"like": (0, 2), "watch": (0, 1)}).suggest()
        [{'like': 1.0, 'watch': 0.5}]
        """
        return [arm.params for arm in self.start(n)]

    def start(
        self, n: int, picked: Sequence[Params] = (), before_saving: Callable[[StudyFile], None] = lambda _: None
    ) -> list[Arm]:
        """Start the arms in `picked` and `n` suggested ones. Unlike `suggest`, this also returns their names.

        Args:
            n (int): The number of arms to suggest, from 0 to 50.
            picked (sequence of dict, default ()): The parameters of arms that the caller chose. They may be repeats.
            before_saving (callable, default no-op): Called under the lock with the updated `StudyFile`, which it may
                change. If it raises an error, no arm is started.

        Returns:
            The new arms, each with its `name` and `params`. Those of `picked` are first.

        Raises:
            InvalidRequestError: As for `suggest`, or `picked` has parameters that `record` would reject.

        >>> [arm.name for arm in Study("study.json").start(1, picked=[{"like": 0.25}])]
        ['arm7', 'arm8']
        """
        if not isinstance(n, Integral) or not 0 <= n <= MAX_ARMS_PER_ROUND:
            raise InvalidRequestError(f"`n` must be an integer from 0 to {MAX_ARMS_PER_ROUND}, got {n!r}.")
        with self._edit_file() as study_file, limit_blas_threads():
            arms = [study_file.add_arm(copy_params(params)) for params in picked]
            surrogate, random = self.fit_surrogate(validate_study(study_file, self.path, InvalidRequestError))
            running_points = surrogate.encode_params([arm.params for arm in study_file.running_arms])
            if n and len(study_file.finished_arms) >= _MIN_RESULTS_FOR_ACQUISITION:
                points = select_next_arms(surrogate, running_points, n, random)
            else:
                control_points = surrogate.encode_params([study_file.control] if study_file.control else [])
                existing_points = np.vstack([running_points, surrogate.observed_points, control_points])
                points = select_initial_arms(existing_points, n, random)
            arms += [study_file.add_arm(surrogate.decode_point(point)) for point in points]
            before_saving(study_file)
        return arms

    def record(
        self,
        params: Params | str,
        reward: float | None = None,
        stderr: float | None = None,
        metrics: Mapping[str, float | Sequence[float]] | None = None,
    ) -> None:
        """Record the result of one arm: `reward` for a study without weights, or `metrics` for one with weights.

        Args:
            params (dict or str): The arm's parameter values, or its name. Values match a running arm if each is within
                0.5% of that parameter's range. Other values, or a finished arm's name, add a new arm.
            reward (float, default None): The value to maximize.
            stderr (float, default None): The standard error of `reward`. With None, the study estimates the noise.
            metrics (mapping of str to float or (lift, stderr), default None): The lift over the control, in percent, of
                every metric that has a weight, a guardrail or a ceiling. Other metrics are stored but not modeled.

        Raises:
            InvalidRequestError: Not exactly one of `reward` and `metrics` is given. An arm name or a parameter is
                unknown, or a parameter or a metric is missing. A number is not finite, a standard error is negative,
                or a value is outside its bounds by more than their width. The study would have more than 1,000 arms.

        >>> study = Study("study.json")
        >>> study.record("arm5", metrics={"ctr": (-2.1, 0.3), "like": (11.0, 1.0), "cpc": 0.2})
        >>> study.read().finished_arms[-1].results["like"].value
        11.0
        """
        self.record_test([(params, build_measurements(reward, stderr, metrics))])

    def record_test(self, results: Sequence[ArmMeasurements], test: str | None = None) -> list[Arm]:
        """Record all arms of one A/B test, or none of them if one is invalid.

        Args:
            results (sequence of pairs): Each arm's parameters or name, as for `record`, and a dictionary with its
                `Measurement` of each metric.
            test (str, default None): An ID of the test. Its arms have their control's error in common, and recording
                the same ID again replaces the earlier results. With None, the results are independent.

        Returns:
            The recorded arms, in the order of `results`.

        Raises:
            InvalidRequestError: `record` would reject one of `results`.

        >>> from clicktide.experiments.study_file import Measurement
        >>> measurements = {"ctr": Measurement(-0.7, 0.3), "like": Measurement(7.0, 1.0), "cpc": Measurement(0.1)}
        >>> [arm.name for arm in Study("study.json").record_test([({"like": 0.74}, measurements)], test="week 2")]
        ['arm6']
        """
        with self._edit_file() as study_file:
            for arm in study_file.arms:
                if test and arm.test_id == test:
                    arm.results = {}
            recorded_arms = []
            for params_or_name, measurements in results:
                arm = resolve_arm(study_file, params_or_name, self.path)
                arm.results = {normalize_column_name(name): measurement for name, measurement in measurements.items()}
                arm.test_id = test
                arm.date = date.today().isoformat()
                recorded_arms.append(arm)
        return recorded_arms

    def drop(self, name: str) -> None:
        """Remove an arm that never ran, or whose result is wrong. Its name is not reused.

        Args:
            name (str): The name of a running or finished arm, in any letter case.

        Raises:
            InvalidRequestError: The study has no arm `name`.

        >>> study = Study("study.json")
        >>> study.drop("arm5")
        >>> [arm.name for arm in study.read().running_arms]
        ['arm6']
        """
        with self._edit_file() as study_file:
            study_file.arms.remove(get_arm(study_file, name, self.path))

    def best(self) -> Params:
        """Return the parameter values that `advise` recommends.

        To keep the control, these are the control's values, or {} if the study does not have them.

        Raises:
            InvalidRequestError: The study has no result yet.

        >>> list(Study("study.json").best())
        ['like']
        """
        return self.advise().params

    def advise(self) -> Recommendation:
        """Recommend the point with the highest posterior mean reward that meets all guardrails with 95% probability.

        If there is no such point, or its reward is not positive, the recommendation is to keep the control. A study
        with neither weights nor a control never recommends that, because its rewards need not be lifts.

        Returns:
            A `Recommendation`: `params`, `keep_control`, the (mean, standard deviation) of the `reward` and of each of
            the `metrics`, and `safety`, the probability that all guardrails and ceilings are met.

        Raises:
            InvalidRequestError: The study has no result yet.

        >>> recommendation = Study("study.json").advise()
        >>> recommendation.keep_control, recommendation.safety >= 0.95, list(recommendation.metrics)
        (False, True, ['ctr', 'like', 'cpc'])
        """
        study_file = self.read()
        require_results(study_file, self.path)
        with limit_blas_threads():
            return compute_recommendation(*self.fit_surrogate(study_file))

    @staticmethod
    def fit_surrogate(study: StudyFile) -> tuple[SurrogateModel, np.random.Generator]:
        """Fit one Gaussian process per metric.

        Args:
            study (StudyFile): A snapshot from `read`.

        Returns:
            The model, and the generator that it samples from, whose seed is the study's seed and its arm counts.

        >>> surrogate, random = Study.fit_surrogate(Study("study.json").read())
        >>> surrogate.observed_points.shape
        (4, 1)
        """
        random = np.random.default_rng([study.seed, len(study.finished_arms), len(study.running_arms)])
        return SurrogateModel(study, random), random

    @contextmanager
    def _edit_file(self) -> Iterator[StudyFile]:
        """Yield the file's contents under its lock, and write them back unless the block raises an error."""
        with acquire_file_lock(self.path):
            study_file = self.read()
            yield study_file
            write_study(self.path, study_file, InvalidRequestError)
