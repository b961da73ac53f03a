"""Combine the sources that contain one log: files, a Kafka topic, or both."""

from collections.abc import Sequence

from clicktide.config.sources import SourceConfig
from clicktide.core.errors import MissingDependencyError
from clicktide.sources.base import Partition, Source
from clicktide.sources.files import FileSource
lazy from clicktide.sources.kafka_topic import KafkaSource


class LogSource:
    """A `Source` whose partitions are those of every source of a log.

    Files are searched even if `config` names none, so that a job that moves to Kafka can rebuild its window from them.

    Args:
        config: The log's section of the pipeline file.
        required_columns: The columns that will be read.
        follow: Whether the log is still being written.

    Raises:
        MissingDependencyError: `config` names a topic, and the `kafka` extra is not installed.
        ConfigError: A Kafka setting is invalid.

    >>> source = LogSource(SourceConfig(path="orders.tsv"), ["id", "time"], follow=False)
    >>> [partition.uri for partition in source.list_partitions({}).values()]
    ['orders.tsv']
    """

    def __init__(self, config: SourceConfig, required_columns: Sequence[str], follow: bool) -> None:
        self._sources: list[Source] = [FileSource(config, required_columns, follow)]
        if config.kafka:
            try:
                self._sources.append(KafkaSource(config, required_columns))
            except ModuleNotFoundError:
                raise MissingDependencyError.from_extra("Kafka", "kafka") from None

    def list_partitions(self, known_uris: dict[str, str]) -> dict[str, Partition]:
        """Return the partitions of all sources. See `Source.list_partitions`."""
        return {**source.list_partitions(known_uris) for source in self._sources}

    def check_columns(self) -> None:
        """Raise `InputError` if any source lacks a required column."""
        for source in self._sources:
            source.check_columns()

    def list_locations(self) -> list[str]:
        """Return the files and the topic, for messages."""
        return [*source.list_locations() for source in self._sources]

    def close(self) -> None:
        """Close the connections of all sources."""
        for source in self._sources:
            source.close()
