"""The tests that ship with the installed scikit-learn, run against our classes on the CPU."""

import inspect
import re
import warnings
from importlib import import_module

import numpy as np
import pytest
import sklearn.cluster
import threadpoolctl

import gpucluster

MODULES = {
    "k_means": "sklearn.cluster.tests.test_k_means",
    "spectral": "sklearn.cluster.tests.test_spectral",
    "embedding": "sklearn.manifold.tests.test_spectral_embedding",
}
# The number of test functions that scikit-learn 1.9 and 1.10 both provide, by module.
MIN_TEST_COUNTS = {"k_means": 43, "spectral": 8, "embedding": 9}
# Each is a row of a table in docs/scikit-learn.md.
EXPECTED_FAILURES = {
    "k_means_kmeans_verbose": "Progress is a bar on standard error.",
    "k_means_minibatch_declared_convergence": "No text is printed, and Lloyd steps count.",
    "k_means_minibatch_iter_steps": "Batches hold 16 rows per cluster, and Lloyd steps count.",
    "k_means_score_max_iter": "The search on so few rows converges before the first counted step.",
    "k_means_warning_elkan_1_cluster": "`algorithm` is ignored, so there is nothing to warn of.",
    "spectral_affinities": "A disconnected graph does not warn; a constant affinity is an error.",
    "spectral_verbose": "The stages go to standard error.",
    "embedding_error_pyamg_not_available": 'eigen_solver="amg" does not need PyAMG.',
}
# Since scikit-learn 1.10, these expect a warning for a disconnected graph, which SpectralClustering
# does not emit. They run with that expectation inverted, so their other assertions still apply.
DISCONNECTED_GRAPH_TESTS = {"spectral_precomputed_nearest_neighbors_filtering"}
FIXTURES = {"global_random_seed", "global_dtype", "capsys", "monkeypatch"}
PUBLIC_NAMES = {
    "KMeans", "MiniBatchKMeans", "SpectralClustering", "SpectralEmbedding", "k_means",
    "spectral_clustering",
}  # fmt: skip

pytestmark = pytest.mark.filterwarnings("ignore")


def _is_applicable(test):
    """Leave out tests of private names, and those that would run only scikit-learn's code."""
    source = re.sub(r'(?s:""".*?""")|#.*', "", inspect.getsource(test))
    parametrized = " ".join(
        str(mark.args[0]) for mark in test.pytestmark if mark.name == "parametrize"
    )
    required = {
        name
        for name, parameter in inspect.signature(test).parameters.items()
        if parameter.default is parameter.empty
    }
    return (
        PUBLIC_NAMES & set(re.findall(r"\w+", source))
        and not re.search(r"\._[a-z]|setattr\(\s*_[a-z]", source)
        and required <= FIXTURES | set(re.findall(r"\w+", parametrized))
    )


def collect_tests(prefix):
    """Return the applicable tests of `MODULES[prefix]`, by their name in this module."""
    # scikit-learn registers its marks in its own pytest configuration, which is not installed.
    with warnings.catch_warnings(action="ignore", category=pytest.PytestUnknownMarkWarning):
        module = import_module(MODULES[prefix])
    tests = {}
    for name, test in vars(module).items():
        if name.startswith("test_") and inspect.isfunction(test):
            marks = getattr(test, "pytestmark", [])
            test.pytestmark = [mark for mark in marks if mark.name in ("parametrize", "skipif")]
            if _is_applicable(test):
                tests[f"test_{prefix}_{name.removeprefix('test_')}"] = test
    return tests


def forbid_warning(category, *, match):
    """Replace `pytest.warns` with its inverse: a warning of `category` raises an exception."""
    assert match == "Graph is not fully connected"
    return warnings.catch_warnings(action="error", category=category)


TESTS = {name: test for prefix in MODULES for name, test in collect_tests(prefix).items()}
globals().update(TESTS)


@pytest.fixture
def global_random_seed():
    return 42


@pytest.fixture(params=[np.float32, np.float64])
def global_dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def substitute_public_names(request, monkeypatch):
    """Put our names in the test's module, and our classes among its parameters."""
    monkeypatch.setenv("GPUCLUSTER_DEVICE", "cpu")
    module = request.function.__globals__
    for name in module.keys() & PUBLIC_NAMES:
        monkeypatch.setitem(module, name, getattr(gpucluster, name))
    monkeypatch.setitem(module, "amg_loaded", True)  # our "amg" works with or without PyAMG
    arguments = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    for name, value in arguments.items():
        if inspect.isclass(value) and value.__name__ in PUBLIC_NAMES:
            monkeypatch.setitem(arguments, name, getattr(gpucluster, value.__name__))
    test_name = request.node.originalname.removeprefix("test_")
    if reason := EXPECTED_FAILURES.get(test_name):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    if test_name in DISCONNECTED_GRAPH_TESTS:
        monkeypatch.setattr(pytest, "warns", forbid_warning)


@pytest.mark.parametrize("prefix", MODULES)
def test_each_module_contributes_its_tests(prefix):
    assert sum(name.startswith(f"test_{prefix}_") for name in TESTS) >= MIN_TEST_COUNTS[prefix]


def test_every_listed_name_is_a_collected_test():
    listed_names = EXPECTED_FAILURES.keys() | DISCONNECTED_GRAPH_TESTS
    assert {f"test_{name}" for name in listed_names} < TESTS.keys()


def test_blas_is_single_threaded_during_fit(monkeypatch):
    """Port of test_kmeans_blas_limited_in_openmp_loop, which patches a private function."""
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    if not blas.lib_controllers:
        pytest.skip("threadpoolctl controls no BLAS library on this platform.")
    thread_counts = set()

    def initialize_centers(X, n_clusters, random_state):
        thread_counts.update(library.num_threads for library in blas.lib_controllers)
        return X[:n_clusters]

    model = gpucluster.KMeans(3, init=initialize_centers, n_init=1)
    with blas.limit(limits=2):
        model.fit(np.random.default_rng(0).random((100, 5)))
    assert thread_counts == {1}


@pytest.mark.parametrize("estimator", [sklearn.cluster.KMeans])
def test_classes_among_parameters_are_substituted(estimator):
    assert estimator is gpucluster.KMeans
