"""The commands that start and analyze an A/B test."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clicktide.cli.app import HelpPanel, JsonOption, ModelsArgument, PipelineArgument, app, print_result
from clicktide.cli.options import parse_assignments, parse_column_name, parse_number
from clicktide.config.base import normalize_column_name
from clicktide.config.loader import load_blend, load_pipeline
from clicktide.core.errors import ConfigError
lazy from clicktide.cli.experiment_tables import print_ab_result, print_blend
lazy from clicktide.core.record_batch import END_OF_TIME
lazy from clicktide.experiments.ab_test import analyze_ab_test
lazy from clicktide.experiments.user_totals import ArmColumns
lazy from clicktide.formats.timestamps import parse_time_option
lazy from clicktide.registry.model_registry import ModelRegistry, load_manifest, open_registry
lazy from clicktide.storage.uris import open_blob_store


@app.command("blend", rich_help_panel=HelpPanel.EXPERIMENTS)
def show_or_publish_blend(
    models: ModelsArgument,
    file: Annotated[Path | None, Argument(help="A YAML file of exponents and arms to publish.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show or publish the exponents that hosts rank by, and the arms of an A/B test."""
    if file:
        registry = open_registry(models)
        blend = registry.set_blend(load_blend(file))
    else:
        manifest = load_manifest(open_blob_store(models))
        blend = manifest.blend
    print_result(blend, as_json, print_blend)


@app.command("ab", rich_help_panel=HelpPanel.EXPERIMENTS)
def report_lifts(
    pipeline: PipelineArgument,
    arm: Annotated[str, Option(help="The impression log's column that names the arm.")] = "arm",
    user: Annotated[
        str | None, Option(help="The column that identifies the user. By default, that of the published blend.")
    ] = None,
    control: Annotated[str, Option(help="The name of the control arm.")] = "control",
    start_time: Annotated[
        str | None, Option("--from", help="The start of the period, as an ISO 8601 or epoch time.")
    ] = None,
    end_time: Annotated[str | None, Option("--until", help="The exclusive end of the period.")] = None,
    shares: Annotated[
        list[str] | None, Option(help="The planned traffic split: control=90,b=10. By default, the published one.")
    ] = None,
    click_price: Annotated[str | None, Option(help="The column of spend per click, in either log.")] = None,
    impression_price: Annotated[str | None, Option(help="The column of spend per impression.")] = None,
    request: Annotated[str | None, Option(help="The column that identifies the request.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Report each arm's lift over the control, with 95% confidence intervals clustered by user."""
    config = load_pipeline(pipeline)
    published_blend = ModelRegistry(Path(config.models)).load_manifest().blend
    planned_shares = parse_assignments("--shares", shares, "control=90", parse_number)
    for name, value in planned_shares.items():
        if value <= 0:
            raise ConfigError(f"--shares: the value for {name!r} must be positive, got {value:g}.")

    user = user or published_blend.user
    if not user and config.nmf:
        user = config.nmf.user
    if not user:
        raise ConfigError("--user is required: the column that identifies the user, which is the unit of analysis.")
    if not request and config.ranker:
        request = config.ranker.request
    columns = ArmColumns(
        arm=normalize_column_name(arm),
        user=normalize_column_name(user),
        request=parse_column_name(request),
        click_price=parse_column_name(click_price),
        impression_price=parse_column_name(impression_price),
    )

    timezone = config.impressions.timezone
    start_second = parse_time_option(start_time, timezone, "--from") // 1000 if start_time else 0
    end_second = parse_time_option(end_time, timezone, "--until") // 1000 if end_time else END_OF_TIME
    result = analyze_ab_test(
        config,
        columns,
        control=control,
        shares=planned_shares,
        published_blend=published_blend,
        start_second=start_second,
        end_second=end_second,
    )
    print_result(result, as_json, print_ab_result)
    for warning in result.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
