"""Format a job's ledger, metrics and model versions as table cells, for both the terminal and the HTML report."""

from clicktide.metrics.types import Ledger, MetricSummary
from clicktide.registry.manifest import Manifest

VERSION_HEADERS = ("Version", "Learned until", "Examples", "NE", "AUC", "Calib.", "Digest")

_COUNTS_LISTED_AT_ZERO = ("read", "joined")
_DIGEST_PREFIX_LENGTH = 8


def format_metric_cells(metrics: MetricSummary) -> list[str]:
    """Return the cells for the NE, AUC and calibration of `metrics`.

    >>> format_metric_cells({"ne": 0.9, "auc": 0.75, "calibration": None})
    ['0.9000', '0.7500', 'n/a']
    """
    values = [metrics.get(name) for name in ("ne", "auc", "calibration")]
    return ["n/a" if value is None else f"{value:.4f}" for value in values]


def format_ledger_rows(ledger: Ledger) -> list[list[str]]:
    """Return a row for each count of `ledger`: its name, and its value in each log. Most zero counts are omitted.

    >>> format_ledger_rows({"impressions": {"read": 1200, "late": 0}, "clicks": {"read": 30, "orphan": 2}})
    [['read', '1,200', '30'], ['orphan', '', '2']]
    """
    log_counts = ledger.values()
    count_names = dict.fromkeys(name for counts in log_counts for name in counts)
    return [
        [name, *(f"{counts[name]:,}" if name in counts else "" for counts in log_counts)]
        for name in count_names
        if name in _COUNTS_LISTED_AT_ZERO or any(counts.get(name) for counts in log_counts)
    ]


def format_version_rows(manifest: Manifest) -> list[list[str]]:
    """Return the cells under `VERSION_HEADERS` for each version of `manifest`, newest first."""
    rows = []
    for version in manifest.versions:
        metadata = version.metadata
        flags = {
            "current": metadata.version == manifest.get_serving_number(),
            "pinned": metadata.version == manifest.pinned_version,
            "held": bool(metadata.rejection_reason),
            "final": metadata.is_final,
        }
        flag_names = [name for name, is_set in flags.items() if is_set]
        cells = [
            " ".join([str(metadata.version), *flag_names]),
            metadata.learned_until,
            f"{metadata.example_count:,}",
            *format_metric_cells(metadata.metrics),
            metadata.digest[:_DIGEST_PREFIX_LENGTH],
        ]
        rows.append(cells)
    return rows
