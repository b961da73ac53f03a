"""Exclusive locks between processes. A lock is released when its process exits, so a crash leaves no stale lock."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from clicktide.core.errors import LockedError
from clicktide.storage.atomic import remove_temporary_files, translate_write_errors


def lock_directory(directory: Path) -> IO[bytes]:
    """Create and lock `directory` without blocking, and delete the temporary files of earlier writers.

    Returns:
        The open lock file. Closing it releases the lock.

    Raises:
        LockedError: The directory is already locked.
        StorageError: The directory or the lock file cannot be created.

    >>> with lock_directory(Path("state")):
    ...     lock_directory(Path("state"))
    Traceback (most recent call last):
    clicktide.core.errors.LockedError: Another clicktide is writing to state. Stop it, or use another directory.
    """
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        lock_file = (directory / ".lock").open("ab")
    try:
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock_file.close()
        raise LockedError(f"Another clicktide is writing to {directory}. Stop it, or use another directory.") from None
    remove_temporary_files(directory)
    return lock_file


@contextmanager
def acquire_file_lock(path: Path) -> Iterator[None]:
    """Hold the lock for `path` during the block, waiting until it is free. The lock is a hidden file next to `path`.

    Raises:
        StorageError: The lock file or its directory cannot be created.

    >>> with acquire_file_lock(Path("study.json")):
    ...     content = Path("study.json").read_bytes()
    """
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock_file = path.with_name(f".{path.stem}.lock").open("ab")
    with lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield
