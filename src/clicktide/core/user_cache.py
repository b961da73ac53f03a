"""The location of the user's cache, which holds compiled kernels and downloaded jars."""

import os
from pathlib import Path


def get_user_cache_directory() -> Path:
    """Return clicktide's directory in the user's cache. It may not exist."""
    # Unlike Path.home(), expanduser does not raise for a user without a home directory.
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "clicktide")  # noqa: PTH111
