"""A pair of Kafka topics that hold an impression log and a click log."""

import time
import uuid
from itertools import cycle

from confluent_kafka.admin import NewPartitions

from clicktide.config.sources import CLICKS, IMPRESSIONS


class LogTopics:
    """Two topics on the `KafkaBroker` `kafka`, with rows as JSON or, if `is_delimited`, as tab-separated text.

    `names` has each log's topic. `send_logs` writes to `active_partitions`.
    """

    def __init__(self, kafka, partition_count, is_delimited):
        self.names = {log_name: f"{log_name}-{uuid.uuid4().hex[:8]}" for log_name in (IMPRESSIONS, CLICKS)}
        self.active_partitions = range(partition_count)
        self.producer = kafka.create_producer()
        self._kafka = kafka
        self._is_delimited = is_delimited
        self._columns = {}

    @classmethod
    def create(cls, kafka, partition_count=1, is_delimited=False):
        topics = cls(kafka, partition_count, is_delimited)
        for name in topics.names.values():
            kafka.create_topic(name, partition_count)
        return topics

    def add_partitions(self, total_count):
        requests = [NewPartitions(name, total_count) for name in self.names.values()]
        for future in self._kafka.admin.create_partitions(requests).values():
            future.result()
        for name in self.names.values():  # listing also refreshes the producer's metadata
            while len(self.producer.list_topics(name).topics[name].partitions) < total_count:
                time.sleep(0.05)

    def encode_messages(self, rows):
        text = rows.write_csv(separator="\t", include_header=False) if self._is_delimited else rows.write_ndjson()
        return text.encode().splitlines()

    def send_logs(self, *logs, flush=True):
        """Send the impressions and the clicks to the active partitions, round-robin. None skips a log."""
        for (log_name, topic), rows in zip(self.names.items(), logs, strict=True):
            if rows is not None:
                self._columns[log_name] = rows.columns
                for message, partition in zip(self.encode_messages(rows), cycle(self.active_partitions)):
                    self.producer.produce(topic, message, partition=partition)
        self.producer.flush(-1 if flush else 0)
        return self

    def build_settings(self, **kafka_settings):
        """Return the two logs' sections of a pipeline file."""
        sections = {}
        for log_name, topic in self.names.items():
            sections[log_name] = {"kafka": {"brokers": self._kafka.address, "topic": topic} | kafka_settings}
            if self._is_delimited:
                sections[log_name]["columns"] = self._columns[log_name]
        return sections
