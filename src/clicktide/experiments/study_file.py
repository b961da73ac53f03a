"""The schema of a study file, and functions that validate, read and write one. docs/formats.md specifies the format."""

import math
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from clicktide.config.base import normalize_column_name
from clicktide.config.unknown_keys import reject_unknown_keys
from clicktide.core.errors import ClicktideError, ConfigError, InvalidRequestError, format_suggestion
from clicktide.storage.atomic import write_atomically
from clicktide.storage.json_format import JsonFormat

STUDY_FORMAT = JsonFormat("study", 1)
MAX_PARAMETERS = 20
MAX_METRICS = 20
MAX_ARMS = 1000
REWARD = "reward"  # the only metric of a study without weights
_MATCH_TOLERANCE = 0.005  # as a fraction of a parameter's range

FiniteFloat = Annotated[float, Meta(ge=-1e30, le=1e30)]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=1e30)]
Bounds = Annotated[dict[str, tuple[FiniteFloat, FiniteFloat]], Meta(min_length=1, max_length=MAX_PARAMETERS)]
MetricValues = Annotated[dict[str, FiniteFloat], Meta(max_length=MAX_METRICS)]
Ceilings = Annotated[dict[str, NonNegativeFloat], Meta(max_length=MAX_METRICS)]

type Params = dict[str, float]
# An arm's parameters or name, and its measurements by metric name.
type ArmMeasurements = tuple[Params | str, dict[str, Measurement]]


class Measurement(Struct, omit_defaults=True):
    """One metric of one arm.

    Attributes:
        value: The lift in percent, or the reward.
        stderr: Its standard error, or None if that is unknown.
        control_stderr: The component of `stderr` that is common to the arms of one test.
    """

    value: FiniteFloat = field(name="value")
    stderr: NonNegativeFloat | None = field(name="stderr", default=None)
    control_stderr: NonNegativeFloat = field(name="control_stderr", default=0)


class Arm(Struct, omit_defaults=True):
    """One set of parameter values that is being tested, or has been.

    Attributes:
        name: `arm1`, `arm2` and so on.
        params: The value of each parameter.
        results: The measurements by metric name. It is empty while the arm is running.
        test_id: Arms with the same ID were measured against the same control group.
        date: The day on which the results were recorded, in ISO 8601.
    """

    name: str = field(name="name")
    params: dict[str, FiniteFloat] = field(name="params")
    results: dict[str, Measurement] = field(name="results", default_factory=dict)
    test_id: str | None = field(name="test", default=None)
    date: str = field(name="date", default="")


