"""Backend selection, and transfers between the host and the device."""

import pickle
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from gpucluster import KMeans, SpectralClustering, graph
from gpucluster._eigensolver import laplacian
from gpucluster._kmeans.init import host_offload
from gpucluster._spectral import valleys
from tests.support import references
from tests.support.devices import install_fake_gpu
from tests.support.fake_cupy import ForeignCudaArray

X, _ = references.make_labeled_blobs([[0, 0], [9, 0], [0, 9]], 30)
for_both_estimators = pytest.mark.parametrize("estimator", [KMeans, SpectralClustering])


def get_fit_device(**options):
    return KMeans(3, **options).fit(X).device_


@pytest.mark.usefixtures("unprobed_devices")
class TestSelection:
    def test_a_working_gpu_is_selected(self):
        with install_fake_gpu(device_count=2):
            assert [get_fit_device(device=name) for name in ("auto", "cpu", "cuda", "cuda:1")] == [
                "cuda:0", "cpu", "cuda:0", "cuda:1",
            ]  # fmt: skip
            with pytest.raises(RuntimeError, match="no cuda:2"):
                get_fit_device(device="cuda:2")

    def test_environment_variable_overrides_only_auto(self, monkeypatch):
        monkeypatch.setenv("GPUCLUSTER_DEVICE", "cpu")
        with install_fake_gpu():
            assert (get_fit_device(), get_fit_device(device="cuda")) == ("cpu", "cuda:0")
        monkeypatch.setenv("GPUCLUSTER_DEVICE", "tpu")
        with pytest.raises(ValueError, match="GPUCLUSTER_DEVICE must be"):
            get_fit_device()

    @pytest.mark.filterwarnings("error")
    def test_without_cupy(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "cupy", None)
        assert get_fit_device() == "cpu"
        with pytest.raises(RuntimeError, match=r'not installed.*\[cuda13\].*device="cpu"'):
            get_fit_device(device="cuda")

    @pytest.mark.filterwarnings("error")
    def test_without_a_device(self):
        with install_fake_gpu(device_count=0):
            assert get_fit_device() == "cpu"
            with pytest.raises(RuntimeError, match=r"no CUDA device.*nvidia-smi"):
                get_fit_device(device="cuda")

    @pytest.mark.filterwarnings("error")
    def test_missing_driver_gives_no_warning(self):
        with install_fake_gpu() as driver:
            driver.driver_status, driver.driver_version = 35, 0
            assert get_fit_device() == "cpu"

    @pytest.mark.parametrize(
        ("status", "expected"),
        [
            (3, "cudaErrorInitializationError.*spawn"),
            (34, "cudaErrorStubLibrary.*LD_LIBRARY_PATH"),
            (35, "cudaErrorInsufficientDriver.*too old"),
            (46, "cudaErrorDevicesUnavailable.*nvidia-smi"),
            (802, "cudaErrorSystemNotReady.*nvidia-fabricmanager"),
            (803, "cudaErrorSystemDriverMismatch.*Reboot"),
            (804, "cudaErrorCompatNotSupportedOnDevice.*cuda-compat"),
            (999, "cudaErrorUnknown.*nvidia_uvm"),
        ],
    )
    def test_driver_error_is_reported_with_a_hint(self, status, expected):
        with install_fake_gpu() as driver:
            driver.driver_status = status
            with pytest.warns(UserWarning, match=f"error {status}.*{expected}") as warning_records:
                assert get_fit_device() == get_fit_device() == "cpu"
            with pytest.raises(RuntimeError, match=expected):
                get_fit_device(device="cuda")
        assert len(warning_records) == 1

    def test_a_broken_gpu_warns_once(self):
        with (
            install_fake_gpu(broken=True),
            pytest.warns(UserWarning, match="present but") as warning_records,
        ):
            assert get_fit_device() == get_fit_device() == "cpu"
        assert len(warning_records) == 1

    @for_both_estimators
    def test_auto_selects_the_input_device_and_results_return_to_it(self, estimator):
        with install_fake_gpu(device_count=2):
            import cupy

            with cupy.cuda.Device(1):
                data = cupy.asarray(X)
            for device, expected in [("auto", "cuda:1"), ("cuda:0", "cuda:0"), ("cpu", "cpu")]:
                model = estimator(3, device=device).fit(data)
                assert (model.device_, model.labels_.device.id) == (expected, 1)
            assert cupy.cuda.runtime.getDevice() == 0


