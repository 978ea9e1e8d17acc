"""Classes that are shared across images."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from gpucluster import load, save
from gpucluster._backends.selection import CPU
from gpucluster._image import shared_classes
from gpucluster._image.descriptors import Descriptors
from gpucluster._kmeans.init.ward_merge import WeightedCentroids
from gpucluster.image import ImageSegmenter
from gpucluster.metrics import matched_iou_score
from tests.support.images import make_feature_grid

METHODS = pytest.mark.parametrize("method", ["spectral", "kmeans"])
# An image without the white class has another maximum, which must not change its labels.
COLORS = np.array([[30, 30, 30], [120, 120, 120], [240, 240, 240], [120, 40, 30]])


def make_scene(seed, shuffles_colors):
    """Return an image of three of the four classes, its classes and its features."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[: 52 + 4 * (seed % 2), :60]
    parts = np.where((y - 22) ** 2 + (x - rng.integers(18, 42)) ** 2 < 160, 2, y > 41)
    classes = (parts + seed) % 4
    colors = rng.permutation(COLORS) if shuffles_colors else COLORS
    pixels = (colors[classes] + rng.normal(0, 3, (*y.shape, 3))).astype(np.uint8)
    return pixels, classes, make_feature_grid(classes, seed=seed)


IMAGES, CLASSES, GRIDS = zip(*(make_scene(seed, False) for seed in range(6)), strict=True)
RECOLORED = [make_scene(seed, True)[0] for seed in range(6)]


@METHODS
@pytest.mark.parametrize("has_features", [False, True])
def test_labels_mean_the_same_in_fitted_and_new_images(method, has_features):
    images, grids = (RECOLORED, GRIDS) if has_features else (IMAGES, None)
    model = ImageSegmenter(4, method=method)
    fitted = model.fit_predict(iter(images[:4]), features=grids and iter(grids[:4]))
    predicted = model.predict(images[3:], features=grids and grids[3:])
    np.testing.assert_array_equal(predicted[0], fitted[3], strict=True)
    assert matched_iou_score([*fitted, *predicted[1:]], CLASSES) > 0.95
    assert (model.n_classes_, model.n_images_) == (4, 4)


@pytest.mark.parametrize("has_features", [False, True])
def test_one_masked_image_on_each_device(device, has_features):
    mask = np.mgrid[:52, :60][1] > 5
    grids = [device.put(GRIDS[0])] if has_features else None
    model = ImageSegmenter(3)
    (labels,) = model.fit_predict([device.put(IMAGES[0])], features=grids, masks=[mask])
    assert type(labels) is type(device.put(mask)) and model.device_ == device.backend.name
    labels = device.get(labels)
    assert ((labels >= 0) == mask).all() and matched_iou_score(labels, CLASSES[0]) > 0.9
    assert (np.diff(np.bincount(labels[mask])) < 0).all()


@pytest.mark.parametrize("has_features", [False, True])
def test_a_fully_masked_image_is_unlabeled_and_skipped(device, has_features):
    pixels, mask = device.put(IMAGES[0]), np.zeros((52, 60), bool)
    grids = [device.put(GRIDS[0])] * 2 if has_features else None
    model = ImageSegmenter(3)
    masked, labels = model.fit_predict([pixels, pixels], features=grids, masks=[mask, None])
    (predicted,) = model.predict([pixels], features=grids and grids[:1], masks=[mask])
    for unlabeled in (masked, predicted):
        assert type(unlabeled) is type(labels) and unlabeled.dtype == np.int32
        np.testing.assert_array_equal(device.get(unlabeled), np.full(mask.shape, -1))
    (expected,) = ImageSegmenter(3).fit_predict([pixels], features=grids and grids[:1])
    np.testing.assert_array_equal(device.get(labels), device.get(expected))
    assert model.n_images_ == 1


def test_n_classes_after_the_fit_does_not_change_predictions(tmp_path):
    inputs = {"images": IMAGES[:1], "features": [np.random.default_rng(0).normal(size=(13, 15, 8))]}
    model = ImageSegmenter(30, method="kmeans")
    expected = model.fit_predict(**inputs)
    save(model.set_params(n_classes=2), tmp_path / "model")
    for copy in (model, load(tmp_path / "model")):
        np.testing.assert_array_equal(copy.predict(**inputs), expected)


@pytest.mark.parametrize("seed", [19, 29, 51])
def test_one_image_keeps_a_class_that_is_a_single_region(seed):
    pixels, classes, grid = make_scene(seed, False)
    labels = ImageSegmenter(3).fit_predict([pixels], features=[grid])
    assert matched_iou_score(labels, [classes]) > 0.9


@pytest.mark.parametrize("sizes", [[1, 9, 10], [18, 1, 1]])
def test_a_class_of_one_region_and_a_dominant_class_are_found(sizes):
    classes, rng = np.arange(3).repeat(sizes), np.random.default_rng(0)
    vectors = np.eye(32)[classes] + rng.normal(0, 0.03, (20, 32))
    sample = shared_classes.RegionSample(3, rng)
    sample.add_image(Descriptors(vectors, np.full(20, 0.05)))
    model = shared_classes.fit_class_model(CPU, sample.collect_rows(), 3, "spectral", True, rng)
    labels = (model.embed_vectors(CPU, vectors) @ model.centers.T).argmax(axis=1)
    assert matched_iou_score(labels, classes) == 1


