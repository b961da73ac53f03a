"""Convert the arguments of `Study`'s methods to arms, parameters and measurements.

An invalid argument raises `InvalidRequestError`. `path` is the study's file, which messages name.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clicktide.config.base import normalize_column_name
from clicktide.core.errors import InvalidRequestError
from clicktide.experiments.study_file import REWARD, Arm, Measurement, Params, StudyFile, validate_study


def copy_params(params: Params) -> Params:
    """Return `params` as a new dictionary. Its names and values are validated later, with the study."""
    try:
        return dict(params)
    except TypeError, ValueError:
        raise InvalidRequestError(f"An arm's parameters must map names to numbers, got {params!r}.") from None


def build_measurements(
    reward: float | None, stderr: float | None, metrics: Mapping[str, float | Sequence[float]] | None
) -> dict[str, Measurement]:
    """Return the measurements by metric name, from either `reward` and `stderr`, or `metrics`.

    >>> build_measurements(None, None, {"ctr": (-0.8, 0.3)})
    {'ctr': Measurement(value=-0.8, stderr=0.3, control_stderr=0)}
    """
    if (reward is None) == (metrics is None):
        raise InvalidRequestError("Pass exactly one of `reward` and `metrics`.")
    raw_values: Mapping[str, Any] = {REWARD: (reward, stderr)} if metrics is None else metrics
    try:
        return {
            normalize_column_name(name): Measurement(*np.ravel(raw_value).tolist()[:2])
            for name, raw_value in raw_values.items()
        }
    except AttributeError, TypeError, ValueError:
        if metrics is None:
            raise InvalidRequestError(f"`reward` and `stderr` must be numbers, got {(reward, stderr)!r}.") from None
        raise InvalidRequestError(f"`metrics` must map names to a lift or (lift, stderr), got {metrics!r}.") from None


def get_arm(study: StudyFile, name: str, path: Path) -> Arm:
    """Return the arm of `study` that is called `name`, in any letter case."""
    if isinstance(name, str):
        for arm in study.arms:
            if normalize_column_name(arm.name) == normalize_column_name(name):
                return arm
    running_names = ", ".join(arm.name for arm in study.running_arms) or "none"
    raise InvalidRequestError(f"{path} has no arm {name!r}. Running arms: {running_names}.")


def resolve_arm(study: StudyFile, params_or_name: Params | str, path: Path) -> Arm:
    """Return the running arm of `study` that `params_or_name` identifies, or else add one.

    The name of a finished arm stands for its parameters, so that a repeat does not replace the earlier result. An arm
    that is matched by its parameters takes the given values, because those are the ones that were tested.
    """
    if isinstance(params_or_name, str):
        named_arm = get_arm(study, params_or_name, path)
        if not named_arm.results:
            return named_arm
        params = named_arm.params
    else:
        params = params_or_name
    params = _validate_params(study, params, path)
    arm = study.find_running_arm(params) or study.add_arm(params)
    arm.params = params
    return arm


def _validate_params(study: StudyFile, params: Params, path: Path) -> Params:
    single_arm_study = {"bounds": study.bounds, "arms": [Arm("", copy_params(params))]}
    return validate_study(single_arm_study, path, InvalidRequestError).arms[0].params
