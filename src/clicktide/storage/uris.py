"""Select the blob store for a path or a URI. The remote stores need optional packages, so they load on first use."""

import os
from pathlib import Path

from clicktide.core.errors import MissingDependencyError
from clicktide.storage.blob_store import BlobStore
from clicktide.storage.local_store import LocalStore
lazy from clicktide.storage.fsspec_store import FsspecStore
lazy from clicktide.storage.redis_store import RedisStore


def open_blob_store(location: str | os.PathLike[str]) -> BlobStore:
    """Return the store at `location`: a local path, a `file` or Redis URI, or any URI that fsspec supports.

    Raises:
        MissingDependencyError: The extra that the URI's scheme needs is not installed.
        StorageError: A Redis URI is invalid.

    >>> open_blob_store("models").read("index.json") is not None
    True
    """
    uri = os.fspath(location).removeprefix("file://")
    if "://" not in uri:
        return LocalStore(Path(uri).expanduser())
    is_redis = uri.startswith(("redis://", "rediss://"))
    try:
        return RedisStore(uri) if is_redis else FsspecStore(uri)
    except ImportError:
        if is_redis:
            raise MissingDependencyError.from_extra("A Redis store", "redis") from None
        raise MissingDependencyError.from_extra("A remote store", "remote") from None
