import numpy as np
import pytest

from gpucluster._kmeans.batch.allocation import allocate_centers


@pytest.mark.parametrize(
    ("k", "scores", "capacities", "expected"),
    [
        (12, [1, 2, 3], [99, 99, 99], [2, 4, 6]),
        (12, [1, 2, 300], [99, 99, 3], [3, 6, 3]),
        (5, [0, 9, 9], [4, 0, 99], [1, 0, 4]),
        (7, [0, 0, 0], [9, 9, 9], [3, 2, 2]),
        (9, [5, 0], [2, 7], [2, 7]),
    ],
)
def test_counts_are_proportional_within_their_limits(k, scores, capacities, expected):
    counts = allocate_centers(k, np.array(scores, float), np.array(capacities))
    assert counts.tolist() == expected
