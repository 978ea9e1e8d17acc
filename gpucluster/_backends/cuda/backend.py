"""The backend of one CUDA device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse

from gpucluster._backends.base import (
    EIGSH_TOLERANCE,
    Array,
    Backend,
    KernelRegistry,
    choose_basis_size,
)
from gpucluster._backends.cuda.interop import import_foreign_array
from gpucluster._backends.cuda.launch import KernelLoader
from gpucluster._backends.cuda.memory import get_active_pool, measure_free_bytes
from gpucluster._backends.cuda.upload import upload_array

# A float64 tile takes at most this fraction of the device's memory. About 16 are alive at once.
TILE_FRACTION = 1 / 512
MIN_TILE_ELEMENTS, MAX_TILE_ELEMENTS = 2**16, 2**23
# cupyx eigsh indexes its basis with 32 bits.
MAX_EIGSH_BASIS_ELEMENTS = 2**31


class CudaBackend(Backend):
    max_brute_force_work = 1e14
    round_trip_work = 5e6

    def __init__(self, index: int, host: Backend, registry: KernelRegistry) -> None:
        import cupy
        import cupyx.scipy.sparse

        self.index, self.host, self._registry = index, host, registry
        self.name = f"cuda:{index}"
        self.xp = cupy
        self.sparse = cupyx.scipy.sparse
        self.kernels = KernelLoader(cupy)
        device = cupy.cuda.Device(index)
        self.architecture, attributes = int(device.compute_capability), device.attributes
        self.multiprocessor_count = attributes["MultiProcessorCount"]
        self.resident_threads = (
            self.multiprocessor_count * attributes["MaxThreadsPerMultiProcessor"]
        )
        self._total_bytes = int(cupy.cuda.runtime.getDeviceProperties(index)["totalGlobalMem"])

    @contextmanager
    def activate(self) -> Iterator[None]:
        # Small problems run on the host, where they need its workers and its BLAS limit.
        with self.xp.cuda.Device(self.index), self.host.activate():
            yield

    def to_device(self, data: Any) -> Any:
        xp = self.xp
        if isinstance(data, np.ndarray):
            return upload_array(xp, self.host, data)
        if scipy.sparse.issparse(data):
            data = data.tocsr()
            parts = tuple(map(self.to_device, (data.data, data.indices, data.indptr)))
            return self.sparse.csr_matrix(parts, shape=data.shape)
        if self.sparse.issparse(data):
            if data.data.device.id == self.index:
                return data
            with data.data.device:
                data = data.tocsr()
            parts = tuple(xp.asarray(part) for part in (data.data, data.indices, data.indptr))
            return self.sparse.csr_matrix(parts, shape=data.shape)
        return xp.asarray(import_foreign_array(self, data))

    def to_host(self, data: Any) -> Any:
        return data.get()

    def get_kernel_registry(self, work: float, bitwise_identical: bool) -> KernelRegistry:
        return self._registry

    def get_free_bytes(self) -> int:
        return measure_free_bytes(self.xp)

    def make_uploader(
        self, shape: tuple[int, ...], dtype: np.dtype
    ) -> Callable[[Array, Any], None]:
        import cupyx

        # Only a copy from pinned memory, on a separate stream, overlaps with kernels.
        pinned, stream = cupyx.empty_pinned(shape, dtype), self.xp.cuda.Stream(non_blocking=True)

        def upload(target: Any, rows: Any) -> None:
            staged = pinned[: len(target)]
            np.copyto(staged, rows)
            with self.xp.cuda.Device(self.index):
                target.set(staged, stream=stream)
                stream.synchronize()

        return upload

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def release_memory(self) -> None:
        super().release_memory()
        with self.xp.cuda.Device(self.index):
            if (pool := get_active_pool(self.xp)) is not None:
                pool.free_all_blocks()
            self.xp.get_default_pinned_memory_pool().free_all_blocks()

    def get_tile_elements(self) -> int:
        # The tile size determines the summation order, so it must not depend on free memory.
        pool = get_active_pool(self.xp)
        limit = 0 if pool is None else pool.get_limit()  # CUPY_GPU_MEMORY_LIMIT, or 0
        element_count = int(TILE_FRACTION * min(limit or self._total_bytes, self._total_bytes)) // 8
        return min(max(element_count, MIN_TILE_ELEMENTS), MAX_TILE_ELEMENTS)

    def is_positive_definite(self, matrix: Array, update: Array) -> bool:
        import cupyx

        try:
            with cupyx.errstate(linalg="raise"):  # cuSOLVER's status is otherwise ignored
                self.xp.linalg.cholesky(matrix + update @ update.T)
        except np.linalg.LinAlgError:
            return False
        return True

    def run_eigsh(
        self, matvec: Callable[[Array], Array], k: int, initial_vector: Array, max_products: int
    ) -> Array:
        from cupyx.scipy.sparse.linalg import LinearOperator, eigsh

        xp, n = self.xp, len(initial_vector)
        basis_size = min(n - 1, choose_basis_size(n, k), (MAX_EIGSH_BASIS_ELEMENTS - 1) // n)
        if basis_size < k + 2:
            return xp.empty((n, 0))
        try:
            vectors = eigsh(
                LinearOperator((n, n), matvec=matvec, dtype=np.float64),
                k,
                which="LA",
                v0=initial_vector.copy(),  # CuPy 14.2 overwrites it
                ncv=basis_size,
                maxiter=max_products,
                tol=EIGSH_TOLERANCE,
            )[1]
        except (RuntimeError, np.linalg.LinAlgError) as error:
            if type(error) not in (RuntimeError, np.linalg.LinAlgError):
                raise  # a CUDA fault, not a breakdown of Lanczos
            return xp.empty((n, 0))
        return vectors
