"""The protocols through which the reader accesses any storage that contains a log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypedDict

from clicktide.core.errors import InputError
from clicktide.formats.parsed_block import ParsedBlock

KAFKA_SCHEME = "kafka://"  # the prefix of the URI of a topic's partition
FINGERPRINT_LENGTH = 16  # hexadecimal digits of the hash that identifies a file


class FileRotatedError(Exception):
    """The path no longer refers to the same file, which was rotated, truncated or deleted. List the partitions again.

    It is a signal to the reader and not a failure, so handlers of `ClicktideError` must not catch it.
    """


class IncompleteFileError(InputError):
    """A Parquet or compressed file is truncated or corrupt. In a live log, its writer may not have finished it yet."""


@dataclass
class Block:
    """Complete rows that are fetched but not parsed, so that parsing can run on another thread.

    Attributes:
        start: The offset of the first row.
        end: The offset after the last row.
        parse: Takes the names of columns, and returns those columns of the rows.
        is_unterminated: Whether the block is a last line without a newline, which may still grow.
        sample_weight: For a block from `sample_block`, the number of rows that each parsed row represents. Otherwise 0.
    """

    start: int
    end: int
    parse: Callable[[Sequence[str]], ParsedBlock]
    is_unterminated: bool = False
    sample_weight: float = 0


class RowLocation(TypedDict, total=False):
    """The location of a row: a file and a line, or a topic, a partition and an offset."""

    file: str
    line: int
    topic: str
    partition: int
    offset: int


class Partition(Protocol):
    """An append-only sequence of rows. Offsets count bytes of text, rows of a table, or Kafka messages.

    The defaults are those of storage that has no transactions and never deletes the start of a partition.

    Attributes:
        uri: The partition's name in messages.
        is_stream: Whether rows are written as events occur, so that a live job need not scan the backlog's timestamps.
        has_open_transaction: Whether rows follow the readable ones that their writer has not committed yet.
    """

    uri: str
    is_stream: bool = False
    has_open_transaction: bool = False

    def get_start(self) -> tuple[int, int]:
        """Return the offset and the line number of the first row."""

    def locate_row(self, line: int) -> RowLocation:
        """Return the location of the row with the line number `line`, for the file of rejected rows."""

    def get_size(self) -> int:
        """Return a size that changes whenever there is more to read. It is not necessarily an offset."""

    def fetch(self, start: int, end: int | None = None, finished: bool = False) -> Block | None:
        """Return a block of rows, or None if there is no complete row at `start`.

        Args:
            start: The offset of the first row.
            end: The offset after the last row. If None, the partition chooses the size of the block.
            finished: Whether the writer has finished, so that a last line without a newline is a row.

        Raises:
            FileRotatedError: The file was rotated, truncated or deleted.
            InputError: The data is corrupt, or ends before `end`.
            SourceUnavailableError: The storage cannot be reached.

        The block's `parse` can also raise these errors, because a partition may defer reading until then.
        """

    def sample_block(self, start: int) -> Block | None:
        """Return the block at the offset `start`, with a `parse` that returns only a few of its first and last rows.

        The result is None if that block is not full or cannot be sampled. The errors are those of `fetch`.
        """

    def compute_checksum(self, end: int) -> int | None:
        """Return the `checksum` of a parsed block that ends at the offset `end`, or None if the partition is shorter.

        The errors are those of `fetch`.
        """

    def get_earliest_offset(self) -> int:
        """Return the offset before which retention has deleted all rows."""
        return 0

    def find_retention_start_ms(self) -> int:
        """Return the time of the first row if retention has deleted earlier ones that a new job would read, or 0."""
        return 0

    def close(self) -> None:
        """Release the buffers and streams that were kept for the next read. The partition stays usable."""


class Source(Protocol):
    """One kind of storage that holds partitions of a log, such as a set of files or a Kafka topic."""

    def list_partitions(self, known_uris: dict[str, str]) -> dict[str, Partition]:
        """Return the current partitions by stable ID, which has the form STEM.NUMBER.

        Args:
            known_uris: The last URI of each partition that the job knows, by ID. A source may use them to find
                partitions that have moved, and ignores those of other sources.

        Raises:
            InputError: A partition cannot be opened.
            SourceUnavailableError: The storage cannot be reached.
        """

    def check_columns(self) -> None:
        """Raise `InputError` if the partitions that were last listed lack a required column."""

    def list_locations(self) -> list[str]:
        """Return where the source looks for rows, for messages."""

    def close(self) -> None:
        """Close any connections. The source stays usable."""
