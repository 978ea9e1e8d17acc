"""The arguments of a read, and the checks that a decoder makes before it allocates pixels."""

import math
from dataclasses import dataclass
from pathlib import Path

from gpucluster._backends.selection import CPU


class RejectedImageError(ValueError):
    """An intact file does not meet the request. The message names the file."""


@dataclass(frozen=True)
class ReadRequest:
    path: Path
    page: int | None
    max_pixels: int | None

    def select_page(self, page_count: int) -> int:
        if self.page is None and page_count > 1:
            raise RejectedImageError(
                f"{self.path} has several pages or frames ({page_count:,}). Select one, such as "
                "page=0."
            )
        if self.page is not None and self.page >= page_count:
            raise RejectedImageError(
                f"{self.path} has no page {self.page}. Page indices are 0-based."
            )
        return self.page or 0

    def make_size_error(self, description: str) -> RejectedImageError:
        return RejectedImageError(
            f"{self.path} has {description} pixels, which exceeds max_pixels={self.max_pixels:,}. "
            "Scale it down, or raise max_pixels."
        )

    def validate_size(self, shape: tuple[int, ...], item_bytes: int) -> None:
        """Check a shape that starts with the height and the width."""
        height, width = shape[:2]
        if self.max_pixels is not None and height * width > self.max_pixels:
            raise self.make_size_error(f"{width:,} x {height:,}")
        try:
            byte_count = math.prod(shape) * item_bytes
            CPU.require_memory(byte_count, f"The pixels of {self.path}", "Scale it down.")
        except ValueError as error:
            raise RejectedImageError(error) from None
