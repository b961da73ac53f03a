"""Process-wide settings. Only an entry point may apply them, because a library must not reconfigure its host."""

import ctypes
import gc
import os
import platform

# Parameter numbers of glibc's `mallopt`, from <malloc.h>.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8

_MMAP_THRESHOLD_BYTES = 32 << 20
_TRIM_THRESHOLD_BYTES = 256 << 20
_GC_ALLOCATION_THRESHOLD = 200_000  # most objects are created by imports, and never become garbage


def configure_process() -> None:
    """Tune BLAS, the garbage collector and the memory allocators. Environment variables that are set are preserved.

    Call it before NumPy, Polars and Arrow are imported, because they read their variables once.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and no stage needs them
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    _configure_allocators()


def _configure_allocators() -> None:
    """Reuse one block's memory for the next. Returning it to the operating system costs a tenth of the run time."""
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,oversize_threshold:0")  # Polars' jemalloc
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
