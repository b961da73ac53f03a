"""The commands that score with a published model."""

import json
import socket
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option
lazy import polars as pl
lazy import uvicorn

from clicktide.cli.app import HelpPanel, HostOption, JsonOption, ModelsArgument, app
from clicktide.config.objectives import CLICK
from clicktide.core.errors import ConfigError, InvalidRequestError, MissingDependencyError
lazy from clicktide.cli.tables import print_explanation
lazy from clicktide.serving.http import create_app
lazy from clicktide.serving.scorer import Scorer


@app.command("predict", rich_help_panel=HelpPanel.SERVING)
def print_predictions(
    models: ModelsArgument,
    rows: Annotated[Path, Argument(help="A file with the impression log's columns.")],
    objective: Annotated[str, Option(help="The objective to predict.")] = CLICK,
) -> None:
    """Print one probability per line."""
    for probabilities in Scorer(models, refresh=None).predict_file(rows, objective):
        sys.stdout.write(pl.DataFrame([probabilities]).write_csv(include_header=False))


@app.command("explain", rich_help_panel=HelpPanel.SERVING)
def explain_prediction(
    models: ModelsArgument,
    rows: Annotated[
        str, Argument(help="A JSON object of feature values, or a file with the impression log's columns.")
    ],
    row_number: Annotated[int, Option("--row", min=1, help="The number of the file's row to explain.")] = 1,
    as_json: JsonOption = False,
) -> None:
    """Show each feature's contribution to one prediction."""
    scorer = Scorer(models, refresh=None)
    is_inline_json = rows.lstrip().startswith("{")
    try:
        feature_values = json.loads(rows) if is_inline_json else scorer.read_row(rows, row_number)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InvalidRequestError(f"The row is not a JSON object: {error}.") from None
    explanation = scorer.explain(feature_values)
    if as_json:
        print(json.dumps(asdict(explanation)))
    else:
        print_explanation(explanation, feature_values)


@app.command("serve", rich_help_panel=HelpPanel.SERVING)
def serve_models(
    models: ModelsArgument,
    host: HostOption = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 selects a free one.")] = 8000,
) -> None:
    """Score requests over HTTP with the newest valid model."""
    _require_serve_extra()
    scorer = Scorer(models)
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=address_family)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Serving version {scorer.version} on http://{host}:{listener.getsockname()[1]}", file=sys.stderr)
    server_config = uvicorn.Config(create_app(scorer), log_level="warning", access_log=False)
    uvicorn.Server(server_config).run([listener])


def _require_serve_extra() -> None:
    """Resolve the lazy imports of the HTTP server, so that a missing package is reported before it listens."""
    try:
        _ = (uvicorn, create_app)
    except ImportError:
        raise MissingDependencyError.from_extra("Serving", "serve") from None
