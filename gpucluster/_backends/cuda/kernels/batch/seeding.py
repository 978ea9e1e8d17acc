"""Greedy k-means++ for all problems, in one launch."""

from typing import cast

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.cuda.backend import CudaBackend
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.batch import (
    SEEDING_EXPONENT,
    TRIAL_COUNT,
    BatchLayout,
    SeedingSample,
)

THREADS = 512  # see batch/seeding.cu


def select_batch_seeds(
    points: Points, layout: BatchLayout, sample: SeedingSample, origins: Array,
    quantiles: np.ndarray,
) -> Array:  # fmt: skip
    backend, d, size = cast(CudaBackend, points.backend), points.n_features, len(sample.rows)
    xp = backend.xp
    kernel = backend.kernels("batch/seeding.cu", "select_batch_seeds", VALUE=points.values.dtype)
    sizes = size * d, size * (TRIAL_COUNT + 3), origins.size * TRIAL_COUNT
    chosen = xp.empty(int(layout.center_offsets[-1]), np.int32)
    kernel(
        THREADS * len(origins), points.values, d, *sample,
        *xp.asarray(np.stack([layout.offsets, layout.center_offsets])), origins, SEEDING_EXPONENT,
        xp.asarray(quantiles), *(xp.empty(count, np.float32) for count in sizes), chosen,
    )  # fmt: skip
    return chosen
