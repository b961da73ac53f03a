"""Atomic writes create parent directories only on request, and a failed one changes nothing."""

import pytest

from clicktide import StorageError
from clicktide.storage.atomic import open_atomic, write_atomically


def test_parent_directories_are_created_only_on_request(tmp_path):
    path = tmp_path / "a" / "b" / "file"
    with pytest.raises(StorageError, match=r"Cannot write .*file: No such file"):
        write_atomically(path, b"content")
    write_atomically(path, b"content", create_parent=True)
    assert path.read_bytes() == b"content"


def test_parent_that_cannot_be_created_raises_a_storage_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="Cannot write"):
        write_atomically(tmp_path / "file" / "child", b"content", create_parent=True)


def test_failed_write_preserves_the_file_and_leaves_no_temporary_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(RuntimeError), open_atomic(path) as file:
        file.write(b"new")
        raise RuntimeError
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]
