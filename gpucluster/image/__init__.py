"""Image reading, segmentation, superpixels and color quantization.

Each function but ``read`` computes on ``device``, and returns NumPy for host input, or CuPy for
CUDA input.
"""

from typing import TYPE_CHECKING

from gpucluster.image._quantize import Quantized, quantize
from gpucluster.image._read import read
from gpucluster.image._segment import segment
from gpucluster.image._superpixels import superpixels

__all__ = ["ImageSegmenter", "Quantized", "quantize", "read", "segment", "superpixels"]

if TYPE_CHECKING:
    from gpucluster.image._segmenter import ImageSegmenter
else:

    def __getattr__(name: str) -> object:
        """Import `ImageSegmenter` on first use, since only it needs scikit-learn."""
        if name != "ImageSegmenter":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from gpucluster.image._segmenter import ImageSegmenter

        return ImageSegmenter

    def __dir__() -> list[str]:
        return __all__
