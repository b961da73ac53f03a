"""The on-disk cache of compiled kernels.

Numba's own cache (`cache=True`) is not used, for three reasons:

- It keys a kernel on the kernel's file alone, but machine code also contains the functions and constants of other
  files. After an upgrade, two kernels could then hash one value differently.
- It raises at import if no directory is writable, as in most serving containers.
- Before it loads machine code, it imports Numba's whole compiler and SciPy, which takes 0.3 s. It calls for those
  modules explicitly, so lazy imports cannot defer them.

The classes here subclass private parts of Numba, which is why `setup.cfg` caps its version.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
lazy import shutil

from numba.core.caching import CompileResultCacheImpl, FunctionCache, _CacheLocator

from clicktide.core.build_info import PACKAGE_DIRECTORY, compute_source_digest
from clicktide.core.user_cache import get_user_cache_directory

_DIRECTORY_PREFIX = "kernels-"
_PACKAGE_CACHE = PACKAGE_DIRECTORY / "__pycache__"


@cache
def select_kernel_directory() -> Path:
    """Return the directory for this build's kernels, whose name contains the digest of all source files.

    It is the first writable one under `NUMBA_CACHE_DIR`, the package's `__pycache__` and the user's cache. If none is
    writable, it is the first that exists, such as one that was filled while a container image was built.
    """
    parents = [os.environ.get("NUMBA_CACHE_DIR"), _PACKAGE_CACHE, get_user_cache_directory()]
    candidates = [Path(parent, _DIRECTORY_PREFIX + compute_source_digest()) for parent in parents if parent]
    for directory in candidates:
        with suppress(OSError):
            directory.mkdir(parents=True)
            _remove_earlier_builds(directory)
        if os.access(directory, os.W_OK):
            return directory
    return next((directory for directory in candidates if os.access(directory, os.R_OK)), candidates[0])


def _remove_earlier_builds(current_directory: Path) -> None:
    # Only the package's own cache is pruned. The others may be in use by other installations.
    for directory in _PACKAGE_CACHE.glob(f"{_DIRECTORY_PREFIX}*"):
        if directory.name != current_directory.name:
            shutil.rmtree(directory, ignore_errors=True)


class _KernelLocator(_CacheLocator):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._module_name = function.__module__

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_path: str) -> _KernelLocator:
        return cls(function)

    def get_cache_path(self) -> str:
        return str(select_kernel_directory())

    def get_source_stamp(self) -> str:
        return compute_source_digest()

    def get_disambiguator(self) -> str:
        return self._module_name


class _KernelCacheImpl(CompileResultCacheImpl):
    _locator_classes = [_KernelLocator]


class KernelCache(FunctionCache):
    """The cache of one kernel. If a file cannot be read or written, the kernel is compiled and kept in memory."""

    _impl_class = _KernelCacheImpl

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached machine code for `signature`, or None, without initializing the compiler."""
        with suppress(OSError):
            return self._load_overload(signature, target_context)
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Store `compile_result` as the machine code for `signature`, if the directory is writable."""
        with suppress(OSError):
            self._save_overload(signature, compile_result)
