"""Decorators that compile and cache the CPU kernels."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numba
from numba.extending import register_jitable

from gpucluster._backends.cpu.kernels.runtime.disk_cache import KernelCache
from gpucluster._backends.cpu.threads import call_uninterrupted

# Numba invalidates a cache entry only when the kernel's own file changes, not when an inlined
# function does. So each kernel's name includes a hash of the whole `kernels` package.
SOURCE_PATHS = sorted(Path(__file__).parents[1].rglob("*.py"))
_SOURCE_HASH = hashlib.sha256(b"".join(map(Path.read_bytes, SOURCE_PATHS))).hexdigest()[:8]

# Kernels never allocate, so they need no reference counting (NRT), which costs an atomic
# operation whenever an array is passed to a function.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Compile an entry point on first use, and cache it if a cache directory is writable."""
    function.__qualname__ += f"_{_SOURCE_HASH}"
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)  # as enable_caching() sets it
    dispatcher.compile = partial(call_uninterrupted, dispatcher.compile)
    return dispatcher


def inline[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Compile a function that is inlined into kernels, and cannot be called from Python."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function)


def register_helpers(*functions: Callable[..., object]) -> None:
    """Let kernels call plain Python functions, which a reference implementation calls too."""
    for function in functions:
        register_jitable(error_model="numpy", _nrt=False)(function)
