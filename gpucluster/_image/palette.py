"""Display colors of class labels."""

import numpy as np

CLASS_COLORS = np.array([
    0xE6194B, 0x3CB44B, 0xFFE119, 0x4363D8, 0xF58231, 0x911EB4, 0x46F0F0, 0xF032E6, 0xBCF60C,
    0x008080, 0x9A6324, 0xFABEBE, 0x000075, 0xAAFFC3, 0x800000, 0xE6BEFF, 0x808000, 0xFFFAC8,
])  # fmt: skip
# Other labels are hashed to a color, by multiplication with 2**24 / golden ratio.
HASH_MULTIPLIER = 0x9E3779


def make_class_colors(labels: np.ndarray) -> np.ndarray:
    """Return a uint8 RGB row for each int64 label. It does not depend on the other labels."""
    is_listed = (labels >= 0) & (labels < len(CLASS_COLORS))
    packed = np.where(is_listed, CLASS_COLORS.take(labels, mode="clip"), labels * HASH_MULTIPLIER)
    return (packed[:, None] >> [16, 8, 0]).astype(np.uint8)
