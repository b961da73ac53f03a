"""An output file that grows during a run, and is truncated to its checkpointed length when the run resumes."""

import os
from pathlib import Path

from clicktide.storage.atomic import translate_write_errors


class AppendOnlyFile:
    """An unbuffered file for appending. Truncation on opening ensures that a replay after a rewind repeats no line.

    Args:
        path: The file. It and its parent directories are created if they are missing.
        checkpoint_length: The result of `sync` at the checkpoint, in bytes. If it is 0 or the file is shorter, the
            file is emptied.
        header: The first bytes of a file that is new or was emptied.

    Attributes:
        is_resumed: Whether the first `checkpoint_length` bytes were preserved.

    Raises:
        StorageError: The file cannot be written. `append` and `sync` raise it too.

    >>> _ = Path("scores.csv").write_bytes(b"id;1;2;")
    >>> file = AppendOnlyFile(Path("scores.csv"), checkpoint_length=5)
    >>> file.append(b"3;")
    >>> file.close()
    >>> Path("scores.csv").read_bytes()
    b'id;1;3;'
    """

    def __init__(self, path: Path, checkpoint_length: int, header: bytes = b"") -> None:
        self.path = path
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab", buffering=0)
            self.is_resumed = 0 < checkpoint_length <= path.stat().st_size
            self._file.truncate(checkpoint_length if self.is_resumed else 0)
        if not self.is_resumed:
            self.append(header)

    def append(self, data: bytes) -> None:
        """Write all of `data` at the end of the file."""
        with translate_write_errors(self.path):
            remaining = memoryview(data)
            while remaining:
                byte_count = self._file.write(remaining)
                remaining = remaining[byte_count:]

    def sync(self) -> int:
        """Flush the file to disk, and return its length in bytes."""
        with translate_write_errors(self.path):
            os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        """Close the file, without flushing it to disk."""
        self._file.close()
