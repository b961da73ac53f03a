"""Profile samples of two logs, and format the result as a pipeline file whose comments give the reasons."""

import glob
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import structs

from clicktide.config.objectives import CLICK
from clicktide.config.sources import SourceConfig
from clicktide.core.arrays import Array
from clicktide.core.errors import InputError, escape_unprintable
from clicktide.evaluation.profiling.column_roles import FEATURE_KINDS, MIN_LEAK_TEST_CLICKS, infer_column_role
from clicktide.evaluation.profiling.join_columns import EventColumn, detect_id_columns, find_event_column
from clicktide.evaluation.profiling.log_sample import LogSample, sample_log
from clicktide.formats.numbers import AMBIGUOUS_FORMAT
from clicktide.formats.raw_table import RawTable
from clicktide.ingest.event_encoder import apply_row_filters

_MAX_IMPRESSION_ROWS = 100_000
_MAX_CLICK_ROWS = 300_000
_MAX_LIST_WIDTH = 105  # in characters, without the indentation


@dataclass
class ProfilingOptions:
    """What the user has specified about the logs, in place of detection.

    Attributes:
        source_config: The settings of both logs, such as `encoding`, `decimal` and `time_format`.
        id_column: The normalized name of the ID column, or None to detect it.
        time_column: The normalized name of the timestamp column, or None to detect it.
        columns: The column names of a log without a header. If empty, its columns are numbered.
        click_columns: The column names of the click log, if they differ from `columns`.
    """

    source_config: SourceConfig
    id_column: str | None
    time_column: str | None
    columns: list[str]
    click_columns: list[str]


def generate_pipeline(impressions_path: str, clicks_path: str, options: ProfilingOptions, output_path: Path) -> str:
    """Return the text of a pipeline file for two logs.

    Args:
        impressions_path: The impression log: a file, a directory or a glob pattern.
        clicks_path: The click log, in the same forms.
        options: The settings that are not to be detected.
        output_path: Where the caller will write the text. Relative log paths are made relative to its directory.

    Raises:
        InputError: A log has no rows, or its ID, its timestamps, a decimal mark or any feature cannot be detected.
        ConfigError: `options` has the wrong number of column names.

    >>> options = ProfilingOptions(SourceConfig(), None, None, columns=[], click_columns=[])
    >>> text = generate_pipeline("impressions.tsv", "feedback.tsv", options, Path("draft.yaml"))
    >>> text.splitlines()[2:6]
    ['impressions:', '  path: impressions.tsv', '  id: id', '  time: time']
    """
    impressions = _sample_path(impressions_path, options.source_config, options.columns, _MAX_IMPRESSION_ROWS)
    clicks = _sample_path(clicks_path, options.source_config, options.click_columns or options.columns, _MAX_CLICK_ROWS)
    impressions.detect_time_column(options.time_column)
    clicks.detect_time_column(options.time_column if options.time_column in clicks.columns else None)
    match_count = detect_id_columns(impressions, clicks, options.id_column)
    event_column = find_event_column(clicks)
    if event_column:
        clicks.config.where = {event_column.name: event_column.values_by_objective[CLICK]}
    labels = _compute_labels(impressions, clicks)

    models_directory = f"out/{output_path.stem}/models"
    lines = [
        *_format_header(labels, match_count),
        "",
        "impressions:",
        *_format_source(impressions.config, output_path.parent),
        "clicks:",
        *_format_source(clicks.config, output_path.parent),
        *_format_objectives(event_column),
        "",
        "features:",
        *_format_features(impressions, labels),
        "",
        "join:",
        "  window: 10m  # the longest click delay that is joined; `clicktide delays` measures yours",
        "",
        f"models: {_format_scalar(models_directory)}",
    ]
    return "\n".join(lines) + "\n"


def _sample_path(path: str, layout: SourceConfig, column_names: list[str], max_rows: int) -> LogSample:
    pattern = glob.escape(path) if Path(path).exists() else path
    return sample_log(structs.replace(layout, path=pattern), column_names, max_rows)


