"""Compilation and launch of the kernels in `kernels/`.

CuPy does not validate launch arguments, so they are validated here against the kernel's signature.
Kernels run on the current device and stream.
"""

import hashlib
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpucluster._backends.dtypes import BFLOAT16

SOURCE_DIRECTORY = Path(__file__).parent / "kernels"
WARP_SIZE = 32
C_TYPES: dict[str, np.dtype] = {
    "double": np.dtype(np.float64),
    "float": np.dtype(np.float32),
    "Half": np.dtype(np.float16),
    "BFloat16": BFLOAT16,
    "Byte": np.dtype(np.uint8),
    "SignedByte": np.dtype(np.int8),
    "int": np.dtype(np.int32),
    "Offset": np.dtype(np.int64),
}
# CuPy accepts None for a pointer, but the kernel then gets garbage, not a null.
NULL = np.uint64(0)
_C_NAMES = {dtype: name for name, dtype in C_TYPES.items()}
_DECLARATION = re.compile(r"__launch_bounds__\((\w+)[^)]*\)\s*(\w+)\(([^)]*)\)")
_PARAMETER = re.compile(r"\s*(?:const\s+)?(\w+)(\*?)\s*(\w+)\s*")

type Macros = tuple[tuple[str, Any], ...]
type Launch = Callable[[], None]


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype
    is_array: bool


@cache
def _read_all_sources(directory: Path) -> str:
    return "".join(path.read_text("utf-8") for path in sorted(directory.rglob("*.cu*")))


def prepare_compilation(file: str, macros: Macros) -> tuple[str, tuple[str, ...]]:
    """Return the source of `file`, a path under `SOURCE_DIRECTORY`, and its NVRTC options."""
    # CuPy's disk cache does not hash headers, so their digest is passed as a macro.
    digest = hashlib.sha256(_read_all_sources(SOURCE_DIRECTORY).encode()).hexdigest()[:8]
    defines = [f"-D{name}={_C_NAMES.get(value, value)}" for name, value in macros]
    options = (
        "--std=c++17",
        "--fmad=false",
        f"-I{SOURCE_DIRECTORY}",
        f"-DSOURCES_{digest}=1",
        *defines,
    )
    return (SOURCE_DIRECTORY / file).read_text("utf-8"), options


class Kernel:
    def __init__(self, xp: Any, function: Any, source: str, name: str, macros: Macros) -> None:
        self._xp, self.name, self._function = xp, name, function
        bound, _, signature = next(
            match for match in _DECLARATION.findall(source) if match[1] == name
        )
        constant = re.search(rf" {bound} = (\d+)", source + _read_all_sources(SOURCE_DIRECTORY))
        self._block_size = int(constant[1] if constant else bound)
        self._shared_bytes = dict(macros).get("SHARED_BYTES", 0)
        if self._shared_bytes:
            function.max_dynamic_shared_size_bytes = self._shared_bytes
        types = C_TYPES | dict(macros)
        self.parameters = [
            Parameter(parameter_name, types[kind], bool(pointer))
            for kind, pointer, parameter_name in _PARAMETER.findall(signature)
        ]

    def _validate_argument(self, parameter: Parameter, value: Any, device: int) -> Any:
        if not parameter.is_array:
            kinds = (int, np.integer) if parameter.dtype.kind == "i" else (int, float, np.floating)
            if isinstance(value, kinds):
                # Converting from a Python int raises OverflowError instead of wrapping.
                return parameter.dtype.type(int(value) if parameter.dtype.kind == "i" else value)
        elif value is None:
            return NULL
        elif (
            isinstance(value, self._xp.ndarray)
            and value.dtype == parameter.dtype
            and value.flags.c_contiguous
            and value.data.device_id == device
        ):
            return value
        expected = f"a C-contiguous array on cuda:{device} of " * parameter.is_array
        raise TypeError(
            f"{self.name} needs {parameter.name} to be {expected}{parameter.dtype}, "
            f"but got {type(value).__name__} {getattr(value, 'dtype', '')}."
        )

    def __call__(self, thread_count: int, *arguments: Any) -> None:
        """Run at least `thread_count` threads, in blocks of the size that the kernel declares."""
        self.bind(thread_count, *arguments)()

    def bind(self, thread_count: int, *arguments: Any) -> Launch:
        """Check the arguments once, and return a launch that can be repeated."""
        if len(arguments) != len(self.parameters):
            raise TypeError(
                f"{self.name} takes {len(self.parameters)} arguments, but got {len(arguments)}."
            )
        device = self._xp.cuda.runtime.getDevice()
        validated = tuple(
            self._validate_argument(parameter, value, device)
            for parameter, value in zip(self.parameters, arguments, strict=True)
        )
        if thread_count <= 0:
            return lambda: None
        grid, block = (-(-int(thread_count) // self._block_size),), (self._block_size,)
        return partial(self._function, grid, block, validated, shared_mem=self._shared_bytes)


class KernelLoader:
    """The kernels of one device, each compiled on first use."""

    def __init__(self, xp: Any) -> None:
        self._xp = xp
        self._modules: dict[tuple[str, Macros], Any] = {}
        self._kernels: dict[tuple[str, str, Macros], Kernel] = {}

    def __call__(self, file: str, name: str, **specialization: Any) -> Kernel:
        """Return a kernel, with each macro set to an integer or to a dtype's C type.

        SHARED_BYTES is also the launch's dynamic shared memory.
        """
        macros = tuple(specialization.items())
        if (file, name, macros) not in self._kernels:
            source, options = prepare_compilation(file, macros)
            if (file, macros) not in self._modules:
                self._modules[file, macros] = self._xp.RawModule(code=source, options=options)
            function = self._modules[file, macros].get_function(name)
            self._kernels[file, name, macros] = Kernel(self._xp, function, source, name, macros)
        return self._kernels[file, name, macros]
