"""The Typer application, and the arguments and options that several command modules use.

A command function's docstring is its help text, and the name of each of its parameters is visible to users.
"""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from typer import Argument, Option

from clicktide import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

PipelineArgument = Annotated[Path, Argument(help="The pipeline file.", show_default=False)]
ModelsArgument = Annotated[str, Argument(help="The model directory, or the URI of a remote one.", show_default=False)]
ModelsOutputOption = Annotated[Path, Option("--models", help="The model directory to publish to.", show_default=False)]
HostOption = Annotated[
    str, Option(help="The address to listen on. There is no authentication, so use a trusted network only.")
]
HtmlOutputOption = Annotated[Path, Option("--out", "-o", help="The HTML file to write.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]


class HelpPanel(StrEnum):
    """The groups of commands in `clicktide --help`, in display order."""

    EVALUATION = "Setup and evaluation"
    TRAINING = "Training"
    MONITORING = "Monitoring"
    MODELS = "Models"
    SERVING = "Serving"
    EXPERIMENTS = "Experiments"


def print_result[T](result: T, as_json: bool, print_text: Callable[[T], None]) -> None:
    """Print `result` as one line of JSON if `as_json` is set, and otherwise with `print_text`.

    >>> print_result({"version": 1}, as_json=True, print_text=print)
    {"version":1}
    """
    if as_json:
        print(msgspec.json.encode(result).decode())
    else:
        print_text(result)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"clicktide {__version__}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Learn ad click probabilities from impression and click logs, in real time."""
