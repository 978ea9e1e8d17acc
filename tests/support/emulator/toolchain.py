"""The compiler, and the environment in which AddressSanitizer watches what it builds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

COMPILER = "g++"
SANITIZE_VARIABLE = "GPUCLUSTER_EMULATOR_SANITIZE"


class CompileError(RuntimeError):
    pass


def skip_or_fail(reason):
    """Skip the test, except in CI, where a skip would go unnoticed."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require():
    if sys.platform != "linux" or shutil.which(COMPILER) is None:
        skip_or_fail(f"Running CUDA kernels on the CPU needs Linux and {COMPILER}")


def run(*command, text=None):
    # A preloaded sanitizer would make the compiler several times slower.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(
        command, input=text, capture_output=True, encoding="utf-8", env=environment
    )
    if done.returncode:
        raise CompileError(done.stderr)
    return done.stdout


def _installed_library(name):
    path = run(COMPILER, f"-print-file-name={name}").strip()
    if not Path(path).is_absolute():
        skip_or_fail(f"{COMPILER} has no {name}")
    return path


def make_sanitizer_environment():
    """The environment of a subprocess that dies with a report on an overrun or misaligned access.

    An array is guarded at the ends of its allocation, so a view can still overrun into its base.
    NumPy's cache of small allocations reuses only blocks of the exact size, so it hides nothing.
    """
    require()
    _installed_library("libubsan.so")
    # Python does not link libstdc++, and without it the sanitizer dies at the first C++ throw.
    preloaded = map(_installed_library, ["libasan.so", "libstdc++.so"])
    return {
        **os.environ,
        SANITIZE_VARIABLE: "1",
        "LD_PRELOAD": " ".join(preloaded),
        # Wide red zones catch an index that is a whole row too far.
        "ASAN_OPTIONS": "detect_leaks=0:redzone=512:detect_stack_use_after_return=0",
        # pytest's default capture would swallow the report.
        "PYTEST_ADDOPTS": os.environ.get("PYTEST_ADDOPTS", "") + " --capture=sys",
    }
