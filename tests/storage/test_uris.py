"""A remote store loads its packages on first use, and reports failures with clicktide's errors. Nothing connects."""

import subprocess
import sys

import pytest

from clicktide import StorageError
from clicktide.storage.uris import open_blob_store

OPEN_WITHOUT_EXTRAS = """
import sys
sys.modules["redis"] = sys.modules["fsspec"] = None  # importing either now raises ImportError
from clicktide import MissingDependencyError
from clicktide.storage.uris import open_blob_store
open_blob_store("models")
try:
    open_blob_store(sys.argv[1])
except MissingDependencyError as error:
    print(error)
"""


@pytest.mark.parametrize(("uri", "extra"), [("redis://127.0.0.1:invalid", "redis"), ("memory://models", "remote")])
def test_missing_extra_is_named_on_first_use(uri, extra):
    output = subprocess.check_output([sys.executable, "-c", OPEN_WITHOUT_EXTRAS, uri], text=True)
    assert f"requires the `{extra}` extra" in output


def test_invalid_redis_uri_is_rejected_without_its_password():
    with pytest.raises(StorageError, match=r"^redis://:\*\*\*@127.0.0.1:invalid is not a Redis URI"):
        open_blob_store("redis://:secret@127.0.0.1:invalid")


def test_unknown_scheme_raises_a_storage_error():
    with pytest.raises(StorageError, match="Cannot access unknown://models"):
        open_blob_store("unknown://models").read("index.json")
