"""PyTorch tensors and devices as input.

The `torch` fixture is the real PyTorch on a real GPU, the fake on the fake GPU, and on the CPU the
real one if it is installed.
"""

import importlib.util
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.base import clone

from gpucluster import (
    KMeans,
    MiniBatchKMeans,
    Scaling,
    SpectralClustering,
    SpectralEmbedding,
    TableModel,
    graph,
    image,
    load,
    metrics,
    save,
    select_k,
)
from gpucluster._validation.arrays import to_host_array
from tests.support import references
from tests.support.fake_cupy import pytorch as fake_torch


def round_to_bfloat16(values):
    """Return float32 values that bfloat16 represents exactly."""
    return (np.float32(values).view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


CENTERS = 6 * np.eye(3, 20, dtype=np.float32)
ROWS, LABELS = references.make_labeled_blobs(CENTERS, 30)
ROWS = round_to_bfloat16(ROWS)
WEIGHTS = round_to_bfloat16(np.linspace(0.5, 2, len(ROWS)))
DISTANCES = round_to_bfloat16(cdist(ROWS, ROWS))
AFFINITY = round_to_bfloat16(np.exp(-(DISTANCES**2) / 20))
PIXELS = np.random.default_rng(0).random((12, 16, 4)) / 8
PIXELS[:, 8:, 0] += 0.75
PIXELS[..., 3], PIXELS[0, 0, 3], PIXELS[1, 1, 1] = 1, 0, np.nan
PIXELS = round_to_bfloat16(PIXELS)
MASK = np.float32(np.arange(12 * 16).reshape(12, 16) % 50 > 0)


def run_kmeans(convert, **params):
    X, weights = convert(ROWS), convert(WEIGHTS)
    model = KMeans(3, random_state=0, **params).fit(X, sample_weight=weights)
    score = model.score(X, sample_weight=weights)
    return model.cluster_centers_, model.predict(X), model.transform(X), score, model.exemplars(X)


def run_minibatch(convert):
    model = MiniBatchKMeans(3, batch_size=48, random_state=0).fit(convert(ROWS))
    model.partial_fit(convert(ROWS), sample_weight=convert(WEIGHTS))
    return model.cluster_centers_, model.labels_


def run_spectral(convert, data, **params):
    model = SpectralClustering(3, random_state=0, **params).fit(convert(data))
    return model.labels_, model.predict(convert(data))


def run_embedding(convert):
    model = SpectralEmbedding(2, n_neighbors=40, random_state=0).fit(convert(ROWS))
    return model.embedding_, model.transform(convert(ROWS))


def run_table_model(convert):
    scaling = Scaling.fit(ROWS, "standard")
    kmeans = KMeans(3, random_state=0).fit(scaling.apply(ROWS))
    model = TableModel(kmeans, list("abcdefghijklmnopqrst"), scaling)
    columns = {name: convert(column) for name, column in zip(model.columns, ROWS.T, strict=True)}
    return model.predict(convert(ROWS)), model.predict(columns)


# Each takes the function that converts its array arguments, and returns a tuple of results.
CALLS = {
    "kmeans": run_kmeans,
    "kmeans-init": lambda convert: run_kmeans(convert, init=convert(CENTERS)),
    "kmeans-callable": lambda convert: run_kmeans(
        convert, init=lambda *_, **__: convert(CENTERS), n_init=1
    ),
    "kmeans-cosine": lambda convert: run_kmeans(convert, metric="cosine"),
    "kmeans-3d": lambda convert: (KMeans(3, random_state=0).fit_transform(convert(ROWS)[:, :3]),),
    "minibatch": run_minibatch,
    "select_k": lambda convert: (
        select_k(convert(ROWS), [2, 3], sample_weight=convert(WEIGHTS), random_state=0).scores,
    ),
    "spectral": lambda convert: run_spectral(convert, ROWS),
    "spectral-3d": lambda convert: run_spectral(convert, ROWS[:, :3], affinity="nearest_neighbors"),
    "spectral-rbf": lambda convert: run_spectral(convert, ROWS, gamma=0.05),
    "spectral-precomputed": lambda convert: run_spectral(convert, AFFINITY, affinity="precomputed"),
    "spectral-distances": lambda convert: run_spectral(
        convert, DISTANCES, affinity="precomputed_nearest_neighbors"
    ),
    "embedding": run_embedding,
    "silhouette": lambda convert: tuple(
        metrics.silhouette_samples(convert(data), convert(np.float32(LABELS)), metric=metric)
        for data, metric in [
            (ROWS, "euclidean"), (ROWS, "cosine"), (ROWS, "manhattan"), (DISTANCES, "precomputed"),
        ]
    ),
    "graph": lambda convert: (
        graph.neighbors_graph(convert(ROWS), metric="cosine"),
        graph.laplacian(convert(AFFINITY)),
        graph.spectrum(convert(AFFINITY), 3).eigenvalues,
        metrics.modularity(convert(AFFINITY), convert(np.float32(LABELS))),
    ),
    "image": lambda convert: (
        image.segment(convert(PIXELS), 2, mask=convert(MASK)),
        image.superpixels(convert(PIXELS), 4),
    ),
    "table_model": run_table_model,
}  # fmt: skip


@pytest.fixture
def torch(device, monkeypatch):
    is_installed = importlib.util.find_spec("torch") is not None
    if device.name == "gpu" or (device.name.startswith("cpu") and is_installed):
        return pytest.importorskip("torch")
    monkeypatch.setitem(sys.modules, "torch", fake_torch)
    return fake_torch


@pytest.fixture
def to_tensor(torch, device):
    """Return a function that makes a tensor with autograd history, by default on the device."""

    def convert(values, dtype=torch.bfloat16, location=device.backend.name[:4]):
        return torch.tensor(values).to(location).to(dtype).requires_grad_()[:]

    return convert


def assert_same_results(actual_results, expected_results):
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert type(actual) is type(expected)
        actual, expected = to_host_array(actual), to_host_array(expected)
        if sp.issparse(expected):
            actual, expected = actual.toarray(), expected.toarray()
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_bfloat16_tensors_with_grad_match_float32_arrays(device, to_tensor, name):
    assert_same_results(CALLS[name](to_tensor), CALLS[name](device.put))


@pytest.mark.parametrize("dtype_name", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["kmeans-init", "spectral", "image"])
def test_cpu_tensors_match_numpy_arrays(torch, to_tensor, name, dtype_name):
    actual = CALLS[name](lambda values: to_tensor(values, getattr(torch, dtype_name), "cpu"))
    assert_same_results(actual, CALLS[name](np.asarray))


def test_cpu_tensors_are_streamed_within_memory_limit(to_tensor, monkeypatch):
    monkeypatch.setattr(KMeans, "_fit_in_memory", lambda *_: pytest.fail("X was not streamed"))
    params = {"memory_limit": 2000, "max_iter": 2}
    actual = run_kmeans(
        lambda values: to_tensor(values, location="cpu"), init=to_tensor(CENTERS), **params
    )
    assert_same_results(actual, run_kmeans(np.asarray, init=CENTERS, **params))


def test_float8_tensors_are_converted_to_float32(torch, device, to_tensor):
    tensor = to_tensor(ROWS).detach().to(torch.float8_e4m3fn)
    expected = KMeans(3, random_state=0).fit_transform(device.put(tensor.float().cpu().numpy()))
    assert_same_results([KMeans(3, random_state=0).fit_transform(tensor)], [expected])


def test_quantize_returns_a_bfloat16_palette(to_tensor):
    quantized = image.quantize(to_tensor(PIXELS), 2, alpha=True, random_state=0)
    palette, indices = map(to_host_array, quantized)
    assert palette.dtype.name == "bfloat16"
    is_valid = indices >= 0
    assert np.argwhere(~is_valid).tolist() == [[0, 0], [1, 1]]
    np.testing.assert_allclose(np.float32(palette)[indices][is_valid], PIXELS[is_valid], atol=0.08)


def test_segmentation_scores_accept_tensors(torch, device):
    labels = torch.tensor(np.int64(MASK)).to(device.backend.name[:4])
    assert metrics.segmentation_scores(labels, [labels, labels]) == (1, 1, 0)


def test_plots_accept_tensors(device, to_tensor):
    figure_module = pytest.importorskip("matplotlib.figure")
    from gpucluster import plot

    def draw(convert):
        left, right = figure_module.Figure().subplots(1, 2)
        plot.clusters(convert(ROWS), convert(np.float32(LABELS)), convert(CENTERS), ax=left)
        plot.segmentation(convert(PIXELS), np.int64(MASK), ax=right)
        return *(each.get_offsets().data for each in left.collections), right.images[0].get_array()

    assert_same_results(draw(to_tensor), draw(device.put))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_bfloat16_values_are_located(to_tensor, value):
    for data, function in [(ROWS, KMeans(3).fit), (AFFINITY, graph.laplacian)]:
        data = data.copy()
        data[7, 2] = value
        with pytest.raises(ValueError, match="row 7, column 2"):
            function(to_tensor(data))


def test_unsupported_tensors_are_rejected(torch, to_tensor):
    with pytest.raises(TypeError, match=r"layout=torch.sparse_coo.*to_dense"):
        KMeans(3).fit(to_tensor(ROWS, torch.float32).detach().to_sparse())
    with pytest.raises(ValueError, match="2D array"):
        KMeans(3).fit(to_tensor(WEIGHTS))


@pytest.mark.parametrize("affinity", ["auto", "nearest_neighbors", "rbf"])
def test_a_fitted_model_does_not_alias_its_input(device, to_tensor, affinity):
    tensor = to_tensor(ROWS).detach()
    model = SpectralClustering(3, affinity=affinity, gamma=None if affinity == "auto" else 0.05)
    model.fit(tensor)
    tensor.zero_()
    assert_same_results([model.predict(device.put(ROWS))], [model.labels_])


def test_torch_device_selects_the_device(torch, device):
    assert KMeans(3, device=torch.device("cpu:0")).fit(ROWS).device_ == "cpu"
    for name in (device.backend.name, device.backend.name[:4]):
        assert KMeans(3, device=torch.device(name)).fit(ROWS).device_ == device.backend.name
        assert metrics.silhouette_score(ROWS, LABELS, device=torch.device(name)) > 0.2
    with pytest.raises(ValueError, match=r"device must be .* not 'meta'"):
        KMeans(3, device=torch.device("meta")).fit(ROWS)


def test_clone_pickle_and_save_accept_torch_parameters(torch, device, to_tensor, tmp_path):
    torch_device, init = torch.device(device.backend.name), to_tensor(CENTERS)
    model = KMeans(3, init=init, device=torch_device).fit(to_tensor(ROWS))
    assert model.get_params()["device"] is torch_device and model.init is init
    assert clone(model).device == torch_device
    assert_same_results([clone(model).fit(to_tensor(ROWS)).labels_], [model.labels_])
    save(model, tmp_path / "model")
    assert b"torch" not in pickle.dumps(model)
    for restored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert restored.device == device.backend.name
        np.testing.assert_array_equal(np.float32(restored.init), CENTERS)
        np.testing.assert_array_equal(restored.predict(ROWS), LABELS)


def test_a_spectral_model_of_bfloat16_rows_is_saved(to_tensor, tmp_path):
    model = SpectralClustering(3, affinity="nearest_neighbors").fit(to_tensor(ROWS))
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").predict(ROWS), to_host_array(model.labels_)
    )


