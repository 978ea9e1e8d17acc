"""Load a built module, and run its kernels on raw arguments."""

import ctypes
import re
from functools import cache

from .build import build
from .toolchain import run


class KernelError(RuntimeError):
    """A kernel did something that would hang, fault or be undefined on a GPU."""


class _Description(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("signature", ctypes.c_char_p),
        ("max_threads", ctypes.c_int),
    )


@cache
def _read_symbols(path):
    """Return the name, offset, size and section index of each object, and the index of .bss."""
    # readelf starts much faster than nm, which loads linker plugins.
    text = run("readelf", "--wide", "--sections", "--syms", path)
    objects = re.findall(r"\d+: (\w+) +(\w+) OBJECT +\w+ +\w+ +(\d+) (\S+)", text)
    symbols = [
        (name, int(offset, 16), int(size, 0), index) for offset, size, index, name in objects
    ]
    return symbols, re.search(r"(\d+)\] \.bss ", text)[1]


def _find_shared_arrays(path, anchor, address):
    """Where each `__shared__` variable lies in memory, and its size, ended by a zero.

    They are the library's only zero-filled statics inside functions.
    """
    symbols, bss_index = _read_symbols(path)
    base = address - next(offset for name, offset, *_ in symbols if name == anchor)
    spans = []
    for name, offset, size, section_index in symbols:
        if name.startswith("_ZZ") and section_index == bss_index:
            spans += [base + offset, size]
    return (ctypes.c_size_t * (len(spans) + 1))(*spans)


class Kernel:
    def __init__(self, path, name):
        # PyDLL keeps the GIL, which guards the scheduler's global state.
        library, symbol = ctypes.PyDLL(str(path)), f"emulated_{name}"
        try:
            description = _Description.in_dll(library, symbol)
        except ValueError:
            raise KernelError(f'The module has no extern "C" kernel named {name}.') from None
        self.library_path = path  # named by a digest of the source, flags and runtime
        self.name, self.max_threads = name, description.max_threads
        # One code for each parameter: "f" if it is floating-point or else "i", then its bytes.
        codes = description.signature.decode()
        self.signature = [codes[i : i + 2] for i in range(0, len(codes), 2)]
        self._entry = description.entry
        self._shared = _find_shared_arrays(path, symbol, ctypes.addressof(description))
        self._launch = library.emulator_launch
        self._launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 4
        self._launch.restype = ctypes.c_char_p

    def run(self, blocks, threads, slots, reverse, flush):
        """`slots` holds each argument in eight bytes."""
        error = self._launch(self._entry, slots, self._shared, blocks, threads, reverse, flush)
        if error:
            raise KernelError(f"{self.name}: {error.decode()}")


_built = cache(build)


@cache
def load(source, options, compute_capability, name):
    return Kernel(_built(source, options, compute_capability), name)