def test_input_type_determines_output_type(gpu):
    for data, dense, sparse in [
        (X.tolist(), np.ndarray, sp),
        (gpu.put(X), gpu.backend.xp.ndarray, gpu.backend.sparse),
    ]:
        kmeans, spectral = KMeans(3).fit(data), SpectralClustering(3).fit(data)
        A = graph.neighbors_graph(data)
        arrays = [
            kmeans.labels_, kmeans.cluster_centers_, kmeans.predict(data), kmeans.transform(data),
            spectral.labels_, spectral.embedding_, spectral.eigenvalues_,
            graph.spectrum(A, 5).eigenvectors,
        ]  # fmt: skip
        assert all(isinstance(array, dense) for array in arrays)
        assert all(map(sparse.issparse, [A, graph.laplacian(A), spectral.affinity_matrix_]))


def test_cupyx_affinity(gpu):
    A = references.chained([references.make_clique(30)] * 3, 0.1)
    labels = SpectralClustering(3, affinity="precomputed").fit_predict(gpu.put(A).tocoo())
    assert adjusted_rand_score(np.arange(90) // 30, labels.get()) == 1


@for_both_estimators
def test_pickles_hold_no_device_memory(gpu, estimator):
    model = estimator(3).fit(gpu.put(X))
    serialized = pickle.dumps(model)
    assert b"cupy" not in serialized
    np.testing.assert_array_equal(pickle.loads(serialized).labels_, model.labels_.get())


def test_both_devices_give_the_same_fit(gpu):
    data = np.random.default_rng(0).random((700, 5), dtype=np.float32)
    on_gpu, on_cpu = (KMeans(7, random_state=0, device=name).fit(data) for name in ("cuda", "cpu"))
    np.testing.assert_array_equal(on_gpu.cluster_centers_, on_cpu.cluster_centers_)


@for_both_estimators
@pytest.mark.parametrize("foreign", [False, True])
def test_fit_on_device_input_downloads_no_large_array(fake_gpu, monkeypatch, estimator, foreign):
    monkeypatch.setattr(host_offload, "MAX_HOST_WORK", 0)  # as for a large problem
    monkeypatch.setattr(laplacian, "DIAGONAL_SAMPLE_SIZE", 512)  # likewise, far below n
    monkeypatch.setattr(valleys, "MIN_SAMPLE_SIZE", 150)
    monkeypatch.setattr(valleys, "SAMPLE_ROWS_PER_CLUSTER", 50)
    host, expected_labels = make_moons(6000, noise=0.09, random_state=0)
    data = ForeignCudaArray(host) if foreign else fake_gpu.put(host)
    fake_gpu.counters.reset()
    model = estimator(2, random_state=0).fit(data)
    assert max(fake_gpu.counters.downloads) < len(host)  # under a byte per row
    assert max(fake_gpu.counters.uploads) < host.nbytes or estimator is SpectralClustering
    if estimator is SpectralClustering:
        assert fake_gpu.counters.eigsh_calls == 1
        assert adjusted_rand_score(expected_labels, model.labels_.get()) > 0.97


def test_large_attributes_are_downloaded_on_first_use(fake_gpu):
    model = SpectralClustering(3).fit(X)
    fake_gpu.counters.reset()
    assert model.embedding_ is model.embedding_
    assert fake_gpu.counters.downloads == [model.embedding_.nbytes]
