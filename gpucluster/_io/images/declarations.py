"""What an image file declares about its pixels, and the array type that carries it."""

from typing import Any, NamedTuple

import numpy as np


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # (height, width), or (height, width, channels) with any alpha last
    has_alpha: bool = False
    is_premultiplied: bool = False
    orientation: int | None = None  # as in EXIF
    is_missing: np.ndarray | None = None  # (height, width) bool
    warning: str | None = None  # why the file may be damaged


class ChannelLayout(NamedTuple):
    channel_count: int
    has_alpha: bool


class DeclaredArray(np.ndarray):
    """Pixels with the channels last, whose file declared whether the last one is alpha."""

    layout: ChannelLayout | None

    def __array_finalize__(self, source: Any) -> None:
        self.layout = getattr(source, "layout", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else super().__array_wrap__(array, context, False)

    def __reduce__(self) -> tuple[Any, ...]:
        return declare_layout, (np.asarray(self), self.layout)


def declare_layout(pixels: np.ndarray, layout: ChannelLayout | None) -> DeclaredArray:
    declared = pixels.view(DeclaredArray)
    declared.layout = layout
    return declared


def get_declared_layout(image: Any) -> ChannelLayout | None:
    """Return the layout of a file's pixels, unless their channel axis was sliced or moved."""
    layout = getattr(image, "layout", None)
    is_declared = isinstance(layout, ChannelLayout) and image.shape[2:] == (layout.channel_count,)
    return layout if is_declared else None


def has_declared_alpha(image: Any) -> bool:
    layout = get_declared_layout(image)
    return layout is not None and layout.has_alpha
