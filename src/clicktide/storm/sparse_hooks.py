"""What runs when `sparse` imports the topology module, which is the only hook that it offers."""

import atexit
import logging
import os
import shlex
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import fabric.api

from clicktide.config.loader import load_pipeline
from clicktide.config.pipeline import PipelineConfig
from clicktide.core.build_info import PACKAGE_DIRECTORY
from clicktide.core.errors import ClicktideError, ConfigError, MissingDependencyError, StormError, format_error
from clicktide.storm.doctor import run_program_checks
from clicktide.storm.local.jars import fetch_flux_jars, fetch_storm_jars
from clicktide.training.preflight import run_preflight_checks
lazy from clicktide.simulation.files import write_traffic
lazy from clicktide.simulation.traffic import DEMO_TRAFFIC

_INTERRUPTED_EXIT_CODE = 130
_logger = logging.getLogger(__name__)


def prepare_pipeline(sparse_arguments: list[str]) -> PipelineConfig:
    """Load and validate the pipeline that `CLICKTIDE_PIPELINE` names, for the `sparse` command in `sparse_arguments`.

    For `run`, also download Storm and install the local launcher. On an error, print it and exit the process.
    """
    pipeline_path = os.environ.get("CLICKTIDE_PIPELINE")
    command = next(iter(sparse_arguments), None)
    try:
        if command == "run":
            return _prepare_local_run(pipeline_path)
        if not pipeline_path:
            raise ConfigError("Name the pipeline file: CLICKTIDE_PIPELINE=pipeline.yaml sparse submit ...")
        pipeline = load_pipeline(Path(pipeline_path))
        run_preflight_checks(pipeline)
    except (ClicktideError, OSError) as error:
        sys.exit(f"Error: {format_error(error)}")
    if command == "submit":
        _create_state_directory(pipeline)
    return pipeline


def _create_state_directory(pipeline: PipelineConfig) -> None:
    try:
        Path(pipeline.state).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        _logger.warning("%s Create the state directory where the workers mount it; they do not.", format_error(error))


def _prepare_local_run(pipeline_path: str | None) -> PipelineConfig:
    work_directory = Path(tempfile.mkdtemp(prefix="clicktide-storm-"))
    atexit.register(shutil.rmtree, work_directory, ignore_errors=True)
    _install_signal_handlers(work_directory)
    if pipeline_path:
        pipeline = load_pipeline(Path(pipeline_path))
    else:
        print("CLICKTIDE_PIPELINE is not set, so this trains on the demo's simulated traffic.", flush=True)
        pipeline = load_pipeline(write_traffic(DEMO_TRAFFIC, work_directory / "demo"))
    failed_checks = [check for check in run_program_checks() if not check.is_met]
    if failed_checks:
        raise MissingDependencyError(
            " ".join(f"{check.requirement} is missing: {check.remedy}." for check in failed_checks)
        )
    run_preflight_checks(pipeline, is_local=True)
    Path(pipeline.state).mkdir(parents=True, exist_ok=True)
    fetch_storm_jars()
    fetch_flux_jars()
    _install_launcher(work_directory, pipeline)
    return pipeline


def _install_launcher(work_directory: Path, pipeline: PipelineConfig) -> None:
    """Put our `storm` command first on PATH. Storm 2's own ignores `--local`, and deploys to any configured cluster."""
    launcher_arguments = [str(work_directory), str(os.getpid()), pipeline.models, pipeline.state]
    commands = {
        "storm": [sys.executable, "-m", "clicktide.cli.storm_launcher", *launcher_arguments],
        "streamparse_run": [sys.executable, "-W", "ignore", "-m", "streamparse.run"],
    }
    for name, command in commands.items():
        script = work_directory / name
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o700)
    if not os.access(work_directory / "storm", os.X_OK):
        raise StormError(f"Programs cannot run from {work_directory.parent}. Set TMPDIR to a directory where they can.")
    _prepend_to_search_path("PATH", work_directory)
    _prepend_to_search_path("PYTHONPATH", PACKAGE_DIRECTORY.parent)
    tempfile.tempdir = str(work_directory)  # `sparse` does not delete its Flux file


def _prepend_to_search_path(variable: str, directory: Path) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [str(directory), os.environ.get(variable)]))


def _install_signal_handlers(work_directory: Path) -> None:
    """On a signal, ask the launcher to stop Storm, and wait for it. It prints the outcome, so Fabric is silenced."""
    stop_marker = work_directory / "stop"

    def request_stop(*_: object) -> None:
        stop_marker.touch()
        if not (work_directory / "running").exists():
            sys.exit(_INTERRUPTED_EXIT_CODE)

    signal.signal(signal.SIGINT, request_stop)
    signal.signal(signal.SIGTERM, request_stop)
    fabric.api.output.aborts = False
    fabric.api.output.running = False
    fabric.api.env.abort_exception = lambda _: SystemExit(_INTERRUPTED_EXIT_CODE if stop_marker.exists() else 1)
