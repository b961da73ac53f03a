"""A blob store in Redis: one hash, with a field for each file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from clicktide.core.errors import StorageError
from clicktide.storage.blob_store import BlobStore

_SOCKET_TIMEOUT_SECONDS = 5
_DEFAULT_HASH_KEY = "clicktide"


class RedisStore(BlobStore):
    """The files in one Redis hash. It connects on first use, and retries a command once if the connection fails.

    Args:
        uri: `redis://HOST:PORT/DATABASE#KEY`, or the same with `rediss`. `KEY` defaults to `clicktide`.

    Raises:
        StorageError: `uri` is invalid. Every method raises it too, if its command fails.
    """

    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        server_url, _, hash_key = uri.partition("#")
        self._hash_key = hash_key or _DEFAULT_HASH_KEY
        with self._translate_errors():
            self._client: Any = redis.Redis.from_url(
                server_url,
                retry=Retry(NoBackoff(), retries=1),
                socket_timeout=_SOCKET_TIMEOUT_SECONDS,
                socket_connect_timeout=_SOCKET_TIMEOUT_SECONDS,
            )

    def read(self, name: str) -> bytes | None:
        """Return the content of the file `name`, or None if it does not exist."""
        with self._translate_errors():
            return self._client.hget(self._hash_key, name)

    def write(self, name: str, data: bytes) -> None:
        """Create or replace the file `name` with `data`, atomically."""
        with self._translate_errors():
            self._client.hset(self._hash_key, name, data)

    def delete(self, name: str) -> None:
        """Delete the file `name`, if it exists."""
        with self._translate_errors():
            self._client.hdel(self._hash_key, name)

    def list_sizes(self) -> dict[str, int]:
        """Return the size of each file in bytes, by name."""
        with self._translate_errors():
            names = self._client.hkeys(self._hash_key)
            return {name.decode(): self._client.hstrlen(self._hash_key, name) for name in names}

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise StorageError(f"Cannot access {self.name}: {error}") from None
        except ValueError:
            raise StorageError(f"{self.name} is not a Redis URI of the form redis://HOST:6379/0#KEY.") from None