@pytest.mark.parametrize("device", ["cpu-kernels"], indirect=True)
def test_bfloat16_is_not_copied_on_the_cpu(to_tensor):
    values = np.random.default_rng(0).random((100_000, 128), np.float32)
    tensor, model = to_tensor(values), KMeans(3, init=values[:3], max_iter=2)
    model.fit(tensor).predict(tensor)  # compiles the kernels
    tracemalloc.start()
    try:
        model.fit(tensor).predict(tensor)
        assert tracemalloc.get_traced_memory()[1] < 0.75 * values.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("device", ["cpu-arrays", "fake-arrays"], indirect=True)
def test_bfloat16_is_read_in_place(to_tensor):
    tensor, arguments = to_tensor(ROWS).detach(), []

    def init(rows, n_clusters, random_state):
        arguments.append(rows)
        return CENTERS

    KMeans(3, init=init, n_init=1).fit(tensor)
    tensor.zero_()
    assert arguments[0].dtype.name == "bfloat16" and not to_host_array(arguments[0]).any()


WITHOUT_ML_DTYPES = """
import sys
{setup}
sys.modules["ml_dtypes"] = None
from gpucluster import KMeans
rows = torch.tensor([[0.0], [1.0], [8.0]]).to("{location}").to(torch.bfloat16)
centers = KMeans(2, init=[[0], [9]], device="{location}").fit(rows).cluster_centers_
print(centers.dtype, centers.tolist())
"""


