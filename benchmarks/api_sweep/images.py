"""The image functions."""

from functools import partial

import numpy as np
import sklearn.cluster

from benchmarks.api_sweep.calls import CallRegistry
from gpucluster import image, metrics

image_calls = CallRegistry()


def _make_pixel_fit(case, k):
    return partial(sklearn.cluster.KMeans(k, random_state=0).fit, case.photo.reshape(-1, 3))


def compute_regions(case, count):
    return image.superpixels(case.photo, count)


@image_calls.register("image.segment (baseline: felzenszwalb)", time="n log n")
def _prepare_segment(case):
    from skimage.segmentation import felzenszwalb

    yield partial(image.segment, case.photo, device=case.device)
    yield partial(felzenszwalb, case.photo, 500, 0.8, 100)


@image_calls.register("image.segment, kmeans")
def _prepare_kmeans_segment(case):
    yield partial(image.segment, case.photo, 5, "kmeans", device=case.device)
    yield _make_pixel_fit(case, 5)


def _make_feature_grid(case):
    """Return a random nonlinear function of the colors, for each patch of 14 x 14 pixels."""
    weights = np.random.default_rng(7).normal(0, 4, (case.size.channels, 384))
    return np.sin(case.photo[7::14, 7::14] @ weights).astype(case.photo.dtype)


@image_calls.register("image.segment, features (baseline: felzenszwalb)", time="n log n")
def _prepare_feature_segment(case):
    from skimage.segmentation import felzenszwalb

    grid = case.get_cached(_make_feature_grid)
    yield partial(image.segment, case.photo, features=grid, device=case.device)
    yield partial(felzenszwalb, case.photo, 500, 0.8, 100)


class SuperpixelKMeans:
    """Clusters the mean colors of all superpixels, with scikit-image and scikit-learn."""

    def __init__(self, k):
        self._model = sklearn.cluster.KMeans(k, random_state=0)

    def _describe_photo(self, photo):
        from skimage.segmentation import slic

        labels = slic(photo, 1200, start_label=0)
        sums = [np.bincount(labels.ravel(), channel) for channel in photo.reshape(-1, 3).T]
        return labels, np.transpose(sums / np.bincount(labels.ravel()))

    def _label_pixels(self, descriptions):
        return [self._model.predict(means)[labels] for labels, means in descriptions]

    def fit(self, photos):
        self._descriptions = list(map(self._describe_photo, photos))
        self._model.fit(np.vstack([means for _, means in self._descriptions]))
        return self

    def fit_predict(self, photos):
        return self._label_pixels(self.fit(photos)._descriptions)

    def predict(self, photos):
        return self._label_pixels(map(self._describe_photo, photos))


@image_calls.register("ImageSegmenter.fit (baseline: slic and KMeans)", "fit")
@image_calls.register("ImageSegmenter.fit_predict (baseline: slic and KMeans)", "fit_predict")
@image_calls.register("ImageSegmenter.predict (baseline: slic and KMeans)", "predict")
def _prepare_segmenter(case, method):
    photos = [np.rot90(case.photo, turns) for turns in range(3)]
    for model in (image.ImageSegmenter(5, device=case.device), SuperpixelKMeans(5)):
        if method == "predict":
            model.fit(photos[:1])
        yield partial(getattr(model, method), photos)


@image_calls.register("image.superpixels")
def _prepare_superpixels(case):
    from skimage.segmentation import slic

    yield partial(image.superpixels, case.photo, 200, device=case.device)
    yield partial(slic, case.photo, 200)


@image_calls.register("image.quantize")
def _prepare_quantize(case):
    yield partial(image.quantize, case.photo, 16, device=case.device)
    yield _make_pixel_fit(case, 16)


@image_calls.register("segmentation_scores")
def _prepare_scores(case):
    from skimage.metrics import variation_of_information

    pair = [case.get_cached(compute_regions, count) for count in (20, 50)]
    yield partial(metrics.segmentation_scores, *pair)
    yield partial(variation_of_information, *pair)


def _match_with_sklearn(labels, references):
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    overlaps = contingency_matrix(references.ravel(), labels.ravel())
    unions = overlaps.sum(axis=0) + overlaps.sum(axis=1, keepdims=True) - overlaps
    return (overlaps / unions)[linear_sum_assignment(overlaps, maximize=True)].sum() / len(overlaps)


@image_calls.register("matched_iou_score")
def _prepare_matched_iou(case):
    pair = [case.get_cached(compute_regions, count) for count in (20, 50)]
    yield partial(metrics.matched_iou_score, *pair)
    yield partial(_match_with_sklearn, *pair)
