"""A Kafka topic as a source, with one row per message. The line number of a row is its offset."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from confluent_kafka.admin import OffsetSpec

from clicktide.config.sources import SourceConfig
from clicktide.core.errors import InputError
from clicktide.formats.columns import locate_columns
from clicktide.formats.parsed_block import ParsedBlock
from clicktide.sources.base import KAFKA_SCHEME, Block, Partition, RowLocation
from clicktide.sources.kafka_client import KafkaClient, PartitionConsumer
from clicktide.sources.kafka_messages import MessageParser, detect_json_format, join_messages
from clicktide.sources.text_file import BLOCK_BYTES

BLOCK_MESSAGES = 100_000
_SAMPLE_MESSAGES = 50  # at each end of a sampled block
_MIN_SAMPLED_BLOCK_MESSAGES = 4 * _SAMPLE_MESSAGES
_MAX_CLOCK_SKEW_MS = 3_600_000  # a message's Kafka timestamp may precede its row's event time by this much


class KafkaSource:
    """A `Source` for the topic in `config`, from which `required_columns` will be read.

    A partition's ID is TOPIC@TOPIC_ID.NUMBER, so the partitions of a recreated topic are new ones.

    Raises:
        ConfigError: `kafka.start` or a `kafka.client` setting is invalid.
    """

    def __init__(self, config: SourceConfig, required_columns: Sequence[str]) -> None:
        assert config.kafka
        self._config = config
        self._required_columns = required_columns
        self._client = KafkaClient(config.kafka)
        self._parser = MessageParser(config, required_columns)
        self._partitions: dict[str, KafkaPartition] = {}

    def list_partitions(self, known_uris: dict[str, str]) -> dict[str, Partition]:
        """Return the topic's partitions by ID, and update their end offsets. See `Source.list_partitions`."""
        topic_id, partition_numbers = self._client.describe_topic()
        # The high watermarks are requested first, so that a message between the requests is not taken as uncommitted.
        high_watermarks = self._client.fetch_offsets(partition_numbers, OffsetSpec.latest(), include_uncommitted=True)
        end_offsets = self._client.fetch_offsets(partition_numbers, OffsetSpec.latest())
        partitions = {}
        for number in partition_numbers:
            partition_id = f"{self._client.topic}@{topic_id}.{number}"
            partition = self._partitions.pop(partition_id, None) or KafkaPartition(self._client, self._parser, number)
            partition.end_offset = end_offsets[number]
            partition.has_open_transaction = high_watermarks[number] > end_offsets[number]
            partitions[partition_id] = partition
        self.close()  # the partitions that remain belong to a deleted topic
        self._partitions = partitions
        return {**partitions}

    def check_columns(self) -> None:
        """Raise `InputError` if a required column is not in `config.columns`, or not in the newest JSON messages.

        A JSON message may omit a key, but a key that none of the newest has is a configuration error. A topic with too
        few messages passes. Raises `SourceUnavailableError` if the messages cannot be read.
        """
        topic = self._client.topic
        if not self._parser.is_json:
            locate_columns(f"The `columns` of {topic}", self._config.columns or (), self._required_columns)
            return
        partitions = self._partitions.values()
        json_formats = [detect_json_format(partition.read_newest_values()) for partition in partitions]
        keys = list(dict.fromkeys(key for json_format in json_formats for key in json_format.column_names))
        if keys and max(partition.end_offset for partition in partitions) >= _SAMPLE_MESSAGES:
            locate_columns(f"The topic {topic}", keys, self._required_columns)

    def list_locations(self) -> list[str]:
        """Return the topic's name, for messages."""
        return [f"the topic {self._client.topic}"]

    def close(self) -> None:
        """Close the consumer of each partition. The source stays usable."""
        for partition in self._partitions.values():
            partition.close_consumer()


