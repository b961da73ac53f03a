"""The checksummed binary container of model files and checkpoints."""

import hashlib
import re
from pathlib import Path

import msgspec

from clicktide.core.errors import CorruptFileError
from clicktide.storage.atomic import write_atomically
from clicktide.storage.codec import decode_msgpack, encode_msgpack
from clicktide.storage.versioning import VersionedFormat

_CHECKSUM_BYTES = 32


class ContainerFormat(VersionedFormat):
    """A header line with the format's name and version, one msgpack value, and the SHA-256 of both.

    >>> example = ContainerFormat("example", 1)
    >>> example.decode(b"".join(example.encode([1, 2])), list[int], "example.bin")
    [1, 2]
    """

    def encode(self, value: object) -> tuple[bytes, bytes, bytes]:
        """Return the header, the body and the checksum for `value`. They are not joined, to avoid a large copy."""
        header = f"clicktide {self.name} {self.version}\n".encode()
        body = encode_msgpack(value)
        checksum = hashlib.sha256(header)
        checksum.update(body)
        return header, body, checksum.digest()

    def decode[T](self, data: bytes, schema: type[T], uri: str) -> T:
        """Verify `data`, migrate it if it has an earlier version, and return it as `schema`. Errors name `uri`.

        Raises:
            CorruptFileError: The checksum, the format's name or the structure is wrong.
            FormatVersionError: A newer release wrote it.
        """
        content = memoryview(data)[:-_CHECKSUM_BYTES]
        if hashlib.sha256(content).digest() != data[-_CHECKSUM_BYTES:]:
            raise CorruptFileError(f"{uri} is truncated or corrupt: its checksum does not match.")
        header = re.match(rb"clicktide %s (\d{1,9})\n" % self.name.encode(), data)
        if not header:
            raise CorruptFileError(f"{uri} is not a clicktide {self.name} file.")
        stored_version = int(header[1])
        self.require_readable(stored_version, uri)
        body: bytes | memoryview = content[header.end() :]
        try:
            if stored_version < self.version:
                body = encode_msgpack(self.migrate(msgspec.msgpack.decode(body), stored_version, uri))
            return decode_msgpack(body, schema)
        except msgspec.DecodeError as error:
            raise CorruptFileError(f"{uri} is not in {self.name} format {stored_version}: {error}.") from None

    def write(self, path: Path, value: object) -> None:
        """Replace the file at `path` with `value`, atomically. Raises `StorageError` if it cannot be written."""
        write_atomically(path, *self.encode(value))

    def read[T](self, path: Path, schema: type[T]) -> T:
        """Return the file at `path` as `schema`. Raises the errors of `decode`, or `OSError`."""
        return self.decode(path.read_bytes(), schema, str(path))
