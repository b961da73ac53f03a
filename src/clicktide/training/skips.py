"""Skips, with which an operator accepts the loss of a log's rows up to a time.

Each skip is an empty file, so recording one needs no lock and a running job sees it immediately.
"""

import shlex

from clicktide.core.time_format import format_time
from clicktide.storage.atomic import translate_write_errors, write_atomically
from clicktide.training.state_directory import StateDirectory


def record_skip(state: StateDirectory, log_name: str, end_second: int) -> None:
    """Record in `state` that the job must not wait for rows of `log_name` before `end_second`.

    Raises:
        StorageError: The state directory cannot be written.

    >>> from pathlib import Path
    >>> state = StateDirectory(Path("state"))
    >>> record_skip(state, "clicks", 60)
    >>> state.list_skip_end_seconds("clicks")
    (60,)
    """
    with translate_write_errors(state.path):
        state.skips.mkdir(parents=True, exist_ok=True)
    write_atomically(state.get_skip_file(log_name, end_second))


def format_skip_command(pipeline_file: str, log_name: str, end_second: int) -> str:
    """Return the command that skips `log_name` of `pipeline_file` until `end_second`.

    >>> format_skip_command("my ads.yaml", "clicks", 60)
    "clicktide skip 'my ads.yaml' --log clicks --until 1970-01-01T00:01:00Z"
    """
    return f"clicktide skip {shlex.quote(pipeline_file)} --log {log_name} --until {format_time(end_second)}"
