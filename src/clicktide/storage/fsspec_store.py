"""A blob store on an fsspec file system, such as SFTP, S3 or read-only HTTP."""

import posixpath
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
lazy import aiohttp
lazy import paramiko

from clicktide.core.errors import StorageError
from clicktide.storage.blob_store import BlobStore

_SOCKET_TIMEOUT_SECONDS = 30
_SSH_SCHEMES = ("sftp", "ssh")
_HTTP_SCHEMES = ("http", "https")
_OBJECT_STORE_SCHEMES = ("s3", "s3a", "gs", "gcs")  # uploads are atomic, so they need no temporary file
_TEMPORARY_FILE_NAME = ".incoming"


class FsspecStore(BlobStore):
    """The files in the remote directory `uri`. It connects on first use, and again after any failure.

    Every method raises `StorageError` if the backend fails. With HTTP, only `read` is supported.

    >>> store = FsspecStore("memory://example")
    >>> store.write("1.model", b"weights")
    >>> store.list_sizes()
    {'1.model': 7}
    """

    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        self._uri = uri.rstrip("/")
        self._scheme, _, _ = uri.partition("://")
        self._file_system: Any = None
        self._root = ""

    def read(self, name: str) -> bytes | None:
        """Return the content of the file `name`, or None if it does not exist."""
        with self._use_file_system() as file_system, suppress(FileNotFoundError):
            return file_system.cat_file(f"{self._root}/{name}")
        return None

    def write(self, name: str, data: bytes) -> None:
        """Create or replace the file `name` with `data`, atomically."""
        self._require_writable()
        with self._use_file_system() as file_system:
            path = f"{self._root}/{name}"
            if self._scheme in _OBJECT_STORE_SCHEMES:
                file_system.pipe_file(path, data)
            else:
                temporary_path = f"{self._root}/{_TEMPORARY_FILE_NAME}"
                file_system.makedirs(self._root, exist_ok=True)
                file_system.pipe_file(temporary_path, data)
                file_system.mv(temporary_path, path)

    def delete(self, name: str) -> None:
        """Delete the file `name`, if it exists."""
        self._require_writable()
        with self._use_file_system() as file_system, suppress(FileNotFoundError):
            file_system.rm(f"{self._root}/{name}")

    def list_sizes(self) -> dict[str, int]:
        """Return the size of each file in bytes, by name. A missing directory is empty."""
        self._require_writable()
        with self._use_file_system() as file_system, suppress(FileNotFoundError):
            entries = file_system.ls(self._root, detail=True)
            return {posixpath.basename(entry["name"]): entry["size"] for entry in entries}
        return {}

    def _require_writable(self) -> None:
        if self._scheme in _HTTP_SCHEMES:
            raise StorageError(f"{self.name}: HTTP is read-only, so it can be a source but not a target.")

    @contextmanager
    def _use_file_system(self) -> Iterator[Any]:
        """Yield the connected file system. After any error, discard the connection and raise `StorageError`."""
        try:
            if self._file_system is None:
                self._file_system, self._root = fsspec.url_to_fs(self._uri, **self._build_options())
                if self._scheme in _SSH_SCHEMES:
                    self._file_system.ftp.get_channel().settimeout(_SOCKET_TIMEOUT_SECONDS)
            yield self._file_system
        except Exception as error:  # the backends' exceptions have no common base class
            self._file_system = None
            cause = str(error).replace(self._uri, self.name) or type(error).__name__
            raise StorageError(f"Cannot access {self.name}: {cause}") from None

    def _build_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"skip_instance_cache": True}
        if self._scheme in _SSH_SCHEMES:
            # This backend passes unknown options on to Paramiko, so it cannot take `use_listings_cache`.
            return options | {"timeout": _SOCKET_TIMEOUT_SECONDS, "host_key_policy": _create_known_hosts_policy()}
        options["use_listings_cache"] = False
        if self._scheme in _HTTP_SCHEMES:
            timeout = aiohttp.ClientTimeout(sock_connect=_SOCKET_TIMEOUT_SECONDS, sock_read=_SOCKET_TIMEOUT_SECONDS)
            options["client_kwargs"] = {"timeout": timeout}
            options["headers"] = {"Cache-Control": "no-cache"}
        return options


def _create_known_hosts_policy() -> Any:
    """Return a Paramiko policy that accepts only the host keys in `known_hosts`. fsspec's default accepts any key."""
    # This first use imports Paramiko. The version that streamparse pins then warns about its deprecated ciphers.
    with warnings.catch_warnings(action="ignore"):
        base_policy: Any = paramiko.MissingHostKeyPolicy

    class KnownHostsPolicy(base_policy):
        def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
            known_hosts = Path.home() / ".ssh" / "known_hosts"
            if not known_hosts.exists() or not paramiko.HostKeys(str(known_hosts)).check(hostname, key):
                raise paramiko.SSHException(
                    f"the {key.get_name()} host key of {hostname} matches no entry in {known_hosts}."
                )

    return KnownHostsPolicy()
