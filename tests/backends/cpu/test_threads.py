"""The worker pool respects thread limits, and its thread count does not affect results."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from sklearn.datasets import make_moons

from gpucluster import KMeans, SpectralClustering
from gpucluster._backends.cpu.threads import WORKER_POOL
from gpucluster._backends.selection import select_backend
from tests.support.devices import install_fake_gpu

DATA = np.random.default_rng(0).standard_normal((12_000, 40), dtype=np.float32)


def compute_kmeans_bytes(n_clusters=70):
    model = KMeans(n_clusters, random_state=0, device="cpu").fit(DATA)
    return model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_


def compute_embedding_bytes():
    X = make_moons(20_000, noise=0.1, random_state=0)[0]
    return SpectralClustering(3, random_state=0, device="cpu").fit(X).embedding_.tobytes()


@pytest.mark.parametrize("compute_bytes", [compute_kmeans_bytes, compute_embedding_bytes])
def test_results_are_bitwise_identical_for_any_thread_count(monkeypatch, compute_bytes):
    results = set()
    for thread_count in (1, 2, 5):
        monkeypatch.setattr(WORKER_POOL, "get_thread_limit", lambda limit=thread_count: limit)
        results.add(compute_bytes())
    assert len(results) == 1


def test_concurrent_fits_agree_and_restore_blas_limits():
    expected_info = threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as executor:
        assert len(set(executor.map(compute_kmeans_bytes, [5] * 4))) == 1
    assert threadpoolctl.threadpool_info()[: len(expected_info)] == expected_info


def test_a_gpu_call_limits_blas_for_its_host_steps():
    def get_blas_limits():
        pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        return {pool["num_threads"] for pool in pools}

    with install_fake_gpu(), threadpoolctl.threadpool_limits(2):
        with select_backend("cuda").backend.activate():
            assert min(get_blas_limits()) == 1
        assert get_blas_limits() == {2}


def test_thread_limit_follows_threadpoolctl_and_omp_num_threads(monkeypatch):
    with threadpoolctl.threadpool_limits(1):
        assert WORKER_POOL.get_thread_limit() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert WORKER_POOL.get_thread_limit() == 1
