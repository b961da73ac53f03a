"""The command line: arguments go in, and tables, JSON or files come out.

Command modules import the stages lazily, for two reasons. `--help` and usage errors then return at once. And
`configure_process` must set the environment before NumPy, Polars or Arrow is imported.
"""

import gc
import logging
import sys

from clicktide.cli import (  # noqa: F401 (importing a module registers its commands)
    ab_commands,
    evaluate_commands,
    model_commands,
    monitor_commands,
    nmf_commands,
    rank_commands,
    serve_commands,
    train_commands,
    tune_commands,
)
from clicktide.cli.app import HelpPanel, app
from clicktide.core.errors import ClicktideError, format_error
from clicktide.core.process import configure_process


def main() -> None:
    """Run the command in `sys.argv` and exit. An expected error prints its message and exits with status 1."""
    logging.basicConfig(format="%(message)s", stream=sys.stderr)
    configure_process()
    panel_order: list[str] = list(HelpPanel)
    app.registered_commands.sort(key=lambda command: panel_order.index(str(command.rich_help_panel)))
    try:
        app()
    except (ClicktideError, OSError) as error:
        sys.exit(f"Error: {format_error(error)}")
    finally:
        gc.freeze()  # skips the full garbage collection at interpreter shutdown