def _compute_labels(impressions: LogSample, clicks: LogSample) -> Array:
    (is_click,) = apply_row_filters(RawTable.from_frame(pl.DataFrame(clicks.columns)), [clicks.config.where])
    return np.isin(impressions.get_hashes(impressions.config.id), clicks.get_hashes(clicks.config.id)[is_click])


def _format_header(labels: Array, match_count: int) -> list[str]:
    lines = [f"# Drafted from the first {len(labels):,} impressions, of which {labels.sum():,} were clicked."]
    if not match_count:
        lines.append("# No click in the sample matches an impression. Check `id` in both logs.")
    elif labels.sum() < MIN_LEAK_TEST_CLICKS:
        lines.append("# That is too few clicks to test columns for label leaks, so only their names were checked.")
    return lines


def _format_source(config: SourceConfig, output_directory: Path) -> list[str]:
    path = config.patterns[0]
    settings = {
        "path": path if Path(path).is_absolute() else os.path.relpath(path, output_directory),
        "id": config.id,
        "time": config.time,
        "time_format": config.time_format,
        "decimal": config.decimal,
        "encoding": None if config.encoding == SourceConfig().encoding else config.encoding,
    }
    lines = [f"  {key}: {_format_scalar(value)}" for key, value in settings.items() if value]
    lines += [f"  {_format_row_filter(column, str(value))}" for column, value in config.where.items()]
    if config.columns:
        lines.append("  columns:  # the files have no header")
        lines += [f"    {line}" for line in _format_list(config.columns)]
    return lines


def _format_objectives(event_column: EventColumn | None) -> list[str]:
    if not event_column or len(event_column.values_by_objective) == 1:
        return []
    lines = ["objectives:  # each trains a separate model; delete those that you do not need"]
    for objective, value in event_column.values_by_objective.items():
        if objective != CLICK:
            lines.append(f"  {objective}: {{{_format_row_filter(event_column.name, value)}}}")
    return lines


def _format_features(impressions: LogSample, labels: Array) -> list[str]:
    names = [name for name in impressions.columns if name not in (impressions.config.id, impressions.config.time)]
    roles = {name: infer_column_role(impressions, name, labels) for name in names}
    for name, role in roles.items():
        if role.kind and impressions.number_formats.get(name) == AMBIGUOUS_FORMAT:
            raise InputError(
                f"{impressions.path}: the last three digits of {name} could be thousands or decimals. "
                "Specify the decimal mark with --decimal."
            )

    lines = []
    for kind in FEATURE_KINDS:
        comments = {_format_scalar(name): role.comment for name, role in roles.items() if role.kind == kind}
        if comments:
            width = max(map(len, comments))
            lines.append(f"  {kind}:")
            lines += [f"    - {name:{width}}  # {escape_unprintable(comment)}" for name, comment in comments.items()]
    exclusions = [escape_unprintable(f"{name}: {role.comment}.") for name, role in roles.items() if not role.kind]
    if not lines:
        raise InputError(" ".join([f"{impressions.path} has no column that can be a feature.", *exclusions]))
    if exclusions:
        lines.append("  # Excluded columns:")
        lines += [f"  #   {exclusion}" for exclusion in exclusions]
    return lines


def _format_row_filter(column: str, value: str) -> str:
    return f"where: {{{_format_scalar(column)}: {_format_scalar(value)}}}"


def _format_list(values: list[str]) -> list[str]:
    """Return the lines of a YAML flow sequence of `values`, which must not be empty. No value is split across lines."""
    items = [_format_scalar(value) for value in values]
    tokens = [f"{item}," for item in items[:-1]] + [f"{items[-1]}]"]
    lines = [f"[{tokens[0]}"]
    for token in tokens[1:]:
        if len(lines[-1]) + 1 + len(token) <= _MAX_LIST_WIDTH:
            lines[-1] += f" {token}"
        else:
            lines.append(token)
    return lines


def _format_scalar(text: str) -> str:
    """Return `text` as a YAML scalar, quoted if necessary.

    >>> _format_scalar("logs/imp.*.tsv"), _format_scalar("null"), _format_scalar("a: b")
    ('logs/imp.*.tsv', '"null"', '"a: b"')
    """
    is_plain = re.fullmatch(r"[\w/.][\w/.*-]*", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())
