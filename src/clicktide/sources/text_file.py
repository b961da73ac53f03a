"""A delimited or JSON Lines file as a partition. It may be compressed, and may still be growing."""

import codecs
import hashlib
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from clicktide.config.sources import SourceConfig
from clicktide.core.errors import InputError
from clicktide.formats.delimited import DelimitedFormat
from clicktide.formats.delimited_detection import detect_delimited_format
from clicktide.formats.json_lines import JsonLinesFormat
from clicktide.formats.parsed_block import ParsedBlock
from clicktide.sources.base import FINGERPRINT_LENGTH, Block, FileRotatedError, Partition, RowLocation
from clicktide.sources.text_reader import TextReader

type TextFormat = DelimitedFormat | JsonLinesFormat

BLOCK_BYTES = 16 << 20
SAMPLE_BYTES = 16 << 10  # at each end of a sampled block
_MAX_CHECKSUM_BYTES = 256

# The format is detected from the head of the file, within both of these limits.
_HEAD_BYTES = 2 << 20
_MAX_DETECTION_LINES = 1000

_ZIP_MAGIC = b"PK\x03\x04"
_JSON_DOCUMENT_PATTERN = rb'\s*(\[\s*\{|\{\s*\n\s*")'  # an array of objects, or an indented object
_JSON_DOCUMENT_PREFIX_BYTES = 1000