def assert_fit_works_without_ml_dtypes(setup, location):
    code = WITHOUT_ML_DTYPES.format(setup=setup, location=location)
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "float32 [[0.5], [8.0]]\n", result.stderr


def test_bfloat16_without_ml_dtypes():
    setup = "import tests.support.fake_cupy.pytorch as torch; sys.modules['torch'] = torch"
    assert_fit_works_without_ml_dtypes(setup, "cpu")


class TestRealGpu:
    @pytest.fixture
    def torch(self, real_gpu):
        return pytest.importorskip("torch")

    def test_bfloat16_without_ml_dtypes(self, torch):
        assert_fit_works_without_ml_dtypes("import torch", "cuda")

    @pytest.mark.parametrize("method", ["predict", "transform"])
    def test_input_may_be_overwritten_on_a_side_stream(self, torch, method):
        source = torch.randn(2_000_000, 128, device="cuda")
        cluster_count = 4096 if method == "predict" else 256
        model = KMeans(cluster_count, init=source[:cluster_count], max_iter=1).fit(source[:20_000])
        expected = getattr(model, method)(source)
        for _ in range(3):
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                batch = source.clone()
                actual = getattr(model, method)(batch)
                batch.zero_()
            torch.cuda.synchronize()
            assert int((actual != expected).sum()) == 0

    def test_bfloat16_is_not_copied_to_float32(self, torch, real_gpu):
        cupy = real_gpu.backend.xp
        rows = torch.randn(1_000_000, 256, device="cuda", dtype=torch.bfloat16)
        float32_bytes, pool = 4 * rows.numel(), cupy.cuda.MemoryPool()
        torch.cuda.reset_peak_memory_stats()
        torch_bytes = torch.cuda.memory_allocated()
        sizes = []

        def allocate(size):
            sizes.append(size)
            return pool.malloc(size)

        with cupy.cuda.using_allocator(allocate):
            KMeans(64, max_iter=3, random_state=0).fit(rows).predict(rows)
        assert max(sizes) < float32_bytes
        assert torch.cuda.max_memory_allocated() == torch_bytes

    @pytest.mark.parametrize("shape", [(50_000, 3), (50_000, 64), (20_000, 768)])
    def test_large_bfloat16_input_matches_float32(self, torch, shape):
        torch.manual_seed(0)
        rows = torch.randn(shape, device="cuda", dtype=torch.bfloat16)

        def run_calls(X):
            centers = KMeans(200, max_iter=5, random_state=0).fit(X).cluster_centers_
            return centers, graph.neighbors_graph(X).indices

        expected = run_calls(rows.float())
        assert_same_results(run_calls(rows), expected)
        uploaded = KMeans(200, max_iter=5, random_state=0, device="cuda").fit(rows.cpu())
        assert_same_results([uploaded.cluster_centers_], [expected[0].get()])

    def test_results_convert_to_tensors_without_a_copy(self, torch):
        model = KMeans(3).fit(torch.tensor(ROWS, device="cuda"))
        for result in (model.labels_, model.cluster_centers_):
            tensor = torch.from_dlpack(result)
            assert tensor.is_cuda and tensor.data_ptr() == result.data.ptr

    def test_parameters_and_pinned_tensors(self, torch):
        parameter = torch.nn.Parameter(torch.tensor(ROWS, device="cuda"))
        pinned = torch.tensor(ROWS).bfloat16().pin_memory()
        model = KMeans(
            3, init=parameter[np.unique(LABELS, return_index=True)[1]], device=parameter.device
        )
        np.testing.assert_array_equal(model.fit_predict(parameter).get(), LABELS)
        np.testing.assert_array_equal(model.fit_predict(pinned), LABELS)
