"""A device under test."""

import math
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from gpucluster._backends import selection
from gpucluster._backends.cpu.backend import CpuBackend
from gpucluster._backends.cpu.kernels.assignment import selection as assignment
from gpucluster._backends.cuda.backend import CudaBackend
from gpucluster._backends.cuda.kernels.assignment import selection as cuda_assignment
from gpucluster._backends.cuda.kernels.assignment import tiled as tiled_assignment
from gpucluster._backends.primitives import distances
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._kmeans.init import host_offload
from tests.support import emulator, fake_cupy

CPU_KERNELS = ("cpu-kernels", "cpu-bounds")
FAKE_GPU_OPTIONS = {
    "fake-arrays": {},
    "fake-kernels": {},
    "fake-filter": {},
    "fake-bounds": {},
    "fake-reversed": {"warp_order": "reverse"},
    "fake-sm75": {"compute_capability": "75"},
}


def reset_device_caches():
    selection._create_cuda_backend.cache_clear()
    selection._get_gpu_unavailable_reason.cache_clear()
    selection._cuda_processes.clear()


@contextmanager
def install_fake_gpu(**options):
    reset_device_caches()
    try:
        with fake_cupy.install_modules(**options) as counters:
            yield counters
    finally:
        reset_device_caches()


@dataclass
class Device:
    name: str
    backend: Any
    counters: Any  # the fake CuPy's, or None

    def put(self, data):
        return self.backend.to_device(data)

    def get(self, data):
        return data if isinstance(data, int) else self.backend.to_host(data)

    def points(self, values):
        return as_points(self.backend, self.put(np.asarray(values)))


@contextmanager
def enter_device(name):
    """Make `device="auto"` mean the named device, and force its choice of kernels."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv(selection.ENVIRONMENT_VARIABLE, "cpu" if name.startswith("cpu") else "cuda")
        patch.setattr(CpuBackend, "kernel_load_work", 0 if name in CPU_KERNELS else math.inf)
        if name == "cpu-bounds":
            patch.setattr(assignment, "MAX_FUSED_LLOYD_WORK", 0)
            patch.setattr(assignment, "MAX_BRUTE_FORCE_ROW_WORK", 0)
        if name in ("cpu-bounds", "fake-reversed"):
            patch.setattr(distances, "MAX_EXACT_MATRIX_WORK", 0)
        if name.endswith(("-filter", "-bounds", "-reversed", "-sm75")):
            patch.setattr(cuda_assignment, "MAX_EXACT_WORK", 0)
        if name.endswith(("-bounds", "-reversed")):
            for limit in ("WORK", "CENTERS", "ITERATIONS"):
                patch.setattr(tiled_assignment, f"MIN_TILE_BOUND_{limit}", 0)
        if name in ("fake-arrays", "gpu-filter"):
            patch.setattr(host_offload, "MAX_HOST_WORK", 0)
        counters = None
        if name == "fake-arrays":
            patch.setattr(CudaBackend, "get_kernel_registry", lambda *_: {})
        elif name in FAKE_GPU_OPTIONS:
            emulator.require()
        if name in FAKE_GPU_OPTIONS:
            counters = stack.enter_context(install_fake_gpu(**FAKE_GPU_OPTIONS[name]))
        backend = selection.select_backend("auto").backend
        stack.enter_context(backend.activate())
        yield Device(name, backend, counters)
