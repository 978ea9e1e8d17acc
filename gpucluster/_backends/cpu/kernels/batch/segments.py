"""Sums of segments."""

import numpy as np

from gpucluster._backends.base import Array, Backend


def sum_segments(backend: Backend, values: Array, offsets: np.ndarray) -> Array:
    totals, has_values = np.zeros((len(offsets) - 1, *values.shape[1:])), np.diff(offsets) > 0
    totals[has_values] = np.add.reduceat(values, offsets[:-1][has_values])
    return totals
