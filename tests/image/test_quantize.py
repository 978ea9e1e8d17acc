"""Color quantization."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_sample_image

from gpucluster import image
from gpucluster._image import quantization

PHOTO = load_sample_image("china.jpg")[::16, ::16]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int64", "float16", "float32", "float64"])
def test_each_pixel_gets_its_nearest_color(device, dtype):
    photo = PHOTO[::2, ::2].astype(dtype)
    palette, indices = map(device.get, image.quantize(device.put(photo), 4, random_state=0))
    assert (palette.shape, palette.dtype, indices.dtype) == ((4, 3), dtype, np.int32)
    distances = np.square(photo[:, :, None] - palette.astype(float)).sum(axis=3)
    np.testing.assert_allclose(
        np.square(photo - palette.astype(float)[indices]).sum(axis=2), distances.min(axis=2)
    )
    assert (np.diff(np.bincount(indices.ravel())) <= 0).all()


def test_the_error_is_no_higher_than_scikit_learns():
    palette, indices = image.quantize(PHOTO, 16, random_state=0)
    baseline = KMeans(16, random_state=0).fit(PHOTO.reshape(-1, 3).astype(float))
    assert np.square(palette[indices].astype(float) - PHOTO).sum() <= baseline.inertia_
    assert np.array_equal(image.quantize(PHOTO, 16, random_state=0).indices, indices)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [PHOTO[:2, :4], PHOTO[:1, :1], PHOTO[..., 0] > 99, np.full((3, 3, 1), 0.1), PHOTO[:2, :4, 0]],
)
def test_few_colors_are_returned_exactly(device, values):
    palette, indices = image.quantize(values, 8)
    np.testing.assert_array_equal(palette[indices], values, strict=True)
    assert len(np.unique(palette, axis=0)) == len(palette)


def test_rounded_palette_colors_are_unique():
    cube = np.indices((3, 3, 3), np.uint8).reshape(3, 3, 9)
    palette, _ = image.quantize(cube, 20, channel_axis=0, random_state=0)
    assert len(np.unique(palette, axis=0)) == 20


def test_masked_pixels_index_a_last_row_of_zeros(device):
    logo = np.uint8([[[9, 9, 9, 0], [200, 0, 0, 255], [202, 0, 0, 255], [0, 0, 90, 128]]])
    palette, indices = image.quantize(logo, 2, alpha=True, random_state=0)
    assert indices.tolist() == [[-1, 0, 0, 1]]
    assert palette.tolist() == [[201, 0, 0, 255], [0, 0, 90, 128], [0, 0, 0, 0]]
    palette, indices = image.quantize([[np.nan, 1, 2, 50]], 1, mask=[[1, 1, 1, 0]])
    assert (palette.tolist(), indices.tolist()) == ([1.5, 0], [[-1, 0, 0, -1]])


def test_a_large_photo_is_fitted_on_a_sample_but_a_drawing_keeps_every_color(device, monkeypatch):
    def compute_error():
        palette, indices = image.quantize(PHOTO, 2, random_state=0)
        return np.square(palette[indices].astype(float) - PHOTO).sum()

    full_error = compute_error()
    monkeypatch.setattr(quantization, "MIN_SAMPLE_SIZE", 400)
    monkeypatch.setattr(quantization, "SAMPLE_SIZE_PER_COLOR", 1)
    assert full_error < compute_error() < 1.05 * full_error
    drawing = np.zeros((60, 60), np.uint8)
    drawing[7, :3] = 1, 2, 3
    palette, indices = image.quantize(drawing, 4, random_state=0)
    assert np.array_equal(palette[indices], drawing)
