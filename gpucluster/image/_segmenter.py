"""Segmentation of many images into shared classes."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.dtypes import is_float_dtype
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._backends.selection import CPU
from gpucluster._estimators.base import Estimator
from gpucluster._image.config import SegmentationMethod
from gpucluster._image.descriptors import ImageDescriptors, describe_image
from gpucluster._image.feature_grid import FeatureGrid
from gpucluster._image.image import Image
from gpucluster._image.segmentation import METHODS
from gpucluster._image.shared_classes import ClassModel, RegionSample, fit_class_model
from gpucluster._image.spectral_segmentation import relabel_regions
from gpucluster._validation import parameters
from gpucluster._validation.device_context import MAX_MAGNITUDE
from gpucluster._validation.parameters import RandomStateLike
from gpucluster.image._features import validate_feature_grid
from gpucluster.image._input import ImageLike, open_image

type Images = Iterable[ImageLike]
type Grids = Iterable[ArrayLike] | None
type Masks = Iterable[ArrayLike | None] | None

# The value of `_input_kind` for a model of feature grids. Otherwise it names the pixels' dtype.
FEATURES = "features"


class DescribedImage(NamedTuple):
    backend: Backend  # the input's device, which holds `regions`
    regions: Array
    descriptors: ImageDescriptors | ValueError  # the error says why every pixel is masked


class ImageSegmenter(Estimator):
    """Segment images into classes that mean the same in every image.

    Parameters
    ----------
    n_classes : int, default=8
    method : {"spectral", "kmeans"}, default="spectral"
        "spectral" joins regions to similar ones in other images, and allows classes of very
        different sizes. "kmeans" clusters the regions' descriptors directly.
    random_state : int, RandomState, Generator or None, default=0
    device : {"auto", "cpu", "cuda", "cuda:N"} or torch.device, default="auto"
    channel_axis, alpha
        As for ``segment``.

    Attributes
    ----------
    n_classes_ : int
        The number of classes found. They are numbered by descending area.
    n_images_ : int
        The number of images in the fit, without those that are fully masked.
    n_features_in_ : int
        The length of the feature vectors, or without them the number of channels.
    device_ : str

    Examples
    --------
    >>> from gpucluster import image
    >>> model = image.ImageSegmenter(2).fit([[[0, 0, 0, 9]], [[9, 0], [0, 0]]])
    >>> model.predict([[[9, 9, 0]]])[0].tolist()
    [[1, 1, 0]]
    """

    n_classes_: int
    n_images_: int
    _input_kind: str
    _min_region_count: int | None  # `n_classes` at the time of the fit
    _mean: np.ndarray
    _axes: np.ndarray | None
    _centers: np.ndarray
    _bias: float | None

    def __init__(
        self,
        n_classes: int = 8,
        *,
        method: SegmentationMethod = "spectral",
        random_state: RandomStateLike = 0,
        device: DeviceLike = "auto",
        channel_axis: int | None = -1,
        alpha: bool | None = None,
    ) -> None:
        self.n_classes = n_classes
        self.method = method
        self.random_state = random_state
        self.device = device
        self.channel_axis = channel_axis
        self.alpha = alpha

    def fit(self, images: Images, *, features: Grids = None, masks: Masks = None) -> Self:
        """Find the classes, in one pass and in memory that is bounded for any number of images.

        Parameters
        ----------
        images : list, iterator or 4-D array of images
            Each as for ``segment``, of any size. Without ``features``, classes are of color and
            texture, and all images need the same dtype, value range and channels.
        features : list, iterator or 4-D array of (rows, columns, d) grids, optional
            One for each image, as for ``segment``. They need only have the same d.
        masks : list or iterator, optional
            For each image None, or an array that is true at the pixels to use. A fully masked
            image is skipped.
        """
        self._fit_classes(images, features, masks, keeps_regions=False)
        return self

    def fit_predict(
        self, images: Images, *, features: Grids = None, masks: Masks = None
    ) -> list[NDArray[np.int32]]:
        """Return ``fit(images).predict(images)``, from one pass over the images."""
        described = self._fit_classes(images, features, masks, keeps_regions=True)[::-1]
        return [self._label_pixels(described.pop()) for _ in range(len(described))]

    def predict(
        self, images: Images, *, features: Grids = None, masks: Masks = None
    ) -> list[NDArray[np.int32]]:
        """Label each image by itself. The parameters are those of ``fit``.

        Returns
        -------
        labels : list of int32 arrays of shape (height, width)
            With -1 where masked. CuPy for CUDA input, else NumPy.
        """
        check_is_fitted(self)
        return list(map(self._label_pixels, self._describe_images(images, features, masks, False)))

    def _validate_parameters(self) -> None:
        parameters.validate_integer("n_classes", self.n_classes, 1)
        parameters.validate_option("method", self.method, METHODS)

    def _fit_classes(
        self, images: Images, features: Grids, masks: Masks, keeps_regions: bool
    ) -> list[DescribedImage]:
        self._validate_parameters()
        rng, class_count, kept = parameters.make_rng(self.random_state), int(self.n_classes), []
        sample = RegionSample(class_count, rng)
        with self._rollback_on_error():
            self._min_region_count = class_count
            error = ValueError("images is empty. Give at least one, or an unused iterator.")
            for described in self._describe_images(images, features, masks, True):
                if isinstance(described.descriptors, ValueError):
                    error = described.descriptors
                else:
                    sample.add_image(described.descriptors.parents)
                if keeps_regions:
                    kept.append(described)
            if sample.image_count == 0:
                raise error
            with CPU.activate():
                rows, is_spherical = sample.collect_rows(), features is not None
                model = fit_class_model(CPU, rows, class_count, self.method, is_spherical, rng)
            self._mean, self._axes = model.mean, model.axes
            self._centers, self._bias = model.centers, model.bias
            self.n_classes_, self.n_images_ = len(model.centers), sample.image_count
            if self.n_classes_ < class_count:
                warnings.warn(
                    f"Found {self.n_classes_} classes, not n_classes={class_count}: the images "
                    "have too few distinct regions.",
                    ConvergenceWarning,
                    stacklevel=3,
                )
        return kept

    def _describe_images(
        self, images: Images, features: Grids, masks: Masks, is_fit: bool
    ) -> Iterator[DescribedImage]:
        for index, (source, values, mask) in enumerate(_zip_inputs(images, features, masks)):
            options = self.channel_axis, self.alpha, self.device
            mask_errors: list[ValueError] = []
            try:
                with open_image(source, mask, *options, mask_errors.append) as (context, image):
                    grid = validate_feature_grid(context, values, image.shape)
                    if is_fit and index == 0:
                        self._input_kind, self.n_features_in_ = _get_input_signature(image, grid)
                        self.device_ = context.backend.name
                    self._validate_signature(image, grid)
                    regions, descriptors = self._describe_image(image, grid, mask_errors)
                    regions = context.to_output(regions)
            except (TypeError, ValueError) as error:
                error.add_note(f"This concerns the image at index {index}.")
                raise
            yield DescribedImage(context.input_backend, regions, descriptors)

    def _describe_image(
        self, image: Image, grid: FeatureGrid | None, mask_errors: list[ValueError]
    ) -> tuple[Array, ImageDescriptors | ValueError]:
        if mask_errors:
            return image.backend.xp.full(image.shape, -1, np.int32), mask_errors[0]
        regions, descriptors = describe_image(
            image, grid, self._min_region_count or self.n_classes_
        )
        if not float(abs(descriptors.regions.vectors).max()) <= MAX_MAGNITUDE:
            raise ValueError(f"The image has values above {MAX_MAGNITUDE:g}. Mask them.")
        return regions, descriptors

    def _validate_signature(self, image: Image, grid: FeatureGrid | None) -> None:
        signatures = (self._input_kind, self.n_features_in_), _get_input_signature(image, grid)
        if signatures[0] != signatures[1]:
            expected, actual = (
                f"features of length {size}" if kind == FEATURES else f"{size} {kind} channel(s)"
                for kind, size in signatures
            )
            raise ValueError(
                f"The classes are defined on {expected}, but this image comes with {actual}. "
                "Give every image the same kind of features, or else the same dtype and channels."
            )

    def _label_pixels(self, image: DescribedImage) -> Array:
        if isinstance(image.descriptors, ValueError):
            return image.regions
        model = ClassModel(self._mean, self._axes, self._centers, self._bias)
        with CPU.activate():
            labels = model.label_regions(CPU, image.descriptors)
        with image.backend.activate():
            return relabel_regions(image.backend, image.regions, labels)


def _get_input_signature(image: Image, grid: FeatureGrid | None) -> tuple[str, int]:
    if grid is not None:
        return FEATURES, grid.values.shape[2]
    dtype = image.values.dtype
    return "float" if is_float_dtype(dtype) else dtype.name, image.channel_count


def _zip_inputs(images: Images, features: Grids, masks: Masks) -> Iterator[tuple[Any, Any, Any]]:
    """Yield each image with its grid and mask, and validate that their counts agree."""
    arguments: dict[str, Any] = {"images": images, "features": features, "masks": masks}
    for name, items in arguments.items():
        min_ndim = 3 if name == "masks" else 4
        is_single = getattr(items, "ndim", min_ndim) < min_ndim or hasattr(items, "getbands")
        if is_single or isinstance(items, str | os.PathLike | Mapping):
            raise TypeError(
                f"{name} must be a list, an iterator or a {min_ndim}-D array, with an item for "
                "each image. For one image, pass [item]; for a stack of fewer axes, list(stack)."
            )
    iterators = {name: iter(items) for name, items in arguments.items() if items is not None}
    end = object()
    for image in iterators.pop("images"):
        extras = {name: next(iterator, end) for name, iterator in iterators.items()}
        for name, item in extras.items():
            if item is end or (item is None and name == "features"):
                raise ValueError(f"{name} has fewer items than images. Give one for each image.")
        yield image, extras.get("features"), extras.get("masks")
    for name, iterator in iterators.items():
        if next(iterator, end) is not end:
            raise ValueError(f"{name} has more items than images. Give one for each image.")
