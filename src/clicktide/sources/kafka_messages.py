"""Parse the values of Kafka messages as the rows of a log, with one row per message."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from clicktide.config.sources import SourceConfig
from clicktide.core.arrays import Array
from clicktide.formats.delimited import DelimitedFormat
from clicktide.formats.delimited_detection import detect_delimited_format
from clicktide.formats.json_lines import JsonLinesFormat
from clicktide.formats.parsed_block import MAX_ROW_BYTES, ParsedBlock
from clicktide.formats.raw_table import RawTable
from clicktide.formats.timestamps import INVALID_TIME, parse_time_option, parse_timestamps

# A block's format is detected from its first messages, within both of these limits.
_MAX_DETECTION_MESSAGES = 50
_MAX_DETECTION_BYTES = 1 << 16

_EMPTY_MESSAGE_TEXT = b"(an empty message)"  # a blank line would be skipped, but this one is rejected and counted


class MessageParser:
    """Parse the messages of the topic in `config`, from which `required_columns` will be read.

    Attributes:
        is_json: Whether a message is a JSON object. Otherwise it is a delimited row of `config.columns`.
        start_time_ms: The time of `kafka.start`, or 0 if that is not set. Earlier rows are discarded.

    Raises:
        ConfigError: `kafka.start` is not a time.

    >>> from clicktide.config.sources import KafkaConfig
    >>> parser = MessageParser(SourceConfig(kafka=KafkaConfig(brokers="broker:9092", topic="clicks")), ["id"])
    >>> block = parser.parse([b'{"id": "a"}', None], np.array([0, 2]), offset_count=3, columns=["id"])
    >>> block.table["id"].to_list(), list(block.line_errors)
    (['a'], [2])
    """

    def __init__(self, config: SourceConfig, required_columns: Sequence[str]) -> None:
        assert config.kafka
        self._config = config
        self._required_columns = required_columns
        self._topic = config.kafka.topic
        self.is_json = config.kafka.format == "json" or not config.columns
        self.start_time_ms = 0
        if config.kafka.start:
            self.start_time_ms = parse_time_option(config.kafka.start, config.timezone, "kafka.start")

    def parse(
        self, values: list[bytes | None], relative_offsets: Array, offset_count: int, columns: Sequence[str]
    ) -> ParsedBlock:
        """Return a block whose line indices are `relative_offsets`.

        Args:
            values: The value of each message.
            relative_offsets: The offset of each message from the start of the block.
            offset_count: The number of offsets that the block spans, including those without a message.
            columns: The columns to return. They must include the time column if `kafka.start` is set.

        Raises:
            InputError: The messages are delimited, and a column is missing or the unit of the times is ambiguous.
        """
        data = join_messages(values)
        block = self._detect_format(values, data).parse(data, columns)
        table = block.table
        message_indices = block.line_indices
        if self.start_time_ms:
            times_ms = self._parse_times(table)
            is_before_start = times_ms < self.start_time_ms
            if is_before_start.any():
                is_kept = ~is_before_start | (times_ms == INVALID_TIME)  # invalid rows must still be rejected
                table = RawTable.from_frame(pl.DataFrame([table[name] for name in columns]).filter(is_kept))
                message_indices = message_indices[is_kept]

        def get_message_text(relative_offset: int) -> str:
            return block.get_line_text(int(relative_offsets.searchsorted(relative_offset)))

        return ParsedBlock(
            table,
            relative_offsets[message_indices],
            line_count=offset_count,
            get_line_text=get_message_text,
            line_errors={int(relative_offsets[index]): reason for index, reason in block.line_errors.items()},
        )

    def find_first_time_ms(self, values: list[bytes | None], include_skipped: bool = False) -> int:
        """Return the first valid event time in the message `values`, or 0 if there is none.

        Rows before `kafka.start` count only with `include_skipped`.
        """
        columns = [self._config.time]
        if include_skipped:
            data = join_messages(values)
            block = self._detect_format(values, data).parse(data, columns)
        else:
            block = self.parse(values, np.arange(len(values)), len(values), columns)
        times_ms = self._parse_times(block.table)
        valid_times_ms = times_ms[times_ms != INVALID_TIME]
        return int(valid_times_ms[0]) if len(valid_times_ms) else 0

    def _detect_format(self, values: list[bytes | None], data: bytes) -> DelimitedFormat | JsonLinesFormat:
        if self.is_json:
            return detect_json_format(values[:_MAX_DETECTION_MESSAGES])
        lines = data[:_MAX_DETECTION_BYTES].split(b"\n")[:_MAX_DETECTION_MESSAGES]
        head_lines = [line.decode(errors="replace") for line in lines]
        delimited_format = detect_delimited_format(self._topic, head_lines, self._config, self._required_columns)
        return replace(delimited_format, max_quoted_lines=1)  # a quoted value cannot continue in the next message

    def _parse_times(self, table: RawTable) -> Array:
        return parse_timestamps(table[self._config.time], self._config.time_format, self._config.timezone)


def join_messages(values: list[bytes | None]) -> bytes:
    """Return the message `values` as text with exactly one line for each.

    >>> join_messages([b"a\\nb", None])
    b'a b\\n(an empty message)\\n'
    """
    if all(values):
        joined = b"\n".join(values)  # type: ignore[arg-type]
        if joined.count(b"\n") == len(values) - 1:
            return joined + b"\n"
    # A line break is white space in JSON. One byte over the limit is enough for a row to be rejected.
    lines = ((value or b"").strip(b"\r\n")[: MAX_ROW_BYTES + 1].replace(b"\n", b" ") for value in values)
    return b"\n".join(line or _EMPTY_MESSAGE_TEXT for line in lines) + b"\n"


def detect_json_format(values: list[bytes | None]) -> JsonLinesFormat:
    """Return the format with the keys of those message `values` that are JSON objects."""
    return JsonLinesFormat.from_lines([value.decode(errors="replace") for value in values if value])