def test_the_projection_suppresses_what_distinguishes_the_scenes():
    rng = np.random.default_rng(0)
    classes, scenes = np.eye(3)[np.arange(120) % 3], np.arange(120) // 20
    vectors = np.hstack([classes, 0.8 * np.eye(6)[scenes]])
    rows = shared_classes.RegionRows(vectors - vectors.mean(0), np.ones(120), scenes, None)
    axes = shared_classes._fit_projection(CPU, rows, 3, rng)
    assert pdist(axes[:3]).min() > 2 * pdist(axes[3:]).mean()


def test_unrelated_images_are_not_divided_by_position():
    rng, sample = np.random.default_rng(0), shared_classes.RegionSample(4, np.random.default_rng(1))
    sides = 0.3 * np.eye(2)[np.arange(20) % 2]
    images = [np.c_[np.eye(30)[[i] * 20], sides] + rng.normal(0, 0.03, (20, 32)) for i in range(4)]
    for vectors in images:
        sample.add_image(Descriptors(vectors, np.full(20, 0.05)))
    model = shared_classes.fit_class_model(CPU, sample.collect_rows(), 4, "spectral", True, rng)
    labels = (model.embed_vectors(CPU, np.vstack(images)) @ model.centers.T).argmax(axis=1)
    assert matched_iou_score(labels, np.arange(80) // 20) == 1


def test_subclusters_merge_in_the_order_of_an_exhaustive_search():
    rng = np.random.default_rng(0)
    centers, weights = rng.normal(size=(40, 3)), rng.random(40)
    clusters = list(zip(centers, weights, strict=True))
    while len(clusters) > 5:
        _, i, j = min(
            (np.sum((a - b) ** 2) * (v * w / (v + w)) ** 0.25, i, j)
            for i, (a, v) in enumerate(clusters)
            for j, (b, w) in enumerate(clusters[:i])
        )
        (a, v), (b, w) = clusters.pop(i), clusters.pop(j)
        clusters.append(((v * a + w * b) / (v + w), v + w))
    actual = shared_classes._merge_subclusters(CPU, WeightedCentroids(centers, weights), 5, False)
    np.testing.assert_allclose(np.sort(actual, axis=0), np.sort([c for c, _ in clusters], axis=0))


def test_the_sample_is_bounded_and_uniform(monkeypatch):
    monkeypatch.setattr(shared_classes, "SAMPLE_SIZE", 400)
    sample = shared_classes.RegionSample(1, np.random.default_rng(0))
    for _ in range(400):
        sample.add_image(Descriptors(np.zeros((20, 2)), np.ones(20)))
        assert sum(len(block.keys) for block in sample._blocks) <= 800
    np.testing.assert_allclose(np.bincount(sample.collect_rows().image_indices // 100), 100, 0.3)


@pytest.mark.parametrize(("method", "grids"), [("spectral", GRIDS[:1]), ("kmeans", None)])
def test_a_model_is_saved_pickled_and_cloned(method, grids, tmp_path):
    model = ImageSegmenter(3, method=method)
    expected = model.fit_predict(IMAGES[:1], features=grids)
    save(model, tmp_path / "model")
    refitted = clone(model).fit(IMAGES[:1], features=grids)
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), refitted):
        assert vars(copy).keys() == vars(model).keys()
        np.testing.assert_array_equal(copy.predict(IMAGES[:1], features=grids), expected)


def test_too_few_distinct_regions_warn():
    with pytest.warns(ConvergenceWarning, match="Found 2 classes, not n_classes=5"):
        labels = ImageSegmenter(5).fit_predict([np.eye(3)])
    np.testing.assert_array_equal(labels[0], np.eye(3))


@pytest.mark.parametrize(
    ("images", "options", "error", "message"),
    [
        (IMAGES[0], {}, TypeError, r"pass \[item\]"),
        (IMAGES[:1], {"features": {"a": GRIDS[0]}}, TypeError, "features must be a list"),
        ([], {}, ValueError, "images is empty"),
        ([np.full((9, 9), np.nan)] * 2, {}, ValueError, "Every pixel is masked, by NaN"),
        (IMAGES[:2], {"features": GRIDS[:1]}, ValueError, "features has fewer"),
        (IMAGES[:1], {"masks": [None, None]}, ValueError, "masks has more"),
        ([IMAGES[0], IMAGES[1] / 255], {}, ValueError, "3 uint8 .* 3 float(?s:.*)index 1"),
    ],
)
def test_invalid_input_raises_and_leaves_the_model_unfitted(images, options, error, message):
    model = ImageSegmenter(2)
    with pytest.raises(error, match=message):
        model.fit(images, **options)
    with pytest.raises(NotFittedError):
        model.predict(IMAGES)


def test_a_model_of_features_needs_them_to_predict():
    model = ImageSegmenter(2).fit(IMAGES[:1], features=GRIDS[:1])
    with pytest.raises(ValueError, match=r"features of length 24, but .* 3 uint8 channel"):
        model.predict(IMAGES[:1])
