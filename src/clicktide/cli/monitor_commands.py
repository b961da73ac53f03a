"""The commands that monitor a job, under either driver."""

import sys
from typing import Annotated

import typer
from typer import Option
lazy from prometheus_client import CollectorRegistry, generate_latest, start_http_server

from clicktide.cli.app import HelpPanel, HostOption, JsonOption, PipelineArgument, app, print_result
from clicktide.cli.options import parse_duration
from clicktide.config.loader import load_pipeline
from clicktide.core.errors import ConfigError, MissingDependencyError
lazy from clicktide.cli.tables import print_health
lazy from clicktide.monitoring.health import check_health
lazy from clicktide.monitoring.prometheus import StatusCollector

MaxAgeOption = Annotated[
    str | None,
    Option(help="The age at which a model is stale. By default 10m, or five publishing intervals if that is longer."),
]


@app.command("status", rich_help_panel=HelpPanel.MONITORING)
def show_status(pipeline: PipelineArgument, max_age: MaxAgeOption = None, as_json: JsonOption = False) -> None:
    """Show the job's health. Exits with 1 if training is paused or lagging, a log has errors, or the model is stale."""
    health = check_health(load_pipeline(pipeline), parse_duration("--max-age", max_age))
    print_result(health, as_json, print_health)
    raise typer.Exit(1 if health.problems else 0)


@app.command("metrics", rich_help_panel=HelpPanel.MONITORING)
def export_metrics(
    pipeline: PipelineArgument,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="Serve the metrics over HTTP on this port instead of printing them.")
    ] = None,
    host: HostOption = "127.0.0.1",
    max_age: MaxAgeOption = None,
) -> None:
    """Export the job's status as Prometheus metrics."""
    try:
        registry = CollectorRegistry()  # the first use of the lazy import
    except ImportError:
        raise MissingDependencyError.from_extra("Prometheus", "serve") from None
    registry.register(StatusCollector(load_pipeline(pipeline), parse_duration("--max-age", max_age)))
    if port is None:
        print(generate_latest(registry).decode(), end="")
        return
    try:
        server, server_thread = start_http_server(port, host, registry)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    print(f"Serving metrics on http://{host}:{server.server_port}", file=sys.stderr)
    server_thread.join()
