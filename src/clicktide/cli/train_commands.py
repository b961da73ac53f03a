"""The commands that run and control a training job."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from clicktide.cli.app import HelpPanel, JsonOption, PipelineArgument, app
from clicktide.config.loader import load_pipeline
from clicktide.core.errors import ConfigError, format_suggestion
from clicktide.training.state_directory import StateDirectory
lazy from clicktide.cli.demo import run_demo
lazy from clicktide.cli.tables import print_training_summary
lazy from clicktide.cli.training import train_with_progress
lazy from clicktide.core.time_format import format_time
lazy from clicktide.formats.timestamps import parse_time_option
lazy from clicktide.storm.doctor import run_all_checks
lazy from clicktide.training.column_settings import accept_column_settings
lazy from clicktide.training.rewind import RewindRequest, request_rewind
lazy from clicktide.training.skips import record_skip

_INTERRUPTED_EXIT_STATUS = 130


@app.command("demo", rich_help_panel=HelpPanel.TRAINING)
def run_training_demo(
    directory: Annotated[
        Path | None, Argument(help="A directory in which to keep the logs, the pipeline file and the models.")
    ] = None,
    impression_count: Annotated[
        int, Option("--impressions", min=1000, max=10**9, help="The number of impressions to simulate.")
    ] = 500_000,
    seed: Annotated[int, Option(min=0, help="The simulator's random seed.")] = 0,
) -> None:
    """Simulate ad traffic, train, publish, and score a request."""
    run_demo(directory, impression_count, seed)


@app.command("run", rich_help_panel=HelpPanel.TRAINING)
def run_job(
    pipeline: PipelineArgument,
    follow: Annotated[bool | None, Option("--follow/--no-follow", help="Keep reading as the logs grow.")] = None,
    shard_count: Annotated[
        int, Option("--shards", min=1, max=256, help="The number of join shards. It does not affect the model.")
    ] = 1,
    scores_path: Annotated[
        Path | None, Option("--scores", help="A CSV file to write, with each impression's ID and served probability.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train to the end of the logs and publish. An interrupted run resumes from its checkpoint."""
    config = load_pipeline(pipeline)
    if follow is not None:
        config.follow = follow
    metadata = train_with_progress(config, shard_count, scores_path.absolute() if scores_path else None)
    if as_json:
        print(json.dumps(metadata.to_json_object()))
    else:
        print_training_summary(metadata, config.models)
    if not metadata.is_final and not config.follow:
        print("Stopped before the end of the logs. Run the command again to resume.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED_EXIT_STATUS)


@app.command("skip", rich_help_panel=HelpPanel.TRAINING)
def skip_missing_rows(
    pipeline: PipelineArgument,
    log_name: Annotated[
        str, Option("--log", help="The log with missing rows: clicks, impressions, or an objective with its own log.")
    ],
    end_time: Annotated[str, Option("--until", help="The time to skip to, as an ISO 8601 or epoch time.")],
) -> None:
    """Stop waiting for a log's missing rows before a time, so that training continues. Works on a running job."""
    config = load_pipeline(pipeline)
    if log_name not in config.log_names:
        raise ConfigError(f"--log: there is no log {log_name!r}.{format_suggestion(log_name, config.log_names)}")
    end_ms = parse_time_option(end_time, config.get_source(log_name).timezone, "--until")
    record_skip(StateDirectory.from_pipeline(config), log_name, _round_up_to_seconds(end_ms))
    print(f"Skipping `{log_name}` until {format_time(end_ms / 1000)}. Earlier rows that still arrive count as late.")


@app.command("rewind", rich_help_panel=HelpPanel.TRAINING)
def rewind_job(
    pipeline: PipelineArgument,
    rewind_time: Annotated[
        str | None, Option("--to", help="An ISO 8601 or epoch time. By default, the start of the first --exclude.")
    ] = None,
    exclude: Annotated[list[str] | None, Option(help="FROM..TO: a time range to exclude from training.")] = None,
) -> None:
    """Undo the training since a time, and train again from there. Works on a running job."""
    config = load_pipeline(pipeline)
    timezone = config.impressions.timezone
    excluded_ranges = [_parse_excluded_range(text, timezone) for text in exclude or ()]
    if rewind_time:
        rewind_second = parse_time_option(rewind_time, timezone, "--to") // 1000
    elif excluded_ranges:
        rewind_second = excluded_ranges[0][0]
    else:
        raise ConfigError("Either --to or --exclude is required, to set the time to rewind to.")
    is_applied = request_rewind(config, RewindRequest(rewind_second, excluded_ranges))
    if is_applied:
        print("Run the job again to resume training from there.")
    else:
        print("The running job will rewind shortly.")


@app.command("accept", rich_help_panel=HelpPanel.TRAINING)
def accept_settings(pipeline: PipelineArgument) -> None:
    """Keep the trained model after a change to `id`, `time` or `where` that selects the same rows, such as a rename."""
    changes = accept_column_settings(load_pipeline(pipeline))
    print(f"Accepted: {'; '.join(changes)}." if changes else "No `id`, `time` or `where` setting has changed.")


@app.command("doctor", rich_help_panel=HelpPanel.TRAINING)
def check_requirements() -> None:
    """Check the requirements of `sparse run` and `sparse submit`, and show how to install any that are missing."""
    checks = run_all_checks()
    for check in checks:
        if check.is_met:
            print(f"ok       {check.requirement}")
        else:
            print(f"MISSING  {check.requirement}: {check.remedy}")
    raise typer.Exit(0 if all(check.is_met for check in checks) else 1)


def _parse_excluded_range(text: str, timezone: str) -> tuple[int, int]:
    """Return the smallest range [start, end) of seconds that covers `text`, which is FROM..TO."""
    match [parse_time_option(time_text, timezone, "--exclude") for time_text in text.split("..")]:
        case [start_ms, end_ms] if start_ms < end_ms:
            return start_ms // 1000, _round_up_to_seconds(end_ms)
    raise ConfigError(f"--exclude: expected FROM..TO with the earlier time first, got {text!r}.")


def _round_up_to_seconds(time_ms: int) -> int:
    return -(-time_ms // 1000)
