"""The primitives for ragged batches."""

import numpy as np
import pytest

from gpucluster._backends.primitives import batch
from tests.backends.primitives.support import make_ill_conditioned_rows
from tests.conftest import GPUS
from tests.support import references

SIZES, CLUSTER_COUNTS = np.array([300, 0, 1, 17, 140]), np.array([70, 0, 1, 3, 130])


def make_layout(device, order):
    offsets, center_offsets = batch.to_offsets(SIZES), batch.to_offsets(CLUSTER_COUNTS)
    return batch.BatchLayout(offsets, None if order is None else device.put(order), center_offsets)


@pytest.mark.parametrize(
    ("kind", "d"), [("plain", 2), ("plain", 40), ("ties", 5), ("offset", 19), ("fill value", 3)]
)
@pytest.mark.parametrize(
    "device", ["cpu-arrays", "cpu-kernels", *GPUS, "fake-reversed"], indirect=True
)
def test_labels_are_exact_while_the_centers_move(device, kind, d):
    rng = np.random.default_rng(0)
    X = make_ill_conditioned_rows(kind, (SIZES.sum(), d), rng)
    order = rng.permutation(len(X)).astype(np.int32) if d > 2 else None
    layout, sorted_rows = make_layout(device, order), np.arange(len(X)) if order is None else order
    assign = batch.make_batch_assigner(device.points(X), layout, True)
    centers, expected = X[: CLUSTER_COUNTS.sum()].astype(np.float64), np.zeros(len(X), int)
    for step, stopped in [(0, 1), (0, 1), (0.05, 0), (0.02, 4), (0.5, 1)]:
        centers = centers + step * rng.standard_normal(centers.shape) * rng.random(
            (len(centers), 1)
        )
        is_active = (SIZES > 0) & (np.arange(len(SIZES)) != stopped)
        for problem in np.flatnonzero(is_active):
            rows = sorted_rows[layout.offsets[problem] : layout.offsets[problem + 1]]
            own = layout.get_centers(problem)
            expected[rows] = references.find_nearest(X[rows], centers[own]) + own.start
        np.testing.assert_array_equal(device.get(assign(device.put(centers), is_active)), expected)


def test_seeds_are_those_of_the_reference(device):
    rng = np.random.default_rng(0)
    # Products of these small integers are exact in float32, so that rounding decides nothing.
    X = rng.integers(-20, 20, (SIZES.sum(), 5)).astype(np.float32)
    rows = rng.permutation(len(X)).astype(np.int32)
    sample = batch.SeedingSample(
        *map(device.put, (rows, rng.choice([1.0, 2.0], len(X)), rng.integers(1, 3, len(X)) / 1024))
    )
    points, layout = device.points(X), make_layout(device, rows)
    layout = layout._replace(center_offsets=batch.to_offsets(np.minimum(CLUSTER_COUNTS, 12)))
    origins, quantiles = (
        batch.estimate_origins(points, layout),
        rng.random((12, batch.TRIAL_COUNT)),
    )
    arguments = points, layout, sample, origins, quantiles
    chosen = device.get(batch.select_batch_seeds(*arguments))
    np.testing.assert_array_equal(
        chosen, device.get(batch.select_batch_seeds.reference(*arguments))
    )
    assert len(set(chosen)) == len(chosen)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_segment_sums(device, shape):
    values = np.random.default_rng(0).standard_normal((SIZES.sum(), *shape))
    offsets = batch.to_offsets(np.append(SIZES, 0))
    expected = [part.sum(axis=0) for part in np.split(values, offsets[1:-1])]
    totals = batch.sum_segments(device.backend, device.put(values), offsets)
    np.testing.assert_allclose(device.get(totals), expected, atol=1e-12)


@pytest.mark.parametrize("device", ["cpu-kernels"], indirect=True)
@pytest.mark.parametrize("weighted", [False, True])
def test_scalar_centers_have_the_inertia_of_the_full_dynamic_program(device, weighted):
    rng = np.random.default_rng(0)
    draws = [
        rng.standard_normal,
        rng.standard_cauchy,
        lambda n: rng.integers(30, size=n).astype(float),
        lambda n: rng.choice(rng.exponential(30, 9), n) + rng.standard_normal(n),
        lambda n: np.append(rng.random(n), [-1e30, 1e20, 1e20]),
        lambda n: rng.random(n) + 1e7 * rng.integers(3, size=n),
    ]
    cases = [
        (draw(n), k) for draw in draws for n, k in [(9, 1), (9, 9), (60, 40), (250, 4), (300, 16)]
    ]
    offsets = batch.to_offsets([len(values) for values, _ in cases])
    center_offsets = batch.to_offsets([k for _, k in cases])
    values = np.concatenate([values for values, _ in cases])
    weights = rng.integers(4, size=len(values)) ** 4.0 if weighted else np.ones(len(values))

    def compute_inertias(find_centers):
        centers = find_centers(
            device.backend, values, weights if weighted else None, offsets, center_offsets
        )
        parts = np.split(values, offsets[1:-1]), np.split(centers, center_offsets[1:-1])
        costs = [np.square(x[:, None] - c).min(axis=1) for x, c in zip(*parts, strict=True)]
        return np.add.reduceat(np.concatenate(costs) * weights, offsets[:-1])

    expected = compute_inertias(batch.find_optimal_centers.reference)
    np.testing.assert_allclose(compute_inertias(batch.find_optimal_centers), expected, 1e-7, 1e-20)
