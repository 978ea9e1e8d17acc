"""Turn CUDA source into a shared library, cached on disk."""

import hashlib
import os
import re
import tempfile
from functools import cache
from pathlib import Path

from .toolchain import COMPILER, SANITIZE_VARIABLE, require, run

NATIVE = Path(__file__).parent / "native"
REPOSITORY = Path(__file__).parents[3]
FLAGS = (
    *("-std=c++17", "-O1", "-march=native", "-fPIC", "-shared", "-pipe", "-fvisibility=hidden"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fno-exceptions"),
    # A shadow stack would not survive the switch between fibers.
    *("-fcf-protection=none", "-Wl,--no-undefined"),
)
SANITIZER_FLAGS = ("-Og", "-g1", "-fsanitize=address,alignment", "-fno-sanitize-recover=all")
KERNEL_FLAGS = ("-D__global__=", "-D__launch_bounds__(...)=")
# What these ask of NVRTC, FLAGS asks of g++.
IMPLIED_OPTIONS = ("--std=c++17", "--fmad=false")
KERNEL = re.compile(
    r'extern\s+"C"\s+__global__\s+void\s+(?:__launch_bounds__\(([^,)]*)[^)]*\)\s*)?(\w+)\s*\('
)


@cache
def _get_compiler_identity():
    """Its predefined macros name its version and this CPU's instruction sets."""
    return run(COMPILER, "-march=native", "-dM", "-E", "-xc++", "-", text="")


def get_cache_directory():
    directory = Path(tempfile.gettempdir()) / f"gpucluster-emulator-{os.getuid()}"
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.stat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user. Set TMPDIR to another path.")
    return directory


def _build_cached_library(text, *options):
    flags = (*FLAGS, *(SANITIZER_FLAGS if os.environ.get(SANITIZE_VARIABLE) else ()), *options)
    # Without the repository's path in the key, several checkouts share their builds.
    inputs = repr((text, flags, _get_compiler_identity())).replace(str(REPOSITORY), "")
    key = hashlib.sha256(inputs.encode()).hexdigest()[:24]
    path = get_cache_directory() / f"{key}.so"
    if not path.exists():
        # Renamed into place, so that a parallel worker never loads half a file.
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            built = Path(scratch) / path.name
            run(COMPILER, "-xc++", "-", "-xnone", *flags, "-o", built, text=text)
            built.replace(path)
    return path


@cache
def _build_runtime():
    sources = "".join(f'#include "{path.name}"\n' for path in sorted(NATIVE.glob("*.cpp")))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(NATIVE.iterdir())))).hexdigest()
    return _build_cached_library(
        f"// {digest}\n{sources}", f"-I{NATIVE}", "-ftree-vectorize", "-O3"
    )


def build(source, options, compute_capability):
    """Return the path of a library that exports `emulated_<name>` for each kernel."""
    require()
    passed = [option for option in options if option not in IMPLIED_OPTIONS]
    if unknown := [option for option in passed if not option.startswith(("-D", "-I"))]:
        raise ValueError(f"The emulator does not know the options {unknown}.")
    passed += [f"-D__CUDA_ARCH__={compute_capability}0", "-include", NATIVE / "prelude.h"]
    # Preprocessed text brings the headers into the cache's key, and drops kernels under `#if 0`.
    text = run(COMPILER, "-E", "-std=c++17", "-nostdinc", *passed, "-xc++", "-", text=source)
    text += "}\n"  # closes the prelude's namespace
    for bound, name in KERNEL.findall(text):
        text += (
            f'extern "C" [[gnu::visibility("default")]] const emulator::Kernel emulated_{name} = '
            f"emulator::describe<{name}>({bound or 1024});\n"
        )
    return _build_cached_library(text, *KERNEL_FLAGS, "-Wl,--no-as-needed", str(_build_runtime()))
