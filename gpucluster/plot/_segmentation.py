"""A plot of a segmented image."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import maximum_filter

from gpucluster._backends.base import Array
from gpucluster._backends.dtypes import upcast_bfloat16
from gpucluster._backends.selection import CPU, get_input_backend
from gpucluster._image.image import Image
from gpucluster._image.palette import make_class_colors
from gpucluster._io.display_text import escape_control_characters
from gpucluster._metrics.segmentation import encode_regions, get_valid_mask, validate_label_image
from gpucluster._validation import parameters
from gpucluster._validation.device_context import DeviceContext
from gpucluster.image._input import ImageLike, open_image
from gpucluster.plot._axes import get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.typing import ColorType

# A figure at 300 dpi resolves about this many pixels along a side.
MAX_DISPLAY_SIDE = 1600
# Boundaries have a contrasting outline, so that they show on any background.
LINE_WIDTH_POINTS, OUTLINE_WIDTH_POINTS = 0.8, 1.6
# Boundaries are rasterized into the image, at a cost independent of their number. Lines thinner
# than this many image pixels, which only occur in small images, are drawn as vector paths.
MIN_RASTER_LINE_WIDTH = 2 / 3
# An image whose maximum is below this fraction of its white level, such as 12 bits stored in 16,
# would look black, so its contrast is stretched.
WHITE_LEVELS, MIN_BRIGHTNESS = (1, 255, 65535), 0.25
OVERLAY_OPACITY, MAX_LEGEND_ENTRIES, MAX_LEGEND_ROWS = 0.55, 40, 20


def segmentation(
    image: ImageLike,
    labels: ArrayLike,
    style: Literal["boundaries", "mean", "overlay"] = "boundaries",
    *,
    class_names: Sequence[str] | Mapping[int, str] | None = None,
    legend: bool = True,
    color: "ColorType" = "yellow",
    channel_axis: int | None = -1,
    alpha: bool | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw an image with its regions' boundaries, mean colors or class colors.

    An image over 1,600 pixels long is subsampled. The data coordinates are still those of the
    full image, as with ``imshow``.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, channels)
        As for ``image.segment``. Unless there are 1 or 3 channels, their mean is drawn.
    labels : integer array of shape (height, width), or coarser
        Coarser labels, such as those of a patch grid, are stretched over the image. Pixels
        labeled -1 are left transparent, as are those with NaN.
    style : {"boundaries", "mean", "overlay"}, default="boundaries"
        "overlay" tints the pixels of each label with a color that depends on the label alone.
    class_names : sequence or mapping, optional
        The legend's name for each label. By default it shows the labels.
    legend : bool, default=True
        Whether "overlay" lists the labels that occur: at most the 40 most frequent.
    color : Matplotlib color, default="yellow"
        The color of the boundaries.
    channel_axis, alpha
        As for ``image.segment``.
    ax : matplotlib.axes.Axes or None, default=None

    Returns
    -------
    matplotlib.axes.Axes
    """
    parameters.validate_option("style", style, ("boundaries", "mean", "overlay"))
    device = get_input_backend(image).name
    opened = open_image(image, None, channel_axis, alpha, device, on_fully_masked=lambda _: None)
    with opened as (_, source):
        height, width = source.shape
        step = -(-max(height, width) // MAX_DISPLAY_SIDE)
        regions = _resample_labels(labels, source.shape, step)
        rgba = _convert_to_rgba(source, step, get_valid_mask(CPU, regions))
    ax = get_axes(ax)
    if style == "mean":
        _fill_with_means(rgba, regions)
    if style == "overlay":
        classes = _blend_class_colors(rgba, regions)
        if legend and len(classes):
            _draw_legend(np.sort(classes[:MAX_LEGEND_ENTRIES]), class_names, ax)
    bottom, right = (step * side - 0.5 for side in regions.shape)
    if style == "boundaries":
        _draw_boundaries(rgba, regions, step, color, ax)
    ax.imshow(rgba, extent=(-0.5, right, bottom, -0.5), origin="upper")
    ax.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    ax.set_axis_off()
    return ax


def _resample_labels(labels: ArrayLike, shape: tuple[int, int], step: int) -> np.ndarray:
    """Return the label at every `step`-th pixel of an image of `shape`, on the host."""
    backend = get_input_backend(labels)
    with backend.activate():
        values = validate_label_image(DeviceContext(backend, backend), labels, "labels")
        if values.ndim != 2:
            raise ValueError(f"labels has shape {values.shape}. Pass one 2D label image.")
        if values.shape[0] > shape[0] or values.shape[1] > shape[1]:
            raise ValueError(
                f"image has shape {shape}, but labels has {values.shape}. Pass the image that was "
                "segmented, with channel_axis if its channels are not last."
            )
        for axis, (length, label_count) in enumerate(zip(shape, values.shape, strict=True)):
            indices = (2 * backend.xp.arange(0, length, step) + 1) * label_count // (2 * length)
            values = values.take(indices, axis=axis)
        return backend.to_host(values)


def _convert_to_rgba(source: Image, step: int, is_visible: np.ndarray) -> np.ndarray:
    """Return source[::step, ::step] as uint8 RGBA on the host, with masked pixels transparent."""

    def download_layer(layer: Array) -> np.ndarray:
        return upcast_bfloat16(source.backend.to_host(layer[::step, ::step]))

    if source.valid is not None:
        is_visible = is_visible & download_layer(source.valid)
    rgba = np.zeros((*is_visible.shape, 4), np.uint8)
    if not is_visible.any():
        return rgba
    where = ... if is_visible.all() else is_visible  # The ellipsis avoids a gather.
    colors = download_layer(source.values)[where]
    if source.channel_count not in (1, 3):
        colors = colors.mean(axis=-1, keepdims=True)
    rgba[where, :3] = _convert_to_uint8(colors, stretch=True)
    alpha = None if source.alpha is None else download_layer(source.alpha)[where]
    rgba[where, 3] = 255 if alpha is None else _convert_to_uint8(alpha, stretch=False)
    return rgba


def _convert_to_uint8(values: np.ndarray, stretch: bool) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    minimum, maximum = float(values.min()), float(values.max())
    black, white = 0.0, next((white for white in WHITE_LEVELS if maximum <= white), maximum)
    if stretch and minimum < maximum and (minimum < 0 or maximum < MIN_BRIGHTNESS * white):
        black, white = minimum, maximum
    levels = np.subtract(values, black, dtype=np.float64)
    levels /= white - black
    levels *= 255
    return np.rint(levels.clip(0, 255, out=levels), out=levels).astype(np.uint8)


def _fill_with_means(rgba: np.ndarray, regions: np.ndarray) -> None:
    is_visible = rgba[:, :, 3] > 0
    if not is_visible.any():
        return
    codes, _ = encode_regions(CPU, regions[is_visible])
    sizes = np.maximum(np.bincount(codes), 1)
    for channel in np.moveaxis(rgba[:, :, :3], 2, 0):
        channel[is_visible] = np.rint(np.bincount(codes, channel[is_visible]) / sizes)[codes]


def _blend_class_colors(rgba: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Tint `rgba` in place, and return the visible labels by descending frequency."""
    is_visible = rgba[:, :, 3] > 0
    classes, codes, sizes = np.unique(
        regions[is_visible].astype(np.int64), return_inverse=True, return_counts=True
    )
    # The image is desaturated, so that a class has one hue on any background.
    gray = rgba[is_visible, :3].mean(axis=1, keepdims=True, dtype=np.float32)
    tints = np.float32(OVERLAY_OPACITY) * make_class_colors(classes)
    rgba[is_visible, :3] = np.rint(tints[codes] + (1 - OVERLAY_OPACITY) * gray)
    return classes[np.argsort(-sizes, kind="stable")]


def _draw_legend(
    classes: np.ndarray, class_names: Sequence[str] | Mapping[int, str] | None, ax: "Axes"
) -> None:
    from matplotlib.patches import Patch

    if not isinstance(class_names, Mapping):
        class_names = dict(enumerate(() if class_names is None else class_names))
    names = [escape_control_characters(str(class_names.get(i, i))) for i in classes.tolist()]
    legend = ax.legend(
        [Patch(color=color) for color in make_class_colors(classes) / 255],
        names,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=-(-len(classes) // MAX_LEGEND_ROWS),
        fontsize="small",
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _draw_boundaries(
    rgba: np.ndarray, regions: np.ndarray, step: int, color: "ColorType", ax: "Axes"
) -> None:
    """Draw the region boundaries, with a printed width that is independent of the image size."""
    from matplotlib.colors import to_rgb
    from matplotlib.patheffects import withStroke

    line_color = to_rgb(color)
    outline_color = (0.0, 0.0, 0.0) if max(line_color) > 0.5 else (1.0, 1.0, 1.0)
    # Each boundary belongs to the pixel below it, or to its right.
    horizontal, vertical = np.zeros((2, *regions.shape), bool)
    is_visible = rgba[:, :, 3] > 0
    horizontal[1:] = (regions[1:] != regions[:-1]) & is_visible[1:]
    vertical[:, 1:] = (regions[:, 1:] != regions[:, :-1]) & is_visible[:, 1:]
    box = ax.get_window_extent()
    pixels_per_dot = max(regions.shape[0] / box.height, regions.shape[1] / box.width)
    width = LINE_WIDTH_POINTS / 72 * ax.figure.dpi * pixels_per_dot  # in image pixels
    if width < MIN_RASTER_LINE_WIDTH:
        segments = _find_line_segments(horizontal), _find_line_segments(vertical.T)[:, ::-1]
        x, y = (step * np.concatenate(segments) - 0.5).T
        (line,) = ax.plot(x, y, color=color, linewidth=LINE_WIDTH_POINTS, linestyle="-", marker="")
        line.set_path_effects(
            [withStroke(linewidth=OUTLINE_WIDTH_POINTS, foreground=outline_color)]
        )
        return
    edges = horizontal | vertical
    margin = max(round(width * (OUTLINE_WIDTH_POINTS / LINE_WIDTH_POINTS - 1) / 2), 1)
    for thickness, rgb in ((round(width) + 2 * margin, outline_color), (round(width), line_color)):
        is_drawn = maximum_filter(edges, thickness, origin=thickness % 2 - 1) & is_visible
        rgba[is_drawn.nonzero()] = np.rint(255 * np.array([*rgb, 1]))


def _find_line_segments(edges: np.ndarray) -> np.ndarray:
    """Return the (x, y) endpoints of each horizontal run of `edges`, separated by NaN."""
    rows, columns = np.diff(edges, prepend=False, append=False).nonzero()
    endpoints = np.stack([columns, rows], axis=1).reshape(-1, 2, 2)
    separators = np.full((len(endpoints), 1, 2), np.nan)
    return np.concatenate([endpoints, separators], axis=1).reshape(-1, 2)
