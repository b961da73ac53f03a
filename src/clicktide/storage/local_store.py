"""A blob store in a local directory."""

from pathlib import Path

from clicktide.storage.atomic import write_atomically
from clicktide.storage.blob_store import BlobStore


class LocalStore(BlobStore):
    """The files in the directory `path`, which the first write creates.

    `write` raises `StorageError` if it fails, and the other methods raise `OSError`.

    >>> store = LocalStore(Path("example"))
    >>> store.write("1.model", b"weights")
    >>> store.read("1.model"), store.read("2.model")
    (b'weights', None)
    """

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path.absolute()

    def read(self, name: str) -> bytes | None:
        """Return the content of the file `name`, or None if it does not exist."""
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None

    def write(self, name: str, data: bytes) -> None:
        """Create or replace the file `name` with `data`, atomically and durably."""
        write_atomically(self.path / name, data, create_parent=True)

    def delete(self, name: str) -> None:
        """Delete the file `name`, if it exists."""
        (self.path / name).unlink(missing_ok=True)

    def list_sizes(self) -> dict[str, int]:
        """Return the size in bytes of each file whose name starts with a digit, by name."""
        return {path.name: path.stat().st_size for path in self.path.glob("[0-9]*")}
