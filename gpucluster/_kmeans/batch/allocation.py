"""The division of k centers among groups of rows."""

import numpy as np

BISECTION_STEPS = 64


def allocate_centers(k: int, scores: np.ndarray, capacities: np.ndarray) -> np.ndarray:
    """Return int64 counts that sum to k, in proportion to the non-negative `scores`.

    A group gets at most its capacity (such as its row count), and at least 1 unless that is 0. So k
    must lie between the number of non-zero capacities and their sum. This is the apportionment of
    Webster and Sainte-Laguë. All arrays are on the host.
    """
    capacities = capacities.astype(np.int64)
    minimums = np.minimum(capacities, 1)
    if not minimums.sum() <= k <= capacities.sum():
        raise ValueError(f"k={k} is outside [{minimums.sum()}, {capacities.sum()}].")
    # The floor lets groups of zero score take the centers that no other group has capacity for.
    scores = np.maximum(scores / (scores.max() or 1.0), 2.0**-60)

    def round_counts(exponent: float) -> np.ndarray:
        return np.clip(np.rint(scores * 2.0**exponent), minimums, capacities).astype(np.int64)

    low, high = -2.0, 124.0
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        low, high = (middle, high) if round_counts(middle).sum() <= k else (low, middle)
    counts = round_counts(low)
    tied = round_counts(high) - counts
    return counts + np.diff(np.minimum(np.cumsum(tied), k - counts.sum()), prepend=0)
