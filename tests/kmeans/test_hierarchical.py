"""HierarchicalKMeans."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from gpucluster import HierarchicalKMeans, KMeans, load, save
from gpucluster._kmeans.hierarchical import pipeline, tree
from tests.chunking.test_streaming import CountingArray, assert_same_fit
from tests.conftest import GPUS

RNG = np.random.default_rng(0)
X = (RNG.standard_normal((600, 5)) * RNG.uniform(0.5, 2, (600, 1))).astype(np.float32)
WEIGHTS = RNG.random(600) * (np.arange(600) > 100)
PARAMS = {"n_clusters": 30, "n_parents": 5, "n_probes": 2, "max_iter": 2, "random_state": 0}
on_cpu = pytest.mark.parametrize("device", ["cpu-kernels"], indirect=True)
pytestmark = pytest.mark.usefixtures("device")


def search_tree(model, rows):
    """Return the labels and distances that the documented search gives."""
    metric = "sqeuclidean" if model.metric == "euclidean" else "cosine"
    probes = cdist(rows, model.parent_centers_, metric).argsort(axis=1)[:, : model.n_probes]
    is_probed = (probes[:, :, None] == model.parent_indices_).any(axis=1)
    distances = np.where(is_probed, cdist(rows, model.cluster_centers_, metric), np.inf)
    return distances.argmin(axis=1), distances.min(axis=1)


@pytest.mark.parametrize(("metric", "weights"), [("euclidean", None), ("cosine", WEIGHTS)])
def test_labels_are_the_nearest_centers_of_the_probed_parents(metric, weights):
    model = HierarchicalKMeans(**PARAMS, metric=metric).fit(X, sample_weight=weights)
    labels, distances = search_tree(model, X)
    assert model.cluster_centers_.shape == (30, 5) and len(np.unique(labels)) == 30
    np.testing.assert_array_equal(model.labels_, labels)
    assert model.inertia_ == pytest.approx(np.sum(distances * (1 if weights is None else weights)))
    np.testing.assert_array_equal(model.predict(X[7:9]), labels[7:9])
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_)


@on_cpu
@pytest.mark.parametrize("n_probes", [1, 3, 99])
def test_without_refinement_probes_change_only_the_labels(monkeypatch, n_probes):
    monkeypatch.setattr(tree, "MIN_BLOCK_PAIRS", 500)
    model = HierarchicalKMeans(**PARAMS, n_refinements=0).fit(X).set_params(n_probes=n_probes)
    refitted = clone(model).fit(X)
    np.testing.assert_array_equal(refitted.cluster_centers_, model.cluster_centers_)
    np.testing.assert_array_equal(refitted.labels_, search_tree(model, X)[0])
    np.testing.assert_array_equal(model.predict(X), refitted.labels_)


@on_cpu
def test_a_refinement_moves_each_center_to_the_mean_of_its_rows():
    before, after = (HierarchicalKMeans(**PARAMS, n_refinements=n).fit(X) for n in (1, 2))
    means = [X[before.labels_ == label].mean(axis=0, dtype=np.float64) for label in range(30)]
    np.testing.assert_allclose(after.cluster_centers_, means, rtol=1e-6)
    assert after.inertia_ < before.inertia_


@on_cpu
@pytest.mark.parametrize(
    ("options", "weights", "rows_per_leaf"),
    [
        ({}, None, 256),
        ({}, None, 12),
        ({"allocation": "size"}, WEIGHTS, 256),
        ({"metric": "cosine"}, WEIGHTS, 12),
    ],
)
def test_one_seed_gives_one_result_in_memory_streamed_and_on_dask(
    monkeypatch, options, weights, rows_per_leaf
):
    monkeypatch.setattr(pipeline, "ROWS_PER_LEAF", rows_per_leaf)
    monkeypatch.setattr(pipeline, "ROWS_PER_PARENT", 20)
    model, rows = HierarchicalKMeans(**PARAMS, **options), CountingArray(X)
    expected = clone(model).fit(X, sample_weight=weights)
    assert_same_fit(
        model.set_params(memory_limit=60_000).fit(rows, sample_weight=weights), expected
    )
    assert model.score(rows, sample_weight=weights) == pytest.approx(-expected.inertia_)
    assert rows.max_read_rows < len(X) / 3
    blocks = da.from_array(X, ((250, 0, 1, 349), -1))
    with dask.config.set(scheduler="synchronous"):
        model.set_params(memory_limit=None).fit(blocks, sample_weight=weights)
        assert isinstance(model.labels_, da.Array)
        assert_same_fit(model, expected)


@pytest.mark.parametrize("device", GPUS, indirect=True)
def test_streaming_and_device_input(device):
    model = HierarchicalKMeans(8, n_parents=2, max_iter=1, random_state=0)
    streamed = clone(model).set_params(memory_limit=60_000).fit(X)
    model.fit(device.put(X))
    np.testing.assert_array_equal(model.labels_.get(), streamed.labels_)
    np.testing.assert_array_equal(model.parent_indices_.get(), streamed.parent_indices_)
    np.testing.assert_array_equal(model.predict(X), streamed.labels_)


@on_cpu
def test_outliers_do_not_take_the_parents_or_the_leaves():
    rows = np.random.default_rng(0).standard_normal((8000, 5), np.float32)
    rows[:200] *= np.geomspace(10, 1e6, 200)[:, None]
    model = HierarchicalKMeans(1024, random_state=0).fit(rows)
    assert np.bincount(model.parent_indices_).max() < 1024 / 6
    assert np.bincount(model.labels_[200:]).max() < 100


@on_cpu
def test_inertia_is_near_that_of_a_flat_fit():
    rows = np.random.default_rng(0).standard_t(5, (5000, 5)).astype(np.float32)
    rows[::2] = rows[::2] / 3 + 20  # a denser half, in which the allocations differ
    flat = KMeans(100, init=rows[:100], max_iter=25).fit(rows)
    by_inertia, by_size = (
        HierarchicalKMeans(100, allocation=name, random_state=0).fit(rows)
        for name in pipeline.ALLOCATIONS
    )
    assert by_inertia.inertia_ < min(1.08 * flat.inertia_, by_size.inertia_)
    assert np.bincount(by_size.labels_).std() < np.bincount(by_inertia.labels_).std()


@on_cpu
def test_a_sampled_fit_keeps_a_small_distant_cluster_and_a_heavy_row():
    rows, weights = np.random.default_rng(0).random((40_000, 5), np.float32), np.ones(40_000)
    rows[[7, 20_000]], rows[9], weights[9] = 500, -2, 2000
    model = HierarchicalKMeans(8, random_state=0).fit(rows, sample_weight=weights)
    np.testing.assert_array_equal(np.bincount(model.labels_)[model.labels_[[7, 9]]], [2, 1])


@on_cpu
@pytest.mark.parametrize("allocation", pipeline.ALLOCATIONS)
def test_centers_move_from_duplicate_rows_to_distinct_ones(allocation):
    rows = np.r_[X[:200] - 30, np.tile(X[:4] + 30, (300, 1))]
    model = HierarchicalKMeans(60, n_parents=2, allocation=allocation, random_state=0).fit(rows)
    assert len(np.unique(model.labels_)) == 60


@on_cpu
@pytest.mark.parametrize("weights", [None, np.arange(300) < 6])
def test_too_few_distinct_rows_give_a_warning(weights):
    rows = np.tile(X[:6], (50, 1))
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(6\)"):
        model = HierarchicalKMeans(40, n_parents=9, random_state=0).fit(rows, sample_weight=weights)
    assert model.inertia_ == pytest.approx(0, abs=1e-9) and len(model.cluster_centers_) == 40
    np.testing.assert_array_equal(model.labels_, model.predict(rows))


@on_cpu
def test_zero_rows_get_label_0_under_the_cosine_metric():
    model = HierarchicalKMeans(**PARAMS, metric="cosine").fit(np.r_[0 * X[:3], X])
    assert not model.labels_[:3].any()
    assert model.inertia_ == pytest.approx(3 + search_tree(model, X)[1].sum())


@pytest.mark.parametrize("device", ["cpu-arrays"], indirect=True)
def test_sparse_rows():
    rows = X * (abs(X) > 0.3)
    model = HierarchicalKMeans(**PARAMS).fit(scipy.sparse.csr_matrix(rows))
    np.testing.assert_array_equal(model.labels_, search_tree(model, rows)[0])


@on_cpu
def test_saved_and_pickled_models_predict_alike(tmp_path):
    model = HierarchicalKMeans(**PARAMS).fit(X)
    save(model, tmp_path / "tree.model")
    for copy in load(tmp_path / "tree.model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.predict(X), model.labels_)
    model.parent_indices_ = model.parent_indices_[::-1]
    with pytest.raises(ValueError, match="ascend from 0 to 4"):
        model.predict(X)
    with pytest.raises(ValueError, match="ascend from 0 to 4"):
        save(model, tmp_path / "tree.model")


@on_cpu
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_parents": 0}, "n_parents"),
        ({"n_probes": 0}, "n_probes"),
        ({"allocation": "cost"}, "allocation"),
        ({"n_clusters": 601}, "n_clusters=601"),
        ({"n_clusters": 601, "memory_limit": 1e4}, "n_clusters=601"),
    ],
)
def test_invalid_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        HierarchicalKMeans(**PARAMS | options).fit(X)
