"""Read byte ranges of a file's text as UTF-8, whatever its compression, encoding and line endings."""

import codecs
import os
from pathlib import Path

import pyarrow as pa

from clicktide.core.errors import InputError
from clicktide.sources.base import FileRotatedError, IncompleteFileError

_COMPRESSION_BY_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}


class TextReader:
    """Random access to the UTF-8 text of a file. Offsets count bytes after decompression and transcoding.

    Args:
        path: The file.
        magic: Its first bytes, which identify gzip and zstd compression.
        encoding: Its character encoding.
        chunk_bytes: The most to decode at once, which bounds memory while a sequential read skips forward.

    Attributes:
        expected_prefix: The bytes that the text must start with. If it does not, the file was replaced.
        has_cr_endings: Whether to convert carriage returns to newlines.

    >>> _ = Path("log.txt").write_text("id\\ncafé\\n", "utf-16")
    >>> TextReader(Path("log.txt"), b"", "utf-16", chunk_bytes=1024).read_range(3, 5).decode()
    'café'
    """

    def __init__(self, path: Path, magic: bytes, encoding: str, chunk_bytes: int) -> None:
        self.expected_prefix = b""
        self.has_cr_endings = False
        self._path = path
        self._compression = _COMPRESSION_BY_MAGIC.get(magic[:2])
        self._encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        self._chunk_bytes = chunk_bytes
        self._stream: pa.NativeFile | None = None
        self._buffer = b""
        self._buffer_start = 0

    @property
    def is_sequential(self) -> bool:
        """Whether reads use one stream that only moves forward. They are then not thread-safe, and seeking is slow."""
        return bool(self._compression) or self._encoding != "utf-8" or self.has_cr_endings

    def read_range(self, start: int, size: int) -> bytes:
        """Return `size` bytes from the offset `start`, or fewer at the end of the text.

        Raises:
            FileRotatedError: The file is missing, or does not start with `expected_prefix`.
            IncompleteFileError: The compressed data is truncated or corrupt.
            InputError: The text is not in the configured encoding.
        """
        try:
            return self._read_sequentially(start, size) if self.is_sequential else self._read_directly(start, size)
        except FileNotFoundError:
            raise FileRotatedError from None
        except UnicodeError as error:
            raise InputError(f"{self._path}: the text is not valid {self._encoding}: {error}.") from None

    def close(self) -> None:
        """Release the stream and its buffer. The next read opens the file again."""
        self._stream = None
        self._buffer = b""

    def _read_directly(self, start: int, size: int) -> bytes:
        with self._path.open("rb", buffering=0) as file:
            available_bytes = max(os.fstat(file.fileno()).st_size - start, 0)
            data = os.pread(file.fileno(), min(size, available_bytes), start)
            # The prefix is checked after the read, so that a truncation during the read is detected too.
            if os.pread(file.fileno(), len(self.expected_prefix), 0) != self.expected_prefix:
                raise FileRotatedError
            return data

    def _read_sequentially(self, start: int, size: int) -> bytes:
        try:
            if self._stream is None or start < self._buffer_start:
                self._open_stream()
            self._fill_buffer(start, start + size)
        except OSError as error:
            self.close()
            if error.errno:  # Arrow's decompression errors have no errno
                raise
            raise IncompleteFileError(
                f"{self._path}: the {self._compression} data is truncated or corrupt: {error}."
            ) from None
        return self._buffer[start - self._buffer_start :][:size]

    def _open_stream(self) -> None:
        decompressed_stream = pa.input_stream(str(self._path), compression=self._compression)
        self._stream = pa.transcoding_input_stream(decompressed_stream, self._encoding, "utf-8")
        self._buffer = self._read_chunk(len(self.expected_prefix))
        self._buffer_start = 0
        if self._buffer != self.expected_prefix:
            raise FileRotatedError

    def _fill_buffer(self, start: int, end: int) -> None:
        """Read until the buffer reaches the offset `end` or the text ends, and discard the bytes before `start`."""
        while (missing_bytes := end - self._buffer_start - len(self._buffer)) > 0:
            discarded_bytes = min(start - self._buffer_start, len(self._buffer))
            chunk = self._read_chunk(min(missing_bytes, self._chunk_bytes))
            self._buffer = self._buffer[discarded_bytes:] + chunk
            self._buffer_start += discarded_bytes
            if not chunk:
                break

    def _read_chunk(self, size: int) -> bytes:
        assert self._stream
        chunk = self._stream.read(size)
        return chunk.replace(b"\r", b"\n") if self.has_cr_endings else chunk
