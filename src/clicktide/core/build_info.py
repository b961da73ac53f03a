"""Identify this build of the package."""

import hashlib
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parent.parent


@cache
def compute_source_digest() -> str:
    """Return 16 hexadecimal digits that change whenever any Python source file of the package changes."""
    digest = hashlib.sha256()
    for directory, subdirectory_names, file_names in PACKAGE_DIRECTORY.walk():
        subdirectory_names[:] = sorted(set(subdirectory_names) - {"__pycache__"})
        for name in sorted(file_names):
            if name.endswith(".py"):
                digest.update(name.encode())
                digest.update((directory / name).read_bytes())
    return digest.hexdigest()[:16]
