"""What `sparse` passes to the workers in the topology's configuration."""

import socket
from typing import Any

import msgspec

from clicktide import __version__
from clicktide.config.loader import parse_pipeline
from clicktide.config.pipeline import PipelineConfig
from clicktide.core.build_info import PACKAGE_DIRECTORY, compute_source_digest
from clicktide.core.errors import StormError

LOG_PREFIX = "clicktide: "  # starts every line that a component logs, so that `sparse run` can select them


def build_topology_config(pipeline: PipelineConfig) -> dict[str, Any]:
    """Return Storm's configuration for a topology that trains `pipeline`."""
    config = {
        "clicktide.pipeline": msgspec.json.encode(pipeline, enc_hook=int).decode(),
        "clicktide.build": _get_build_id(),
        "pystorm.log.format": LOG_PREFIX + "%(message)s",
        "topology.acker.executors": 1,
        # After a worker dies, a spout waits this long for the acks that were lost with it.
        "topology.message.timeout.secs": 5,
        # These queues count tuples, not bytes, and a frame holds up to 256 kB.
        "topology.max.spout.pending": 32,
        "topology.executor.receive.buffer.size": 256,
        "topology.transfer.buffer.size": 256,
    }
    for wait_strategy in ("spout", "bolt", "backpressure"):  # idle executors would otherwise spin on Python's cores
        config[f"topology.{wait_strategy}.wait.progressive.level2.count"] = 1
        config[f"topology.{wait_strategy}.wait.progressive.level3.sleep.millis"] = 3
    return config


def load_submitted_pipeline(config: dict[str, Any]) -> PipelineConfig:
    """Return the pipeline in the topology's `config`.

    Raises:
        StormError: This process runs other code than was submitted.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> pipeline = load_pipeline(Path("pipeline.yaml"))
    >>> load_submitted_pipeline(build_topology_config(pipeline)) == pipeline
    True
    """
    if config["clicktide.build"] != _get_build_id():
        raise StormError(
            f"The worker on {socket.gethostname()} has clicktide {_get_build_id()} in {PACKAGE_DIRECTORY}, but "
            f"version {config['clicktide.build']} was submitted. Uninstall it there, so that the submitted one runs."
        )
    return parse_pipeline(msgspec.json.decode(config["clicktide.pipeline"]), "The submitted pipeline")


def _get_build_id() -> str:
    """Return the version and the source digest, since the source also changes between releases."""
    return f"{__version__}+{compute_source_digest()}"
