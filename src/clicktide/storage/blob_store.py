"""The interface of the stores that contain model files: a local directory, Redis, or an fsspec file system."""

import re
from abc import ABC, abstractmethod

_PASSWORD_PATTERN = re.compile(r"(://[^/:@]*):.*@")


class BlobStore(ABC):
    """A flat set of named files. `open_blob_store` returns the implementation for a URI.

    Args:
        uri: The store's URI or local path.

    Attributes:
        name: `uri` without its password and query string, for messages.
    """

    def __init__(self, uri: str) -> None:
        self.name = _redact_credentials(uri)

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """Return the content of the file `name`, or None if it does not exist."""

    @abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """Create or replace the file `name` with `data`. Readers see the old content or the new, never a part."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Delete the file `name`, if it exists."""

    @abstractmethod
    def list_sizes(self) -> dict[str, int]:
        """Return file sizes in bytes, by name. Files whose names do not start with a digit may be omitted."""


def _redact_credentials(uri: str) -> str:
    if "://" not in uri:
        return uri
    without_query, _, _ = _PASSWORD_PATTERN.sub(r"\1:***@", uri).partition("?")
    return without_query
