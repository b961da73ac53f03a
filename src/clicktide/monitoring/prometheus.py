"""Export a job's health report as Prometheus gauges."""

from collections.abc import Iterator
from typing import NamedTuple

lazy from prometheus_client.core import GaugeMetricFamily

from clicktide.config.pipeline import PipelineConfig
from clicktide.core.errors import ClicktideError, format_error
from clicktide.metrics.ledger_arithmetic import WATCHED_OUTCOMES, compute_fraction
from clicktide.monitoring.health import check_health
from clicktide.training.status import ObjectiveStatus

_HEALTHY_HELP = "1 unless `clicktide status` finds a problem"
_QUALITY_METRICS = ("log_loss", "ne", "auc", "calibration")


class _Sample(NamedTuple):
    name: str  # without the prefix `clicktide_`
    help_text: str
    value: float | None  # None omits the sample
    labels: dict[str, str] = {}


class StatusCollector:
    """A `prometheus_client` collector that checks the job's health at each scrape. It needs the `serve` extra.

    Args:
        pipeline: The job's settings.
        max_age_seconds: As for `check_health`.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> collector = StatusCollector(load_pipeline(Path("pipeline.yaml")), max_age_seconds=None)
    >>> [family.name for family in collector.collect()][:3]
    ['clicktide_healthy', 'clicktide_paused', 'clicktide_lag_seconds']
    """

    def __init__(self, pipeline: PipelineConfig, max_age_seconds: int | None) -> None:
        self._pipeline = pipeline
        self._max_age_seconds = max_age_seconds

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield each gauge. If the check fails, yield only `clicktide_healthy` = 0, with the error in its help text."""
        families: dict[str, GaugeMetricFamily] = {}
        for name, help_text, value, labels in self._iter_samples():
            if value is None:
                continue
            if name not in families:
                families[name] = GaugeMetricFamily(f"clicktide_{name}", help_text, labels=list(labels))
            families[name].add_metric(list(labels.values()), value)
        yield from families.values()

    def _iter_samples(self) -> Iterator[_Sample]:
        try:
            health = check_health(self._pipeline, self._max_age_seconds)
        except (ClicktideError, OSError) as error:
            yield _Sample("healthy", f"{_HEALTHY_HELP}. {format_error(error)}", 0)
            return
        yield _Sample("healthy", _HEALTHY_HELP, not health.problems)
        yield _Sample("paused", "1 while an idle or unreadable log has paused learning", health.job.state == "paused")
        yield _Sample("lag_seconds", "Time from the last learned event to now", health.lag_seconds)
        yield _Sample("model_version", "Number of the version in service", health.model_version)
        yield _Sample("model_age_seconds", "Time since the version in service was published", health.model_age_seconds)
        for objective_name, status in health.job.objectives.items():
            yield from _iter_objective_samples(objective_name, status)


def _iter_objective_samples(objective_name: str, status: ObjectiveStatus) -> Iterator[_Sample]:
    labels = {"objective": objective_name}
    yield _Sample("window_impressions", "Impressions that can still join a click", status.window_impressions, labels)
    yield _Sample("click_coverage", "Fraction of clicks that arrive inside the window", status.coverage, labels)
    for log_name, counts in status.ledger.items():
        for count_name, row_count in counts.items():
            count_labels = labels | {"log": log_name, "count": count_name}
            yield _Sample("ledger_rows", "Number of rows by log and outcome", row_count, count_labels)
    for log_name, counts in status.recent_ledger.items():
        for outcome in filter(counts.__contains__, WATCHED_OUTCOMES):
            fraction_labels = labels | {"log": log_name, "count": outcome}
            fraction = compute_fraction(counts, outcome)
            yield _Sample("recent_row_fraction", "Fraction of the recent rows by outcome", fraction, fraction_labels)
    yield _Sample("recent_click_rate", "Recent joined clicks for each impression", status.recent_click_rate, labels)
    for period, metrics in (("recent", status.recent), ("overall", status.overall)):
        for metric_name in _QUALITY_METRICS:
            yield _Sample(
                metric_name, "Quality of the served scores", metrics[metric_name], labels | {"period": period}
            )
