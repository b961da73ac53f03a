"""Checks that run before a topology starts, where an error is quicker to find than in a worker's log."""

import glob
import re
from collections.abc import Mapping

from clicktide.config.pipeline import PipelineConfig
from clicktide.config.sources import ENVIRONMENT_VARIABLE_PATTERN, SourceConfig
from clicktide.core.errors import ConfigError
from clicktide.formats.timestamps import parse_time_option
from clicktide.sources.files import FileSource
from clicktide.training.checkpoint_fallback import load_newest_valid_checkpoint
from clicktide.training.pipeline_logs import create_row_validator

_SECRET_KEY_PATTERN = re.compile(r"password|passphrase|secret|key\.pem|jaas|oauthbearer\.config")


def run_preflight_checks(pipeline: PipelineConfig, is_local: bool = False) -> None:
    """Check the logs and the checkpoint of `pipeline`, as far as this host can read them.

    Kafka is not contacted, because only the workers have its secrets.

    Args:
        pipeline: The settings of the job to start.
        is_local: Whether the workers run on this host. If so, the log files must be readable here, and the settings
            may contain literal secrets.

    Raises:
        ConfigError: A Kafka start time is invalid, a secret is a literal, or the checkpoint has other settings.
        InputError: A log file is missing or lacks a required column.
        StorageError: The checkpoint is from a newer release, or it and the entire history are corrupt.

    >>> from pathlib import Path
    >>> from clicktide.config.loader import load_pipeline
    >>> run_preflight_checks(load_pipeline(Path("pipeline.yaml")), is_local=True)
    """
    for log_name in pipeline.log_names:
        source_config = pipeline.get_source(log_name)
        if kafka := source_config.kafka:
            if kafka.start:
                parse_time_option(kafka.start, source_config.timezone, f"{log_name}.kafka.start")
            if not is_local:
                _reject_literal_secrets(log_name, kafka.client)
        if is_local or _has_local_files(source_config):
            _check_log_files(pipeline, log_name)
    load_newest_valid_checkpoint(pipeline)


def _reject_literal_secrets(log_name: str, client_settings: Mapping[str, object]) -> None:
    for key, value in client_settings.items():
        if _SECRET_KEY_PATTERN.search(key) and not ENVIRONMENT_VARIABLE_PATTERN.search(str(value)):
            raise ConfigError(
                f"{log_name}.kafka.client.{key}: Nimbus would log this secret. Write it as ${{NAME}}, "
                "and set that environment variable where the workers start."
            )


def _has_local_files(source_config: SourceConfig) -> bool:
    return all(glob.glob(pattern, recursive=True) for pattern in source_config.patterns)  # noqa: PTH207


def _check_log_files(pipeline: PipelineConfig, log_name: str) -> None:
    validator = create_row_validator(pipeline, log_name, pipeline.resolved_objectives)
    source = FileSource(pipeline.get_source(log_name), validator.columns, bool(pipeline.follow))
    source.list_partitions({})
    source.check_columns()
