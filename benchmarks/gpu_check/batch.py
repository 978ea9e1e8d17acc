"""One library's Lloyd iterations on a batch of problems, from equal centers."""

import numpy as np

import gpucluster
from benchmarks.gpu_check import data, targets
from benchmarks.gpu_check.lloyd import TINY_ITERATIONS, compute_inertia
from benchmarks.harness import GPUCLUSTER

DTYPES = {targets.OVERLAPPING: np.float32, targets.OVERLAPPING_FLOAT16: np.float16}
TINY_PROBLEM_COUNT = 2


def _prepare_gpucluster(X, init, max_iter):
    def run():
        options = {"init": init, "max_iter": max_iter, "tol": 0, "device": "cuda"}
        return gpucluster.fit_kmeans_batch(X, init.shape[1], **options).cluster_centers

    return run


def _prepare_flash_kmeans(X, init, max_iter):
    import torch
    from flash_kmeans.kmeans_triton_impl import batch_kmeans_Euclid

    X, init = torch.from_dlpack(X), torch.from_dlpack(init)

    def run():
        options = {"max_iters": max_iter, "tol": 0.0, "init_centroids": init.clone()}
        return batch_kmeans_Euclid(X, init.shape[1], **options)[1]

    return run


IMPLEMENTATIONS = {GPUCLUSTER: _prepare_gpucluster, "flash-kmeans": _prepare_flash_kmeans}


def measure_cases(context, library):
    shape = targets.BATCH_PROBLEM.scale_down(context.is_tiny)
    count = TINY_PROBLEM_COUNT if context.is_tiny else targets.BATCH_PROBLEM_COUNT
    max_iter = TINY_ITERATIONS if context.is_tiny else targets.LLOYD_ITERATIONS
    for kind, dtype in DTYPES.items():
        with context.record_case(data=kind, shape=f"{count} x {shape}") as row:
            X = data.make_mixture(context.xp, count * shape.n, shape.d, shape.k)
            X = X.astype(dtype, copy=False).reshape(count, shape.n, shape.d)
            run = IMPLEMENTATIONS[library](X, X[:, : shape.k].copy(), max_iter)
            seconds, centers = context.time_call(run)
            inertia = sum(compute_inertia(context, X[i], centers[i]) for i in range(count))
            row.update(seconds=seconds, inertia=inertia)
