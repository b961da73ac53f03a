"""Decorators that compile per-row loops with Numba.

Compiled functions run without Numba's runtime: they cannot allocate arrays, and passing one costs no reference count.
A global that a compiled function uses must not be a lazy import, because Numba does not resolve those.
"""

from collections.abc import Callable
from typing import Any

import numba

from clicktide.core.kernel_cache import KernelCache

INLINE_OPTIONS = {"error_model": "numpy", "_nrt": False, "forceinline": True, "no_cpython_wrapper": True}


def kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile `function` on its first call and cache it on disk. It releases the GIL. `options` go to `numba.njit`."""
    compiled = numba.njit(**{"nogil": True} | options, error_model="numpy", _nrt=False)(function)
    compiled._cache = KernelCache(function)
    return compiled


def gil_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, but hold the GIL. For a short call, reacquiring it can take longer than the call itself."""
    return kernel(function, nogil=False)


def vector_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, but allow floating-point sums to be reordered, so that they use vector instructions.

    It is inlined into other kernels. Otherwise a caller runs the callee's own machine code in the process that
    compiles it, but its own copy when it is loaded from the cache, and the two can add in different orders.
    """
    return kernel(function, fastmath={"reassoc", "contract", "nsz"}, forceinline=True)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` into each kernel that calls it. It cannot be called from Python."""
    return numba.njit(**INLINE_OPTIONS)(function)