class StudyFile(Struct, kw_only=True):
    """The contents of a study file: the settings that `Study.create` documents, and the arms.

    Construction normalizes the metric names, and raises `ValueError` if the settings or the arms are inconsistent.

    Attributes:
        format: The version of the file format.
        arm_counter: The number of arm names assigned so far, so that a dropped arm's name is not reused.
        arms: All running and finished arms, oldest first.

    >>> study = StudyFile(bounds={"like": (0, 2)}, weights={"like": 1}, guardrails={"CTR": 2})
    >>> study.add_arm({"like": 0.5}).name, study.metrics, len(study.running_arms)
    ('arm1', ['like', 'ctr'], 1)
    """

    format: int = field(name="format", default=STUDY_FORMAT.version)
    bounds: Bounds = field(name="bounds")
    seed: Annotated[int, Meta(ge=0)] = field(name="seed", default=0)
    acquisition: Literal["nei", "ucb"] = field(name="acquisition", default="nei")
    weights: MetricValues = field(name="weights", default_factory=dict)
    loss_weight: Annotated[float, Meta(ge=1, le=1000)] = field(name="loss_weight", default=2)
    guardrails: MetricValues = field(name="guardrails", default_factory=dict)
    ceilings: Ceilings = field(name="ceilings", default_factory=dict)
    control: dict[str, FiniteFloat] = field(name="control", default_factory=dict)
    arm_counter: int = field(name="named", default=0)
    arms: Annotated[list[Arm], Meta(max_length=MAX_ARMS)] = field(name="arms", default_factory=list)

    def __post_init__(self) -> None:
        self.weights = {normalize_column_name(name): weight for name, weight in self.weights.items()}
        self.guardrails = {normalize_column_name(name): abs(limit) for name, limit in self.guardrails.items()}
        self.ceilings = {normalize_column_name(name): limit for name, limit in self.ceilings.items()}
        self._validate_settings()
        for arm in self.arms:
            self._validate_arm(arm)

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that every result must have."""
        return list(self.weights | self.guardrails | self.ceilings) or [REWARD]

    @property
    def finished_arms(self) -> list[Arm]:
        """The arms that have results."""
        return [arm for arm in self.arms if arm.results]

    @property
    def running_arms(self) -> list[Arm]:
        """The arms that have no results yet."""
        return [arm for arm in self.arms if not arm.results]

    def add_arm(self, params: Params) -> Arm:
        """Append a running arm with `params` and the next name, and return it."""
        self.arm_counter += 1
        arm = Arm(f"arm{self.arm_counter}", params)
        self.arms.append(arm)
        return arm

    def find_running_arm(self, params: Params) -> Arm | None:
        """Return the first running arm that has `params` to within 0.5% of each range, or None.

        The match is approximate because users round the values that they copy into their A/B platform.
        """
        for arm in self.running_arms:
            if all(
                math.isclose(arm.params[name], params[name], abs_tol=_MATCH_TOLERANCE * (high - low))
                for name, (low, high) in self.bounds.items()
            ):
                return arm
        return None

    def _validate_settings(self) -> None:
        for metric in self.guardrails:
            if self.weights.get(metric, 0) < 0:
                raise ValueError(
                    f"{metric!r} has a negative weight, so it needs a ceiling: a guardrail limits a decrease"
                )
        for name, (low, high) in self.bounds.items():
            if low >= high:
                raise ValueError(f"the bounds of {name!r} must be (low, high), and are ({low:g}, {high:g})")
        if (self.guardrails or self.ceilings) and not self.weights:
            raise ValueError("guardrails and ceilings require `weights`, which define the reward to maximize")
        if self.control:
            _require_keys(self.bounds, self.control, "the control has no value for")

    def _validate_arm(self, arm: Arm) -> None:
        _require_keys(self.bounds, arm.params, "there is no value for")
        for name, value in arm.params.items():
            if name not in self.bounds:
                raise ValueError(f"the study has no parameter {name!r}.{format_suggestion(name, self.bounds)}")
            low, high = self.bounds[name]
            width = high - low
            if not low - width <= value <= high + width:
                raise ValueError(f"{name} is {value:g}, which is far outside its bounds of {low:g} to {high:g}")
        if arm.results:
            _require_keys(self.metrics, arm.results, f"{arm.name} has no result for")


def _require_keys(required_keys: Iterable[str], present_keys: Container[str], message_prefix: str) -> None:
    for key in required_keys:
        if key not in present_keys:
            raise ValueError(f"{message_prefix} {key!r}")


def validate_study(document: StudyFile | dict[str, Any], path: Path, error_type: type[ClicktideError]) -> StudyFile:
    """Return a validated copy of `document`, in which NumPy values are converted to Python's.

    Raises:
        ConfigError: `document` has an unknown key.
        error_type: A value is invalid. The message starts with `path`.
    """
    reject_unknown_keys(document, StudyFile, str(path))
    try:
        builtin_document = msgspec.to_builtins(document, enc_hook=lambda value: value.tolist())
        return msgspec.convert(builtin_document, StudyFile)
    except (msgspec.ValidationError, AttributeError, TypeError) as error:
        raise error_type(f"{path}: {str(error).rstrip('.')}.") from None


def require_results(study: StudyFile, path: Path) -> None:
    """Raise `InvalidRequestError`, with a message that names `path`, if `study` has no finished arm."""
    if not study.finished_arms:
        raise InvalidRequestError(f"{path} has no result yet. Record at least one first.")


def read_study(path: Path) -> StudyFile:
    """Return the contents of the study file at `path`.

    Raises:
        ConfigError: There is no file at `path`.
        CorruptFileError: The file is not a valid study.
        FormatVersionError: A newer release wrote the file.

    >>> read_study(Path("study.json")).bounds
    {'like': (0.0, 2.0)}
    """
    if not path.is_file():
        raise ConfigError(f"There is no study at {path}. Create one with `clicktide tune init` or `Study.create`.")
    return STUDY_FORMAT.decode(path.read_text("utf-8-sig", "replace").encode(), StudyFile, str(path))


def write_study(path: Path, study: StudyFile, error_type: type[ClicktideError]) -> None:
    """Replace the file at `path` with `study` atomically.

    Raises:
        error_type: `study` is invalid. Nothing is written.
        StorageError: The file cannot be written.
    """
    encoded = msgspec.json.encode(validate_study(study, path, error_type))
    write_atomically(path, msgspec.json.format(encoded), b"\n")
