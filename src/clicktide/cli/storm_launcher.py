"""A replacement for the `storm` command, which `sparse run` finds first on its PATH.

    python -m clicktide.cli.storm_launcher SCRATCH_DIRECTORY SPARSE_PID MODELS STATE STORM_ARGUMENT...

It supports only the two calls that `sparse run` makes:

    storm version
    storm jar JAR org.apache.storm.flux.Flux --local --no-splash --sleep SECONDS FLUX_FILE
"""

import signal
import sys
import time
from pathlib import Path

from clicktide.core.errors import ClicktideError, format_error
from clicktide.storm.local.jars import STORM_VERSION
from clicktide.training.state_directory import StateDirectory
lazy from clicktide.cli.tables import print_training_summary
lazy from clicktide.registry.model_registry import ModelRegistry
lazy from clicktide.storm.local.cluster import run_local_cluster
lazy from clicktide.storm.local.jvm import is_process_running

_FLUX_CLASS = "org.apache.storm.flux.Flux"
_INTERRUPTED_EXIT_STATUS = 130


def run_topology(
    scratch_directory: Path, sparse_pid: int, model_directory: Path, state: StateDirectory, storm_arguments: list[str]
) -> int:
    """Run a topology in a local cluster until it finishes, times out or is interrupted, and print a summary.

    Args:
        scratch_directory: The working directory. This function creates the file `running` in it, and stops when the
            file `stop` appears.
        sparse_pid: The process ID of `sparse run`. The topology stops if that process ends.
        model_directory: The directory whose newest version is summarized.
        state: The job's state directory, whose control file shows when the topology has finished.
        storm_arguments: The arguments of the `storm jar` call.

    Returns:
        The exit status: 130 if the topology was interrupted before it finished, and otherwise 0.

    Raises:
        StormError: The cluster or a component failed.
    """
    jar_path, timeout_seconds, flux_path = _parse_jar_arguments(storm_arguments)
    deadline = time.monotonic() + timeout_seconds
    stop_file = scratch_directory / "stop"
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_file.touch())

    def is_interrupted() -> bool:
        return not is_process_running(sparse_pid) or stop_file.exists()

    print("Starting Storm. The first run also compiles kernels.", flush=True)
    (scratch_directory / "running").touch()
    is_finished = run_local_cluster(
        jar_path, flux_path, scratch_directory, state, lambda: is_interrupted() or time.monotonic() > deadline
    )
    if model_directory.is_dir() and (versions := ModelRegistry(model_directory).list_metadata()):
        print_training_summary(versions[0], str(model_directory))
    if is_finished:
        return 0
    print("Stopped. Run the command again to resume.")
    return _INTERRUPTED_EXIT_STATUS if is_interrupted() else 0


def _parse_jar_arguments(arguments: list[str]) -> tuple[str, int, str]:
    """Return the JAR's path, the seconds to run, and the Flux file's path. A path with spaces is several `arguments`.

    >>> _parse_jar_arguments(f"jar my job.jar {_FLUX_CLASS} --local --no-splash --sleep 60 flux.yaml".split())
    ('my job.jar', 60, 'flux.yaml')
    """
    jar_path = " ".join(arguments[1 : arguments.index(_FLUX_CLASS)])
    timeout_seconds, *flux_path_parts = arguments[arguments.index("--sleep") + 1 :]
    return jar_path, int(timeout_seconds), " ".join(flux_path_parts)


def main() -> None:
    """Run the `storm` call in `sys.argv`. An expected error prints its message and exits with status 1."""
    scratch_directory, sparse_pid, model_directory, state_path, *storm_arguments = sys.argv[1:]
    if storm_arguments == ["version"]:
        print(f"Storm {STORM_VERSION}")
        return
    state = StateDirectory(Path(state_path))
    try:
        sys.exit(run_topology(Path(scratch_directory), int(sparse_pid), Path(model_directory), state, storm_arguments))
    except (ClicktideError, OSError) as error:
        sys.exit(f"Error: {format_error(error)}")


if __name__ == "__main__":
    main()