class KafkaPartition(Partition):
    """A `Partition` for the partition `number` of the topic of `client`. `parser` converts its messages to rows.

    A method that contacts the brokers raises `SourceUnavailableError` if that fails.

    Attributes:
        end_offset: The offset after the last committed message, as of the last `KafkaSource.list_partitions`.
    """

    is_stream = True

    def __init__(self, client: KafkaClient, parser: MessageParser, number: int) -> None:
        self.uri = f"{KAFKA_SCHEME}{client.topic}/{number}"
        self.end_offset = 0
        self._client = client
        self._parser = parser
        self._number = number
        self._consumer = PartitionConsumer(client, number)

    def get_start(self) -> tuple[int, int]:
        """Return the first offset to read, which `kafka.start` may advance, as both the offset and the line number."""
        offset = self._fetch_start_offset()
        return offset, offset

    def locate_row(self, line: int) -> RowLocation:
        """Return the location of the message at the offset `line`."""
        return RowLocation(topic=self._client.topic, partition=self._number, offset=line)

    def get_size(self) -> int:
        """Return `end_offset`."""
        return self.end_offset

    def fetch(self, start: int, end: int | None = None, finished: bool = False) -> Block | None:
        """Return the messages at the offsets `start:end`, or the next block if `end` is None. See `Partition.fetch`.

        If retention has deleted the message at `start`, the parsed block has a `resume_time_ms`.
        """
        if end is not None and end > self.end_offset:
            raise InputError(
                f"{self.uri} is shorter than when it was last read: it ends at offset {self.end_offset}, not {end}."
            )
        if start >= self.end_offset:
            return None

        first_offset = self._consumer.seek(start)
        resume_time_ms = None
        if first_offset > start:
            resume_time_ms = self._parser.find_first_time_ms(self._read_sample(first_offset))
            self._consumer.seek(first_offset)

        if end is None:
            max_end = min(self.end_offset, first_offset + BLOCK_MESSAGES)
            values, offsets, block_end = self._consumer.read_messages(max_end, max_bytes=BLOCK_BYTES)
        else:
            values, offsets, block_end = self._consumer.read_messages(end)
        relative_offsets = offsets - start

        def parse_messages(columns: Sequence[str]) -> ParsedBlock:
            parsed_block = self._parser.parse(values, relative_offsets, block_end - start, columns)
            return replace(parsed_block, resume_time_ms=resume_time_ms)

        return Block(start, block_end, parse_messages)

    def sample_block(self, start: int) -> Block | None:
        """Return the block at `start`, with a `parse` that returns only its first and last messages.

        The result is None for the last block, and if retention has deleted `start`. See `Partition.sample_block`.
        """
        if start + _MIN_SAMPLED_BLOCK_MESSAGES >= self.end_offset:
            return None
        if self._consumer.seek(start) > start:
            return None
        head = self._read_sample(start)
        if not head:
            return None
        estimated_message_count = BLOCK_BYTES * len(head) // len(join_messages(head))
        end = start + min(BLOCK_MESSAGES, estimated_message_count + 2 * _SAMPLE_MESSAGES)
        if end >= self.end_offset:
            return None
        sample = head + self._read_sample(end - _SAMPLE_MESSAGES)
        parse_sample = partial(self._parser.parse, sample, np.arange(len(sample)), len(sample))
        return Block(start, end, parse_sample, sample_weight=(end - start) / len(sample))

    def compute_checksum(self, end: int) -> int | None:
        """Return 0 for any `end`, because messages cannot be rewritten."""
        return 0

    def get_earliest_offset(self) -> int:
        """Return the offset of the oldest retained message."""
        return self._client.fetch_offset(self._number, OffsetSpec.earliest())

    def find_retention_start_ms(self) -> int:
        """Return the time of the oldest retained row, or 0 if no message was deleted or `kafka.start` is later."""
        earliest_offset = self.get_earliest_offset()
        if not earliest_offset or self._fetch_start_offset() > earliest_offset:
            return 0
        first_time_ms = self._parser.find_first_time_ms(self._read_sample(earliest_offset), include_skipped=True)
        return first_time_ms if first_time_ms > self._parser.start_time_ms else 0

    def read_newest_values(self) -> list[bytes | None]:
        """Return the values of the last few messages."""
        if not self.end_offset:
            return []
        return self._read_sample(max(self.end_offset - _SAMPLE_MESSAGES, 0))

    def close(self) -> None:
        """Do nothing. The consumer stays open, because each poll of a live topic would otherwise reconnect."""

    def close_consumer(self) -> None:
        """Close the consumer's connection. The next read opens another."""
        self._consumer.close()

    def _fetch_start_offset(self) -> int:
        min_timestamp_ms = self._parser.start_time_ms - _MAX_CLOCK_SKEW_MS
        if min_timestamp_ms <= 0:
            return self.get_earliest_offset()
        offset = self._client.fetch_offset(self._number, OffsetSpec.for_timestamp(min_timestamp_ms))
        return self.end_offset if offset < 0 else offset  # it is negative if every message is older

    def _read_sample(self, start: int) -> list[bytes | None]:
        first_offset = self._consumer.seek(start)
        values, _, _ = self._consumer.read_messages(min(first_offset + _SAMPLE_MESSAGES, self.end_offset))
        return values
