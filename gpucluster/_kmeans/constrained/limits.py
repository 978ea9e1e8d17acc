"""Limits on the number of rows in each cluster."""

from typing import NamedTuple, Self

import numpy as np


class SizeLimits(NamedTuple):
    min_size: int
    max_size: int

    def scale_to_sample(self, sample_size: int, n_rows: int) -> Self:
        """Return the limits for a uniform sample, rounded outward so that they stay feasible."""
        min_size, max_size = (size * sample_size for size in self)
        return type(self)(min_size // n_rows, -(-max_size // n_rows))

    def tighten(self, n_rows: int, n_clusters: int) -> Self:
        """Return the sizes that a non-empty cluster can have while all others meet the limits."""
        min_size = max(self.min_size, 1, n_rows - (n_clusters - 1) * self.max_size)
        return type(self)(min_size, min(self.max_size, n_rows - (n_clusters - 1) * min_size))


def make_size_limits(
    min_size: int | None, max_size: int | None, n_rows: int, n_clusters: int
) -> SizeLimits:
    """Return the limits, or raise if no partition of `n_rows` satisfies them."""
    limits = SizeLimits(int(min_size or 0), min(int(max_size or n_rows), n_rows))
    if (required := limits.min_size * n_clusters) > n_rows:
        raise ValueError(
            f"n_clusters={n_clusters} with min_cluster_size={min_size} needs {required:,} rows, "
            f"but there are {n_rows:,}. Lower min_cluster_size to {n_rows // n_clusters}"
            + (f", or n_clusters to {k}." if (k := n_rows // limits.min_size) else ".")
        )
    if (capacity := limits.max_size * n_clusters) < n_rows:
        raise ValueError(
            f"n_clusters={n_clusters} with max_cluster_size={max_size} holds {capacity:,} rows, "
            f"but there are {n_rows:,}. Raise max_cluster_size to {-(-n_rows // n_clusters)}, "
            f"or n_clusters to {-(-n_rows // limits.max_size)}."
        )
    return limits


def choose_feasible_sizes(sizes: np.ndarray, limits: SizeLimits) -> np.ndarray:
    """Return sizes within `limits` that have the same total, and take the fewest moves to reach."""
    clipped = sizes.clip(*limits)
    deficit = int(sizes.sum() - clipped.sum())
    slack = limits.max_size - clipped if deficit > 0 else clipped - limits.min_size
    if deficit == 0:
        return clipped
    # In proportion to the slack. Rounding the cumulative sum keeps the total exact.
    changes = np.diff(slack.cumsum().astype(object) * abs(deficit) // int(slack.sum()), prepend=0)
    return clipped + np.sign(deficit) * changes.astype(np.int64)
