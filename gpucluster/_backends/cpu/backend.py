"""The CPU backend."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import blas, cho_factor, lapack

from gpucluster._backends.base import (
    EIGSH_TOLERANCE,
    Array,
    Backend,
    KernelRegistry,
    choose_basis_size,
)
from gpucluster._backends.cpu import cgroups
from gpucluster._backends.cpu.threads import WORKER_POOL, call_uninterrupted

# 1 MiB of float64: temporaries stay in the L2 cache.
TILE_ELEMENTS = 2**17


@cache
def _load_kernels() -> KernelRegistry:
    """Import Numba and the kernels. Each kernel is compiled, or read from disk, on first use."""
    module = call_uninterrupted(import_module, "gpucluster._backends.cpu.kernels.registry")
    return module.CPU_KERNELS


class CpuBackend(Backend):
    name = "cpu"
    xp = np
    sparse = scipy.sparse
    max_brute_force_work = 2e9

    # Loading Numba and the cached kernels costs about as much as this many element operations.
    # Reference implementations run until they have done that much work in total.
    kernel_load_work: float = 3e7
    # The overhead of one reference call, in the same unit.
    CALL_WORK = 1e4
    # A kernel that is not bitwise identical must not depend on earlier calls. It is used if this
    # many calls of the current size would amortize the load.
    AMORTIZATION_CALLS = 100

    def __init__(self) -> None:
        self.host = self
        self._total_work = 0.0

    def activate(self) -> AbstractContextManager[object]:
        return WORKER_POOL.activate()

    def to_device(self, data: Any) -> Any:
        return data

    def to_host(self, data: Any) -> Any:
        return data

    def get_kernel_registry(self, work: float, bitwise_identical: bool) -> KernelRegistry:
        self._total_work += work + self.CALL_WORK
        amortized_work = self._total_work if bitwise_identical else work * self.AMORTIZATION_CALLS
        return {} if amortized_work < self.kernel_load_work else _load_kernels()

    def get_tile_elements(self) -> int:
        return TILE_ELEMENTS

    def get_free_bytes(self) -> int:
        import psutil

        process = psutil.Process()
        usage, limits = process.memory_info(), [psutil.virtual_memory().available]
        if psutil.LINUX:
            limits += cgroups.read_available_bytes(usage.rss - usage.shared)
        if hasattr(process, "rlimit"):
            for resource, used_bytes in (
                (psutil.RLIMIT_DATA, usage.data),
                (psutil.RLIMIT_AS, usage.vms),
            ):
                if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                    limits.append(limit - used_bytes)
        return max(min(limits), 0)

    def compute_squared_norms(self, rows: Array) -> Array:
        return np.einsum("ij,ij->i", rows, rows)

    def map[T](self, task: Callable[[slice], T], blocks: list[slice]) -> list[T]:
        return WORKER_POOL.map(task, blocks)

    def download_scalars(self, *values: Array | np.generic | float) -> np.ndarray:
        return np.array(values, dtype=np.float64)

    def factorize(self, matrix: Array) -> Callable[[Array], Array]:
        # A Cholesky factor is about 7 times faster to compute than the inverse.
        factor = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)[0]

        def solve(block: Array) -> Array:
            if block.size > len(block):
                return lapack.dpotrs(factor, block, lower=True)[0]
            forward_solution = blas.dtrsv(factor, block.ravel(), lower=True)
            return blas.dtrsv(factor, forward_solution, lower=True, trans=True).reshape(block.shape)

        return solve

    def is_positive_definite(self, matrix: Array, update: Array) -> bool:
        updated = blas.dsyrk(1.0, update, 1.0, matrix.T, lower=True, overwrite_c=True)
        return bool(lapack.dpotrf(updated, lower=True, clean=False, overwrite_a=True)[1] == 0)

    def run_eigsh(
        self, matvec: Callable[[Array], Array], k: int, initial_vector: Array, max_products: int
    ) -> Array:
        from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

        n = len(initial_vector)
        basis_size = min(n, choose_basis_size(n, k))
        try:
            return eigsh(
                LinearOperator((n, n), matvec=matvec, dtype=np.float64),
                k,
                which="LA",
                v0=initial_vector,
                ncv=basis_size,
                maxiter=math.ceil(max_products / (basis_size - k)),
                tol=EIGSH_TOLERANCE,
                rng=0,  # for restarts after a breakdown
            )[1]
        except ArpackError as error:
            return getattr(error, "eigenvectors", np.empty((n, 0)))
