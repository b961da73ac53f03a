"""The commands that draft a pipeline file and evaluate it on logs, without publishing a model."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clicktide.cli.app import HelpPanel, HtmlOutputOption, JsonOption, PipelineArgument, app, print_result
from clicktide.cli.options import parse_assignments, parse_column_name, parse_duration
from clicktide.config.base import normalize_column_name
from clicktide.config.loader import convert_config, load_pipeline, validate_locale_setting
from clicktide.config.objectives import CLICK
from clicktide.config.optimizer import OptimizerConfig
from clicktide.config.pipeline import PipelineConfig
from clicktide.config.sources import SourceConfig
from clicktide.core.errors import ConfigError
lazy from clicktide.cli.evaluation_tables import print_backtest, print_delays
lazy from clicktide.evaluation.backtest import BacktestConfig, run_backtest
lazy from clicktide.evaluation.delays import measure_delays
lazy from clicktide.evaluation.export import export_examples
lazy from clicktide.evaluation.profiling.pipeline_template import ProfilingOptions, generate_pipeline
lazy from clicktide.reports.job_page import write_job_page
lazy from clicktide.storage.atomic import write_atomically

_DEFAULT_BATCH_ROWS = 500_000
_MIN_BATCH_INTERVAL_SECONDS = 60
_MAX_EXTRA_OPTIMIZERS = 16

ObjectiveOption = Annotated[str, Option(help="The name of one of the pipeline's objectives.")]
BatchEveryOption = Annotated[
    str | None, Option(help="The retraining interval of the batch models. By default 1d, or less for short logs.")
]
BatchRowsOption = Annotated[
    int, Option(min=0, help="The maximum training rows of a batch model; negatives are sampled. 0 omits batch models.")
]
RaceOption = Annotated[list[str] | None, Option(help="Other learner settings to compare: optimizer=ftrl,l1=1.")]


@app.command("init", rich_help_panel=HelpPanel.EVALUATION)
def draft_pipeline(
    logs: Annotated[
        list[str], Argument(metavar="IMPRESSIONS CLICKS", help="Each is a file, a directory or a quoted glob.")
    ],
    output_path: Annotated[Path, Option("--out", "-o", help="The file to write.")] = Path("pipeline.yaml"),
    columns: Annotated[str, Option(help="Comma-separated column names, for files without a header.")] = "",
    click_columns: Annotated[str, Option(help="The click log's column names, if they differ.")] = "",
    id_column: Annotated[str | None, Option("--id", help="The ID column, if it is not detected.")] = None,
    time_column: Annotated[str | None, Option("--time", help="The timestamp column, if it is not detected.")] = None,
    time_format: Annotated[str | None, Option(help="The timestamp format, such as '%d/%m/%Y %H:%M'.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, if the numbers are ambiguous.")] = None,
    encoding: Annotated[str, Option(help="The text encoding of the logs.")] = "utf-8",
) -> None:
    """Inspect two logs, and write a commented pipeline file that is ready to run."""
    if len(logs) != 2:
        raise ConfigError(f"Expected two logs, got {len(logs)}. Put a glob in quotes: 'logs/imp.*.tsv'.")
    if output_path.exists():
        raise ConfigError(f"{output_path} already exists. Delete it, or choose another file with --out.")
    validate_locale_setting("encoding", encoding, "--encoding")
    source_settings = {"time_format": time_format, "decimal": decimal, "encoding": encoding}
    source_config = convert_config(source_settings, SourceConfig, "Invalid option")
    options = ProfilingOptions(
        source_config,
        parse_column_name(id_column),
        parse_column_name(time_column),
        _split_column_names(columns),
        _split_column_names(click_columns),
    )
    impression_log, click_log = logs
    pipeline_text = generate_pipeline(impression_log, click_log, options, output_path)
    write_atomically(output_path, pipeline_text.encode(), create_parent=True)
    print(pipeline_text)
    print(f"Wrote {output_path}. Next, pass it to `clicktide delays`, `backtest` or `run`.", file=sys.stderr)


@app.command("delays", rich_help_panel=HelpPanel.EVALUATION)
def show_delays(pipeline: PipelineArgument, objective: ObjectiveOption = CLICK, as_json: JsonOption = False) -> None:
    """Show the distribution of click delays, and the coverage and memory of several windows."""
    config = load_pipeline(pipeline)
    delay_report = measure_delays(config, config.get_objective(objective))
    print_result(delay_report, as_json, print_delays)


@app.command("backtest", rich_help_panel=HelpPanel.EVALUATION)
def compare_models(
    pipeline: PipelineArgument,
    race: RaceOption = None,
    batch_every: BatchEveryOption = None,
    batch_rows: BatchRowsOption = _DEFAULT_BATCH_ROWS,
    objective: ObjectiveOption = CLICK,
    as_json: JsonOption = False,
) -> None:
    """Replay the logs, and compare the online model with stale copies of itself and with batch models."""
    config = load_pipeline(pipeline)
    backtest_config = _build_backtest_config(config, objective, race, batch_every, batch_rows)
    backtest, _ = run_backtest(config, backtest_config)
    print_result(backtest.get_result(), as_json, print_backtest)


@app.command("report", rich_help_panel=HelpPanel.EVALUATION)
def write_report(
    pipeline: PipelineArgument,
    output_path: HtmlOutputOption = Path("report.html"),
    group_column: Annotated[
        str | None, Option("--by", help="A column of the impression log to group the metrics by.")
    ] = None,
    race: RaceOption = None,
    batch_every: BatchEveryOption = None,
    batch_rows: BatchRowsOption = _DEFAULT_BATCH_ROWS,
    objective: ObjectiveOption = CLICK,
) -> None:
    """Write a self-contained HTML report: the backtest, metrics over time, delays, the ledger and the models."""
    config = load_pipeline(pipeline)
    backtest_config = _build_backtest_config(config, objective, race, batch_every, batch_rows)
    backtest_config.includes_auxiliary_models = True
    if group_column:
        backtest_config.group_column = normalize_column_name(group_column)
    elif config.nmf:
        backtest_config.group_column = config.nmf.item
    write_job_page(config, backtest_config, output_path)
    print(f"Wrote {output_path}.")


@app.command("export", rich_help_panel=HelpPanel.EVALUATION)
def write_examples(
    pipeline: PipelineArgument,
    out: Annotated[Path, Argument(help="The file to write. Its suffix is .parquet, or .vw for Vowpal Wabbit.")],
    objective: ObjectiveOption = CLICK,
) -> None:
    """Write the joined examples with their final labels, in time order."""
    config = load_pipeline(pipeline)
    example_count = export_examples(config, config.get_objective(objective), out)
    print(f"Wrote {example_count:,} examples to {out}.")


def _split_column_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


def _build_backtest_config(
    config: PipelineConfig, objective_name: str, race: list[str] | None, batch_every: str | None, batch_rows: int
) -> BacktestConfig:
    optimizers = {
        text: convert_config(parse_assignments("--race", [text], "rate=0.5", str), OptimizerConfig, "--race")
        for text in race or ()
    }
    if len(optimizers) > _MAX_EXTRA_OPTIMIZERS:
        raise ConfigError(f"--race: expected at most {_MAX_EXTRA_OPTIMIZERS} settings, got {len(optimizers)}.")
    for text, optimizer in optimizers.items():
        if config.features.factors and not optimizer.supports_factors:
            raise ConfigError(f"--race: {text!r} cannot train `features.factors`. Only the default optimizer can.")
    objective = config.get_objective(objective_name)
    batch_interval_seconds = parse_duration("--batch-every", batch_every, _MIN_BATCH_INTERVAL_SECONDS)
    return BacktestConfig(objective, optimizers, batch_interval_seconds, batch_rows)
