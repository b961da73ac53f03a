"""The `impressions` and `clicks` sections of the pipeline file: the location and the format of a log."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from clicktide.config.base import ConfigSection, Scalar, normalize_column_name

IMPRESSIONS = "impressions"
CLICKS = "clicks"

# `${NAME}` in a Kafka client setting. It is expanded from the environment of the process that connects.
ENVIRONMENT_VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
# One ASCII character other than a double quote or a line break, from one to eight times.
_SEPARATOR_PATTERN = re.compile(r'([^"\r\n\x80-\U0010ffff])\1{0,7}')

type RowFilter = dict[str, Scalar | list[Scalar]]


class KafkaConfig(ConfigSection):
    """The `kafka` section of a log.

    Attributes:
        brokers: The bootstrap brokers, as comma-separated text or as a list. Required.
        topic: The topic to read. Required.
        format: The message format. Each message is one row in UTF-8. Default: `delimited` if the log has `columns`,
            otherwise `json`.
        start: A timestamp. Earlier rows are skipped and are not counted. Default: the oldest message.
        client: Settings for librdkafka, in which `${NAME}` is an environment variable. Default: none.
    """

    brokers: str | list[str]
    topic: Annotated[str, Meta(pattern=r"^[\w.-]{1,249}$")]
    format: Literal["json", "delimited"] | None = None
    start: str | None = None
    client: dict[str, Scalar] = {}


class SourceConfig(ConfigSection):
    """One log. In a pipeline, it needs `path`, `kafka` or both.

    Attributes:
        path: A file, glob or directory, or a list of them. Default: no files.
        kafka: A Kafka topic. Default: no topic.
        id: The column of the join key. Default: `id`.
        time: The column of event timestamps. Default: `time`.
        time_format: `s`, `ms`, `us`, `ns`, `excel`, or a pattern such as `%d/%m/%Y %H:%M` or `yyyyMMddHHmmssSSS`.
            Default: detected.
        timezone: The time zone of timestamps that do not state one. Default: `UTC`.
        columns: The column names of a file without a header. Default: read from the header.
        separator: One ASCII character, alone or repeated. Default: detected among tab, `,`, `;` and `|`.
        decimal: The decimal mark. Default: detected.
        encoding: Any text encoding that Python supports. Default: `utf-8`.
        where: A row filter, which maps columns to their accepted value or values. Default: all rows are accepted.
        heartbeat: The ID that marks heartbeat rows. Default: `heartbeat`.

    Raises:
        ValueError: `separator` is invalid.

    >>> source = SourceConfig(path="logs/*.tsv", id="Bid ID")
    >>> source.patterns, source.id
    (['logs/*.tsv'], 'bid_id')
    """

    path: str | list[str] = []
    kafka: KafkaConfig | None = None
    id: str = "id"
    time: str = "time"
    time_format: str | None = None
    timezone: str = "UTC"
    columns: list[str] | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    where: RowFilter = {}
    heartbeat: str = "heartbeat"

    def __post_init__(self) -> None:
        if self.separator is not None and not _SEPARATOR_PATTERN.fullmatch(self.separator):
            raise ValueError(f"`separator` is {self.separator!r}, and must be one ASCII character, alone or repeated")
        self.id = normalize_column_name(self.id)
        self.time = normalize_column_name(self.time)
        self.where = {normalize_column_name(name): values for name, values in self.where.items()}

    @property
    def patterns(self) -> list[str]:
        """`path` as a list."""
        return [self.path] if isinstance(self.path, str) else self.path
