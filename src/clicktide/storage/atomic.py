"""Atomic file replacement: write a temporary file, then rename it, so that no reader sees partial content."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from clicktide.core.errors import StorageError


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `StorageError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}. Previously saved data is intact.") from None


def write_atomically(path: Path, *parts: bytes, durable: bool = True, create_parent: bool = False) -> None:
    """Replace the file at `path` with the concatenation of `parts`. The options and errors are those of `open_atomic`.

    >>> write_atomically(Path("output/example.txt"), b"one ", b"two", create_parent=True)
    >>> Path("output/example.txt").read_text()
    'one two'
    """
    with open_atomic(path, durable=durable, create_parent=create_parent) as file:
        file.writelines(parts)


@contextmanager
def open_atomic(path: Path, durable: bool = True, *, create_parent: bool = False) -> Iterator[IO[bytes]]:
    """Yield a temporary binary file that replaces `path` when the block ends. If the block raises, `path` is unchanged.

    Args:
        path: The file to create or replace.
        durable: Whether to flush the file and its directory entry to disk, so that they survive a power failure.
        create_parent: Whether to create the missing parent directories of `path`.

    Raises:
        StorageError: The file cannot be written, or the block raised `OSError`.

    >>> with open_atomic(Path("example.txt")) as file:
    ...     _ = file.write(b"content")
    ...     Path("example.txt").exists()
    False
    >>> Path("example.txt").read_text()
    'content'
    """
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with translate_write_errors(path):
        if create_parent:
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("wb") as file:
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
        if durable:
            _sync_directory(path.parent)


def remove_temporary_files(directory: Path) -> None:
    """Delete the temporary files of `open_atomic` in `directory`. A process that is killed leaves them behind."""
    for temporary_path in directory.glob(".*.tmp"):
        temporary_path.unlink(missing_ok=True)


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
