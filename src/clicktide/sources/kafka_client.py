"""Request a Kafka topic's partitions, offsets and messages. No offset is ever committed to a broker."""

import os
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import numpy as np
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from clicktide.config.sources import ENVIRONMENT_VARIABLE_PATTERN, KafkaConfig
from clicktide.core.arrays import Array
from clicktide.core.errors import ConfigError, SourceUnavailableError

REQUEST_TIMEOUT_SECONDS = 10
_POLL_TIMEOUT_SECONDS = 0.02
_MAX_POLL_MESSAGES = 5000
_NO_OFFSET = -1

# The `kafka.client` settings take precedence over the defaults, but not over the overrides.
_CLIENT_DEFAULTS = {"client.id": "clicktide", "log_level": 0, "reconnect.backoff.max.ms": 1000}
_CONSUMER_DEFAULTS = {
    "group.id": "clicktide",
    "queued.max.messages.kbytes": 8192,
    "fetch.queue.backoff.ms": 2,  # the default of a second starves a reader with a small queue
    "fetch.wait.max.ms": 50,
}
_CONSUMER_OVERRIDES = {"enable.auto.commit": False, "auto.offset.reset": "error", "enable.partition.eof": False}


class KafkaClient:
    """The connection to the brokers of the topic that `config` names.

    Raises:
        ConfigError: A `kafka.client` setting is invalid, or refers to an environment variable that is not set.
    """

    def __init__(self, config: KafkaConfig) -> None:
        self.topic = config.topic
        self._servers = config.brokers if isinstance(config.brokers, str) else ",".join(config.brokers)
        settings = _CLIENT_DEFAULTS | {"bootstrap.servers": self._servers} | config.client
        self._settings = {key: _expand_environment_variables(key, str(value)) for key, value in settings.items()}
        self._last_connection_error = ""
        try:
            self._admin = AdminClient(self._settings | {"error_cb": self._record_connection_error})
        except KafkaException as error:
            raise ConfigError(
                f"Invalid `kafka.client` settings for the topic {self.topic}: {error.args[0].str()}"
            ) from None

    def describe_topic(self) -> tuple[str, list[int]]:
        """Return the topic's ID, which changes if the topic is recreated, and its partition numbers.

        Raises:
            SourceUnavailableError: The brokers cannot be reached, or the topic does not exist.
        """
        with self.translate_errors():
            topics = TopicCollection([self.topic])
            futures = self._admin.describe_topics(topics, request_timeout=REQUEST_TIMEOUT_SECONDS)
            description = futures[self.topic].result()
        return str(description.topic_id), [partition.id for partition in description.partitions]

    def fetch_offsets(
        self, partition_numbers: list[int], offset_spec: OffsetSpec, include_uncommitted: bool = False
    ) -> dict[int, int]:
        """Return the offset that `offset_spec` selects in each of `partition_numbers`.

        Unless `include_uncommitted` is set, a partition ends where its first open transaction starts.

        Raises:
            SourceUnavailableError: The request failed.
        """
        isolation_level = IsolationLevel.READ_UNCOMMITTED if include_uncommitted else IsolationLevel.READ_COMMITTED
        with self.translate_errors():
            futures = self._admin.list_offsets(
                {TopicPartition(self.topic, number): offset_spec for number in partition_numbers},
                isolation_level=isolation_level,
                request_timeout=REQUEST_TIMEOUT_SECONDS,
            )
            return {topic_partition.partition: future.result().offset for topic_partition, future in futures.items()}

    def fetch_offset(self, partition_number: int, offset_spec: OffsetSpec) -> int:
        """Return the result of `fetch_offsets` for `partition_number` alone."""
        return self.fetch_offsets([partition_number], offset_spec)[partition_number]

    def create_consumer(self) -> Consumer:
        """Return a new consumer with no assigned partition. The caller must close it."""
        return Consumer(_CONSUMER_DEFAULTS | self._settings | _CONSUMER_OVERRIDES)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert a `KafkaException` to a `SourceUnavailableError` that also names the last connection error."""
        try:
            yield
        except KafkaException as error:
            self._admin.poll(0)  # runs the pending calls of `_record_connection_error`
            cause = f"{error.args[0].str()}. {self._last_connection_error}".strip()
            self._last_connection_error = ""
            raise SourceUnavailableError(
                f"Cannot read the Kafka topic {self.topic} at {self._servers}: {cause}"
            ) from None

    def _record_connection_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # it would replace the error that names the cause
            self._last_connection_error = error.str()


class PartitionConsumer:
    """Read the partition `partition_number` of the topic of `client`, from any offset.

    Each partition has a separate consumer, because partitions are read in event-time order and not in arrival order.
    """

    def __init__(self, client: KafkaClient, partition_number: int) -> None:
        self._client = client
        self._topic_partition = TopicPartition(client.topic, partition_number)
        self._consumer: Consumer | None = None
        self._next_offset = _NO_OFFSET
        self._buffered_messages: list[Message] = []  # consumed, but beyond the `end` of the last read

    def seek(self, offset: int) -> int:
        """Move to `offset`, or to the earliest remaining offset if retention has deleted it. Return the new offset.

        Raises:
            SourceUnavailableError: The earliest offset cannot be requested.
        """
        if offset == self._next_offset:
            return offset
        partition_number = self._topic_partition.partition
        offset = max(offset, self._client.fetch_offset(partition_number, OffsetSpec.earliest()))
        self._consumer = self._consumer or self._client.create_consumer()
        self._consumer.assign([TopicPartition(self._client.topic, partition_number, offset)])
        self._next_offset = offset
        self._buffered_messages = []
        return offset

    def read_messages(self, end: int, max_bytes: float = np.inf) -> tuple[list[bytes | None], Array, int]:
        """Read from the current offset up to `end`, or until the values total `max_bytes`. Call `seek` first.

        Returns:
            The value of each message, the offset of each message, and the offset at which the next read starts.

        Raises:
            SourceUnavailableError: The consumer reported an error, or made no progress for `REQUEST_TIMEOUT_SECONDS`.
        """
        values: list[bytes | None] = []
        offset_arrays = [np.empty(0, np.int64)]
        total_bytes = 0
        last_progress_time = time.monotonic()
        with self._client.translate_errors():
            while self._next_offset < end and total_bytes < max_bytes:
                previous_offset = self._next_offset
                messages = self._poll_messages(end)
                if messages:
                    offset_arrays.append(_get_offsets(messages))
                    values += map(Message.value, messages)
                    total_bytes += sum(map(len, messages))
                if self._next_offset > previous_offset:
                    last_progress_time = time.monotonic()
                elif time.monotonic() - last_progress_time > REQUEST_TIMEOUT_SECONDS:
                    partition_number = self._topic_partition.partition
                    reason = f"partition {partition_number} returned no message for {REQUEST_TIMEOUT_SECONDS} s"
                    self._abort_read(KafkaError(KafkaError._TIMED_OUT, reason))
        return values, np.concatenate(offset_arrays), min(self._next_offset, end)

    def close(self) -> None:
        """Close the connection. The next `seek` opens another."""
        if self._consumer is not None:
            self._consumer.close()
        self._consumer = None
        self._next_offset = _NO_OFFSET

    def _poll_messages(self, end: int) -> list[Message]:
        """Return the next messages before the offset `end`, which may be none, and advance the current offset."""
        assert self._consumer is not None
        max_messages = min(end - self._next_offset, _MAX_POLL_MESSAGES)
        messages = self._buffered_messages or self._consumer.consume(max_messages, _POLL_TIMEOUT_SECONDS)
        if error := next(filter(None, map(Message.error, messages)), None):
            self._abort_read(error)

        end_index = bisect_left(messages, end, key=Message.offset)
        self._buffered_messages = messages[end_index:]
        messages = messages[:end_index]
        if self._buffered_messages:
            self._next_offset = end
        elif messages:
            self._next_offset = max(self._next_offset, messages[-1].offset() + 1)
        else:
            # Transactions and compaction leave offsets without a message. Only the consumer's position passes those.
            position = self._consumer.position([self._topic_partition])[0].offset
            self._next_offset = max(self._next_offset, position)
        return messages

    def _abort_read(self, error: KafkaError) -> NoReturn:
        self._next_offset = _NO_OFFSET  # so that the next `seek` assigns the partition again
        raise KafkaException(error)


def _get_offsets(messages: list[Message]) -> Array:
    first_offset = messages[0].offset()
    last_offset = messages[-1].offset()
    if last_offset - first_offset < len(messages):  # they are consecutive, which saves a call for each message
        return np.arange(first_offset, last_offset + 1)
    return np.array([*map(Message.offset, messages)])


def _expand_environment_variables(key: str, value: str) -> str:
    """Replace each `${NAME}` in `value`, which is that of the setting `key`."""
    for name in ENVIRONMENT_VARIABLE_PATTERN.findall(value):
        if name not in os.environ:
            raise ConfigError(
                f"The Kafka setting {key} needs the environment variable {name}, which is not set in this process."
            )
    return ENVIRONMENT_VARIABLE_PATTERN.sub(lambda match: os.environ[match[1]], value)