class TextFile(Partition):
    """A `Partition` for a text file. Offsets count bytes of the UTF-8 text, so compressing the file keeps them valid.

    Args:
        path: The file.
        magic: Its first four bytes.
        config: The settings that describe its format.
        required_columns: The columns that will be read.
        finished: Whether the writer has finished, so that a last line without a newline is a row.

    Attributes:
        text_format: The detected format, or None if the file is blank.
        fingerprint: A hash of the first row and the header's length, or None if the file has no row.

    Raises:
        InputError: The file is not a log with one row per line, or its format cannot be detected.
        FileRotatedError: The file no longer exists.

    >>> file = TextFile(Path("orders.tsv"), b"id\\tt", SourceConfig(), ["total"], finished=True)
    >>> start, _ = file.get_start()
    >>> file.fetch(start).parse(["total"]).table["total"][:2].to_list()
    ['14.3', '0.3']
    """

    def __init__(
        self, path: Path, magic: bytes, config: SourceConfig, required_columns: Sequence[str], finished: bool
    ) -> None:
        self.uri = str(path)
        self.text_format: TextFormat | None = None
        self.fingerprint: str | None = None
        self._path = path
        self._reader = TextReader(path, magic, config.encoding, chunk_bytes=BLOCK_BYTES)
        self._start_offset = 0
        self._first_line = 1
        if magic == _ZIP_MAGIC:
            raise InputError(f"{path} is a workbook or a zip archive. Save it as CSV, or extract it.")

        head = self._read_head()
        bom_size = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        head_lines = self._split_head(head, bom_size, finished)
        if not any(line.strip() for line in head_lines):
            return
        self.text_format = _detect_text_format(self.uri, head_lines, config, required_columns)

        header_line_count = self.text_format.header_line_count
        self._start_offset = bom_size + sum(len(line) + 1 for line in head_lines[:header_line_count])
        self._first_line = header_line_count + 1
        if first_row := next((line.strip() for line in head_lines[header_line_count:] if line.strip()), None):
            identity = b"%d:%s" % (self._start_offset, first_row)
            self.fingerprint = hashlib.sha256(identity).hexdigest()[:FINGERPRINT_LENGTH]
            first_row_end = head.index(first_row, self._start_offset) + len(first_row)
            self._reader.expected_prefix = head[:first_row_end]

    @property
    def column_names(self) -> list[str]:
        """The names in the header or the keys of the first rows. It is empty if the file is blank."""
        return list(self.text_format.column_names) if self.text_format else []

    def is_same_file(self) -> bool:
        """Return whether the file at the path still has the same header and first row. It may have grown."""
        if not self.fingerprint:
            return False
        self.close()
        try:
            self._reader.read_range(0, 1)
        except FileRotatedError:
            return False
        return True

    def get_start(self) -> tuple[int, int]:
        """Return the offset and the line number that follow the header."""
        return self._start_offset, self._first_line

    def locate_row(self, line: int) -> RowLocation:
        """Return the location of the row with the line number `line`."""
        return RowLocation(file=self.uri, line=line)

    def get_size(self) -> int:
        """Return the file's size on disk in bytes. Raises `FileRotatedError` if it no longer exists."""
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            raise FileRotatedError from None

    def fetch(self, start: int, end: int | None = None, finished: bool = False) -> Block | None:
        """Return the rows in the bytes `start:end`, or the next block if `end` is None. See `Partition.fetch`."""
        if end is None:
            return self._fetch_next_block(start, finished)
        if self._reader.is_sequential:
            return Block(start, end, partial(self._parse_bytes, self._read_exactly(start, end)))
        # The thread that parses the bytes also reads them, so that they are still in its cache.
        return Block(start, end, lambda columns: self._parse_bytes(self._read_exactly(start, end), columns))

    def sample_block(self, start: int) -> Block | None:
        """Return the block at `start`, with a `parse` that returns the rows within `SAMPLE_BYTES` of its two ends.

        A file that is read sequentially cannot be sampled. See `Partition.sample_block`.
        """
        assert self.text_format
        if self._reader.is_sequential or start + BLOCK_BYTES >= self.get_size():
            return None
        tail_start = start + BLOCK_BYTES - SAMPLE_BYTES
        head = self._reader.read_range(start, SAMPLE_BYTES)
        tail = self._reader.read_range(tail_start, SAMPLE_BYTES)
        tail_size = tail.rfind(b"\n") + 1
        if not tail_size or not _is_row_boundary(self.text_format, tail, tail_size):
            return None
        sample = head[: head.rfind(b"\n") + 1] + tail[tail.find(b"\n") + 1 : tail_size]
        end = tail_start + tail_size
        sample_weight = (end - start) / max(len(sample), 1)
        return Block(start, end, partial(self._parse_bytes, sample), sample_weight=sample_weight)

    def compute_checksum(self, end: int) -> int | None:
        """Return the checksum of the line that ends at the byte `end`. See `Partition.compute_checksum`."""
        start = max(end - _MAX_CHECKSUM_BYTES, self._start_offset)
        data = self._reader.read_range(start, end - start)
        return _compute_last_line_checksum(data) if len(data) == end - start else None

    def close(self) -> None:
        """Release the stream of a file that is read sequentially. The partition stays usable."""
        self._reader.close()

    def _read_head(self) -> bytes:
        """Return the first `_HEAD_BYTES` of the text, and configure the reader for its line endings."""
        head = self._reader.read_range(0, _HEAD_BYTES)
        self._reader.close()
        if b"\n" not in head and b"\r" in head[:-1]:  # Excel's "CSV (Macintosh)"
            self._reader.has_cr_endings = True
            return head.replace(b"\r", b"\n")
        return head

    def _split_head(self, head: bytes, bom_size: int, finished: bool) -> list[bytes]:
        """Return the complete lines of `head`, after its byte-order mark of `bom_size` bytes."""
        text = head[bom_size:]
        if re.match(_JSON_DOCUMENT_PATTERN, text[:_JSON_DOCUMENT_PREFIX_BYTES]):
            raise InputError(
                f"{self.uri} is one JSON document, but a log must have one object per line. Convert it: jq -c '.[]'"
            )
        *lines, unterminated_line = text.split(b"\n")
        is_entire_file = len(head) < _HEAD_BYTES
        if not lines and not is_entire_file:
            raise InputError(
                f"{self.uri} has no line ending in its first {_HEAD_BYTES >> 20} MB. A log must have one row per line."
            )
        if finished and is_entire_file:
            lines.append(unterminated_line)
        return lines

    def _fetch_next_block(self, start: int, finished: bool) -> Block | None:
        assert self.text_format
        data = self._reader.read_range(start, BLOCK_BYTES)
        is_last_block = len(data) < BLOCK_BYTES
        block_size = data.rfind(b"\n") + 1
        if not block_size and not is_last_block:
            raise InputError(
                f"{self.uri}: the line at byte {start} is longer than the limit of {BLOCK_BYTES >> 20} MB."
            )
        is_end_of_file = finished and is_last_block and block_size == len(data)
        if not is_end_of_file:
            block_size = self.text_format.find_row_boundary(data, block_size)
        if block_size:
            return Block(start, start + block_size, partial(self._parse_bytes, data[:block_size]))
        if data and finished:
            return Block(start, start + len(data), partial(self._parse_bytes, data), is_unterminated=True)
        return None

    def _parse_bytes(self, data: bytes, columns: Sequence[str]) -> ParsedBlock:
        assert self.text_format
        return replace(self.text_format.parse(data, columns), checksum=_compute_last_line_checksum(data))

    def _read_exactly(self, start: int, end: int) -> bytes:
        data = self._reader.read_range(start, end - start)
        if len(data) < end - start:
            raise InputError(f"{self.uri} is shorter than when it was last read: it ends before byte {end}.")
        return data


def _compute_last_line_checksum(data: bytes) -> int:
    suffix = data[-_MAX_CHECKSUM_BYTES:]
    return zlib.crc32(suffix[suffix.rfind(b"\n", 0, -1) + 1 :])


def _detect_text_format(
    uri: str, head_lines: list[bytes], config: SourceConfig, required_columns: Sequence[str]
) -> TextFormat:
    """A file is JSON Lines if `config` lists no columns, and at least half of its non-blank lines start with `{`."""
    lines = [line.decode(errors="replace") for line in head_lines[:_MAX_DETECTION_LINES]]
    first_characters = [line.lstrip()[:1] for line in lines if line.strip()]
    if config.columns is None and first_characters.count("{") * 2 >= len(first_characters):
        return JsonLinesFormat.from_lines(lines)
    return detect_delimited_format(uri, lines, config, required_columns)


def _is_row_boundary(text_format: TextFormat, fragment: bytes, offset: int) -> bool:
    """Return whether `offset` is outside quoted values, whether or not `fragment` itself starts inside one."""
    if text_format.find_row_boundary(b'"' + fragment, offset + 1) <= offset:
        return False
    return text_format.find_row_boundary(fragment, offset) >= offset
