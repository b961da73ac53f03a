"""Build terminal tables, and print training summaries, model versions, job health and explanations."""

from collections.abc import Iterable, Mapping, Sequence
from math import exp
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from clicktide.config.base import normalize_column_name
from clicktide.config.objectives import CLICK
from clicktide.config.sources import CLICKS
from clicktide.core.errors import escape_unprintable
from clicktide.core.time_format import format_duration
from clicktide.metrics.ledger_arithmetic import WATCHED_OUTCOMES, compute_fraction
from clicktide.metrics.types import Ledger
from clicktide.registry.manifest import Manifest
from clicktide.registry.metadata import ModelMetadata
from clicktide.reports.job_tables import VERSION_HEADERS, format_ledger_rows, format_metric_cells, format_version_rows
lazy from clicktide.monitoring.health import HealthReport
lazy from clicktide.serving.scorer import Explanation  # training prints its summary without loading the serving code
lazy from clicktide.training.status import ObjectiveStatus

_MIN_WIDE_TABLE_WIDTH = 150
_DIGEST_PREFIX_LENGTH = 12
_MAX_FEATURE_VALUE_LENGTH = 30
_MAX_LOG_ODDS = 700  # `exp` overflows a little above this

console = Console(markup=False, highlight=False, soft_wrap=True)


def build_table(headers: Sequence[str], rows: Iterable[Sequence[str]] = ()) -> Table:
    """Return a table with `headers` and `rows`. The first column is left-aligned, and the others are right-aligned.

    >>> build_table(["Arm", "Users"], [("arm1", "1,000")]).row_count
    1
    """
    columns = [Column(header, justify="right" if index else "left") for index, header in enumerate(headers)]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    return table


def print_wide_table(table: Table) -> None:
    """Print `table` at a width of at least 150 characters, so that a narrow terminal wraps it and no number is cut."""
    Console(markup=False, width=max(console.width, _MIN_WIDE_TABLE_WIDTH)).print(table)


def print_training_summary(metadata: ModelMetadata, model_directory: str) -> None:
    """Print the ledger and the metrics in `metadata`, and which version was published to `model_directory`."""
    _print_ledger(metadata.ledger)
    ne, auc, calibration = format_metric_cells(metadata.metrics)
    console.print(f"NE {ne}   AUC {auc}   predicted/actual {calibration}   (each impression as it was served)")
    coverage_note = " (provisional in the first day)" if metadata.is_coverage_provisional else ""
    console.print(f"Clicks inside the window: {metadata.coverage:.1%}{coverage_note}")
    if metadata.objectives:
        table = build_table(["Objective", "Joined", "NE", "AUC", "Predicted/actual", "Coverage"])
        for name, objective in metadata.objectives.items():
            joined_count = objective.ledger[CLICKS]["joined"]
            metric_cells = format_metric_cells(objective.metrics)
            table.add_row(name, f"{joined_count:,}", *metric_cells, f"{objective.coverage:.1%}")
        console.print(table)
    if not metadata.version:
        console.print("No example was learned, so no model was published.")
        return
    digest_prefix = metadata.digest[:_DIGEST_PREFIX_LENGTH]
    console.print(f"Version {metadata.version} is in {model_directory}, digest {digest_prefix}")
    if metadata.rejection_reason:
        console.print(f"It is held back and is not served: {metadata.rejection_reason}.")


def print_versions(manifest: Manifest) -> None:
    """Print the versions in `manifest`, and the rejection reason of each one that is not served."""
    if not manifest.versions:
        console.print("No model is published yet.")
        return
    print_wide_table(build_table(VERSION_HEADERS, format_version_rows(manifest)))
    for version in manifest.versions:
        if version.metadata.rejection_reason:
            console.print(f"Version {version.metadata.version} is held back: {version.metadata.rejection_reason}.")


def print_health(health: HealthReport) -> None:
    """Print the job's state, its ledger, each objective's recent metrics, and the problems in `health`."""
    console.print(f"The job is {health.job.state}. Last learned event: {_format_age(health.lag_seconds)}.")
    if health.model_version:
        model_age = _format_age(health.model_age_seconds)
        console.print(f"Version {health.model_version} is in service, published {model_age}.")
    _print_ledger(health.job.objectives[CLICK].ledger)
    table = build_table(["Objective", "Joined", "In window", "Coverage", "Recent NE", "AUC", "Predicted/actual"])
    for name, objective in health.job.objectives.items():
        table.add_row(
            name,
            f"{objective.ledger[CLICKS]['joined']:,}",
            f"{objective.window_impressions:,}",
            f"{objective.coverage:.1%}",
            *format_metric_cells(objective.recent),
        )
    print_wide_table(table)
    console.print(_format_recent_rows(health.job.objectives[CLICK]))
    console.print("\n".join(health.problems) or "All is well.", soft_wrap=True)


def print_explanation(explanation: Explanation, feature_values: Mapping[str, Any]) -> None:
    """Print each term's contribution in `explanation`, beside its values from `feature_values`."""
    values_by_column = {normalize_column_name(name): value for name, value in feature_values.items()}
    table = build_table(["Feature", "Value", "Log-odds", "Odds ×"])
    table.add_row("(base)", "", f"{explanation.base:+.4f}", "")
    for term_name, contribution in explanation.shares.items():
        value_texts = [
            escape_unprintable(values_by_column.get(column_name, ""))[:_MAX_FEATURE_VALUE_LENGTH]
            for column_name in term_name.split("*")
        ]
        odds_factor = exp(min(contribution, _MAX_LOG_ODDS))
        table.add_row(term_name, " * ".join(value_texts), f"{contribution:+.4f}", f"{odds_factor:.3f}")
    console.print(table)
    console.print(
        f"Version {explanation.version} predicts {explanation.probability:.4%}, "
        f"corrected for the {1 - explanation.capture:.1%} of clicks that arrive after the window."
    )


def _print_ledger(ledger: Ledger) -> None:
    console.print(build_table(["Ledger", *ledger], format_ledger_rows(ledger)))


def _format_recent_rows(status: ObjectiveStatus) -> str:
    lines = []
    for log_name, counts in status.recent_ledger.items():
        fractions = (f"{compute_fraction(counts, name) or 0:.1%} {name}" for name in WATCHED_OUTCOMES if name in counts)
        lines.append(f"Recent {log_name}: {counts['read']:,} rows, {', '.join(fractions)}.")
    return "\n".join([*lines, f"Recent joined click rate: {status.recent_click_rate or 0:.2%}."])


def _format_age(seconds: float | None) -> str:
    return "never" if seconds is None else f"{format_duration(seconds)} ago"
