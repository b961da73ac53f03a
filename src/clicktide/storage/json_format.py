"""Stored JSON files, whose `format` key holds their version."""

import msgspec
from msgspec import Struct, field

from clicktide.core.errors import CorruptFileError
from clicktide.storage.versioning import VersionedFormat


class _VersionHeader(Struct):
    version: int = field(name="format", default=1)


class JsonFormat(VersionedFormat):
    """A JSON object. Its struct has a field with the key `format`; a file without that key has version 1.

    >>> JsonFormat("example", 1).decode(b'{"size": 3}', dict[str, int], "example.json")
    {'size': 3}
    """

    def decode[T](self, data: bytes, schema: type[T], uri: str) -> T:
        """Migrate `data` if it has an earlier version, and return it as `schema`. Errors name `uri`.

        Raises:
            CorruptFileError: It is not JSON, or does not match `schema`.
            FormatVersionError: A newer release wrote it.
        """
        try:
            stored_version = msgspec.json.decode(data, type=_VersionHeader).version
            self.require_readable(stored_version, uri)
            if stored_version < self.version:
                document = self.migrate(msgspec.json.decode(data), stored_version, uri)
                data = msgspec.json.encode(document | {"format": self.version})
            return msgspec.json.decode(data, type=schema)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise CorruptFileError(f"{uri} is truncated or corrupt: {error}.") from None
