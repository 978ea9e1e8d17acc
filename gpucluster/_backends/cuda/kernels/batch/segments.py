"""Sums of segments."""

import math

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.cuda.backend import CudaBackend

THREADS = 256  # see batch/segments.cu


def sum_segments(backend: CudaBackend, values: Array, offsets: np.ndarray) -> Array:
    xp, width = backend.xp, math.prod(values.shape[1:])
    totals = xp.empty((len(offsets) - 1, *values.shape[1:]))
    backend.kernels("batch/segments.cu", "sum_segments")(
        THREADS * totals.size, xp.ascontiguousarray(values), width, xp.asarray(offsets), totals
    )
    return totals
