"""scikit-learn's own checks of its protocol."""

import inspect

import pytest
import sklearn.cluster
import sklearn.manifold
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpucluster
from tests.conftest import GPUS

pytestmark = pytest.mark.usefixtures("device")


def get_expected_failures(estimator):
    reason = (
        "Shuffled, weighted rows get other random seeds than repeated rows, as in scikit-learn."
    )
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore:Graph is not fully connected")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("device", ["cpu-arrays", "cpu-kernels", *GPUS[1:]], indirect=True)
@parametrize_with_checks(
    [
        gpucluster.KMeans(3, max_iter=5),
        gpucluster.HierarchicalKMeans(3, n_parents=2),
        gpucluster.MiniBatchKMeans(3, max_iter=5, batch_size=10),
        gpucluster.SpectralClustering(3, n_init=2),
        gpucluster.SpectralEmbedding(),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("name", "different_defaults"),
    [
        ("KMeans", set()),
        ("MiniBatchKMeans", set()),
        ("SpectralClustering", {"affinity", "gamma", "n_neighbors"}),
        ("SpectralEmbedding", {"affinity"}),
    ],
)
def test_every_parameter_and_method_exists(name, different_defaults):
    module = sklearn.manifold if name == "SpectralEmbedding" else sklearn.cluster
    estimator_class, reference_class = getattr(gpucluster, name), getattr(module, name)
    defaults = estimator_class().get_params()
    assert {
        key for key, value in reference_class().get_params().items() if defaults[key] != value
    } == different_defaults
    for method, function in inspect.getmembers(reference_class, inspect.isfunction):
        if not method.startswith("_"):
            expected = inspect.signature(function).parameters
            assert set(expected) <= set(
                inspect.signature(getattr(estimator_class, method)).parameters
            )
