"""SpMM and row reductions, compared with dense arithmetic."""

import numpy as np
import pytest
import scipy.sparse as sp

from gpucluster._backends.primitives import graphs
from gpucluster._backends.primitives.graphs import SpmmStep
from gpucluster._backends.primitives.spmm_sequence import (
    FIRST_INPUT,
    SECOND_INPUT,
    SpmmSequence,
    run_spmm_sequence,
)
from tests.backends.primitives.support import (
    assert_same_matrix,
    make_graph,
    on_all_kernels,
    on_gpu_kernels,
)


@on_all_kernels
@pytest.mark.parametrize("width", [1, 3, 16, 17, 37])
def test_spmm_axpy(device, width):
    rng = np.random.default_rng(0)
    A = sp.random(53, 41, density=0.1, format="csr", random_state=0)
    block, scales = rng.random((41, width)), rng.random(53)
    target, second, third = rng.random((3, 53, width))
    put = device.put
    step = graphs.SpmmStep(-2.0, put(scales), put(target), ((3.0, put(second)), (0.5, put(third))))
    actual = graphs.spmm_axpy(device.backend, put(A), put(block), step)
    expected = -2 * scales[:, None] * (A @ block - target) + 3 * second + 0.5 * third
    np.testing.assert_allclose(device.get(actual), expected, atol=1e-13)
    product = graphs.spmm(device.backend, put(A), put(block))
    np.testing.assert_allclose(device.get(product), A @ block, atol=1e-13)


@on_all_kernels
@pytest.mark.parametrize("mutual", [False, True])
def test_neighbor_max(device, mutual):
    rng = np.random.default_rng(0)
    A = sp.random(70, 70, density=0.04, format="csr", random_state=0)
    values, thresholds, dense = rng.random(70), rng.random(70) / 2, A.toarray()
    is_eligible = (dense >= thresholds[:, None]) & (dense >= thresholds * mutual)
    backend, put = device.backend, device.put
    actual = graphs.compute_neighbor_max(backend, put(A), put(values), put(thresholds), mutual)
    np.testing.assert_array_equal(device.get(actual), np.where(is_eligible, values, -1).max(axis=1))
    max_weights = device.get(graphs.compute_neighbor_max(backend, put(A), None, None, False))
    np.testing.assert_array_equal(max_weights, np.where(dense > 0, dense, -1).max(axis=1))
    np.testing.assert_array_equal(
        device.get(graphs.expand_row_indices(backend, put(A))), A.tocoo().row
    )


@on_gpu_kernels
def test_subtract_from_diagonal(device):
    graph, (diagonal, scales) = make_graph(67, 0.2), np.random.default_rng(0).random((2, 67))
    actual = graphs.subtract_from_diagonal(
        device.backend, *map(device.put, (graph, diagonal, scales))
    )
    expected = np.diag(diagonal) - scales[:, None] * graph.toarray() * scales
    assert_same_matrix(device.get(actual), expected)


@on_gpu_kernels
def test_sum_cut_weights(device):
    graph, labels = make_graph(150, 0.1), np.random.default_rng(0).integers(-1, 3, 150)
    dense, row_labels = graph.toarray()[::2], labels[::2, None]
    is_cut = (row_labels != labels) & (row_labels >= 0) & (labels >= 0)
    actual = graphs.sum_cut_weights(
        device.backend, *map(device.put, (graph[::2], labels[::2].copy(), labels))
    )
    expected = np.c_[(dense * is_cut).sum(axis=1), dense.sum(axis=1)]
    np.testing.assert_allclose(device.get(actual), expected, rtol=1e-13)


@pytest.mark.parametrize("device", ["cpu-kernels"], indirect=True)
@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_float32_sequences_are_used_only_in_range(device, scale):
    graph, rng = scale * make_graph(150, 0.2), np.random.default_rng(0)
    coarse, row_scale = np.eye(150) + 0.01, rng.random(150)
    sequence = SpmmSequence(allows_float32=True)
    scaled = sequence.append(None, FIRST_INPUT, SpmmStep(2.0, row_scale))
    solved = sequence.append(device.backend.factorize(coarse.copy()), scaled, SpmmStep())
    terms = ((0.5 * scale, scaled), (4.0 * scale, FIRST_INPUT))
    sequence.append(graph, solved, SpmmStep(-3.0, row_scale, SECOND_INPUT, terms, scaled))
    for width in (5, 16, 83):
        first, second = rng.random((2, 150, width))
        product = 2 * row_scale[:, None] * first
        residual = graph @ np.linalg.solve(coarse, product) - scale * second
        expected = -3 * row_scale[:, None] * residual + scale * (0.5 * product + 4 * first)
        actual = run_spmm_sequence(device.backend, sequence, first, scale * second)
        error = abs(actual - expected).max() / abs(expected).max()
        assert 1e-9 < error < 1e-6 if scale == 1 else error < 1e-13


@on_gpu_kernels
def test_spmm_sequence_runs_at_several_widths(device):
    rng, backend, put = np.random.default_rng(0), device.backend, device.put
    graph, scales = make_graph(150, 0.2), rng.random(150)
    restrict = sp.random(20, 150, 0.1, format="csr", rng=rng)
    coarse = np.eye(20) + 0.01
    sequence, matrix = SpmmSequence(), put(graph)
    scaled = sequence.append(None, FIRST_INPUT, SpmmStep(2.0, put(scales)))
    step = SpmmStep(-3.0, put(scales), SECOND_INPUT, ((0.5, scaled), (4.0, FIRST_INPUT)))
    current = sequence.append(matrix, scaled, step)
    current = sequence.append(put(restrict), current, SpmmStep())
    current = sequence.append(backend.factorize(put(coarse.copy())), current, SpmmStep())
    current = sequence.append(put(restrict.T.tocsr()), current, SpmmStep())
    sequence.append(matrix, current, SpmmStep(terms=((1.0, scaled),), out=scaled))
    for width in (1, 11, 1, 40):
        first, second = rng.random((2, 150, width))
        product = 2 * scales[:, None] * first
        fine = -3 * scales[:, None] * (graph @ product - second) + 0.5 * product + 4 * first
        expected = graph @ (restrict.T @ np.linalg.solve(coarse, restrict @ fine)) + product
        actual = run_spmm_sequence(backend, sequence, put(first), put(second))
        np.testing.assert_allclose(device.get(actual), expected, atol=1e-11)
