"""Convert an A/B test's results to the arguments of `Study.record_test`."""

import hashlib
from pathlib import Path

import msgspec

from clicktide.core.errors import InputError
from clicktide.experiments.ab_test import AbResult
from clicktide.experiments.results_table import read_results_table
from clicktide.experiments.study_file import ArmMeasurements, Measurement, StudyFile

_MAX_FILE_BYTES = 10 << 20
_TEST_ID_LENGTH = 12


def convert_ab_result(
    ab_result: AbResult, study: StudyFile, source_name: object, force: bool = False
) -> tuple[list[ArmMeasurements], str]:
    """Return the lifts of each arm of `ab_result` except the control, and an ID of the test.

    The ID is the same for a later analysis of the same test.

    Raises:
        InputError: An arm has no lift for a metric of `study`, or the test has a warning and `force` is False. The
            message starts with `source_name`.
    """
    if ab_result.warnings and not force:
        raise InputError(f"{source_name}: {ab_result.warnings[0]} To record the test anyway, add --force.")
    treatment_arms = ab_result.arms[1:]
    results: list[ArmMeasurements] = []
    for arm in treatment_arms:
        measurements = {
            name: Measurement(metric.lift or 0, metric.stderr, metric.control_stderr or 0)
            for name, metric in arm.metrics.items()
            if metric.lift is not None
        }
        for name in study.metrics:
            if name not in measurements:
                raise InputError(
                    f"{source_name}: {arm.name} has no lift for {name!r}, which the study requires. "
                    f"Metrics with a lift: {', '.join(measurements) or 'none'}."
                )
        results.append((arm.name, measurements))
    return results, f"{ab_result.start} {treatment_arms[0].name}"


def read_results(path: Path, study: StudyFile, encoding: str, force: bool) -> tuple[list[ArmMeasurements], str]:
    r"""Return the results in a file, and an ID of the test. A table's ID is a hash of its results.

    Args:
        path: The output of `clicktide ab --json`, or a table from another A/B platform.
        study: The study whose parameters and metrics are read.
        encoding: The file's text encoding.
        force: Whether to accept a test for which `clicktide ab` gave a warning.

    Raises:
        InputError: The file is larger than 10 MB or malformed, lacks a metric, or has a warning.
        OSError: The file cannot be read.

    >>> from clicktide import Study
    >>> study = Study("study.json")
    >>> _ = Path("week2.csv").write_text("arm,ctr_lift,like_lift,cpc_lift\narm5,-2.1%,11%,0.2%\n")
    >>> results, test_id = read_results(Path("week2.csv"), study.read(), "utf-8", force=False)
    >>> study.record_test(results, test_id)[0].results["ctr"].value
    -2.1
    """
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {_MAX_FILE_BYTES >> 20} MB, the limit for a results file.")
    text = path.read_text(encoding, "replace").lstrip("\ufeff \r\n")
    if text.startswith("{") and '"split_p_value"' in text:
        try:
            ab_result = msgspec.json.decode(text, type=AbResult)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path} is not valid output of `clicktide ab --json`: {error}.") from None
        return convert_ab_result(ab_result, study, path, force)
    results = read_results_table(path, study, encoding)
    digest = hashlib.sha256(msgspec.json.encode(results, order="sorted")).hexdigest()
    return results, digest[:_TEST_ID_LENGTH]
