"""The kernel registries, and the choice between a kernel and its reference implementation."""

import logging
import pickle
import pkgutil
from importlib import import_module

import numpy as np
import pytest
import scipy.sparse as sp

from gpucluster._backends import primitives
from gpucluster._backends.cpu.backend import CpuBackend
from gpucluster._backends.cpu.kernels.registry import CPU_KERNELS
from gpucluster._backends.cuda.kernels.registry import CUDA_KERNELS
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.dispatch import Primitive, build_registry, primitive
from gpucluster._backends.primitives.ranges import as_points, compute_column_ranges

# A missing kernel changes no result, only the speed, so no other test would detect it.
ON_BOTH = """
make_batch_assigner run_spmm_sequence select_batch_seeds sum_segments
assign_grid_pixels compute_assigned_distances compute_center_norms compute_cluster_means
compute_column_ranges compute_csr_column_ranges compute_neighbor_max compute_pair_distances:csr
contract_graph expand_row_indices fill_distance_matrix:csr finalize_distance_matrix
find_component_roots find_first_duplicates make_assigner make_assigner:csr multiply_tall_blocks
search_inverted_index:csr search_tree seed_grid_centers select_greedy_centers spmm_axpy
subtract_from_diagonal update_cluster_sums update_cluster_sums:csr update_grid_centers update_top_k
move_nodes
"""
CPU_ONLY = """
find_optimal_centers
compute_feature_distances
compute_hellinger_distances compute_tall_inner_product contract_regions find_cheapest_edges
find_edge_list_roots is_simple_graph make_ivf_scanner rerank_candidates solve_banded
compute_pair_distances solve_transportation
"""
CUDA_ONLY = """
assemble_csr blur_planes build_transfer compute_boxes compute_csr_squared_norms
compute_gradient_norms compute_inner_products compute_log_slopes convert_to_lab count_histograms
denoise_colors densify downsample_colors find_aggregate_roots find_image_components
find_nearest_axes measure_adjacency multiply_to_dense relabel_roots
scale_to_levels select_pivot_rows select_submatrix sort_nodes sum_by_group sum_cut_weights
sum_group_weights sum_rows summarize_rows symmetrize_lists
"""


@pytest.mark.parametrize(
    ("registry", "expected"),
    [(CPU_KERNELS, ON_BOTH + CPU_ONLY), (CUDA_KERNELS, ON_BOTH + CUDA_ONLY)],
    ids=["cpu", "cuda"],
)
def test_registry_contents(registry, expected):
    actual = [entry.primitive.name + ":csr" * entry.is_csr for entry in registry.values()]
    assert sorted(actual) == sorted(expected.split())


def test_every_primitive_has_a_kernel():
    modules = pkgutil.iter_modules(primitives.__path__, f"{primitives.__name__}.")
    values = [value for module in modules for value in vars(import_module(module.name)).values()]
    registered = {entry.primitive for entry in [*CPU_KERNELS.values(), *CUDA_KERNELS.values()]}
    assert {value for value in values if isinstance(value, Primitive)} == registered


def test_dispatch_follows_the_layout_and_the_supports_predicate(monkeypatch):
    @primitive(work=lambda *_: 0)
    def get_implementation(queries: Points, rows: Points, k: int):
        return "reference"

    backend = CpuBackend()
    dense, sparse = as_points(backend, np.eye(2)), as_points(backend, sp.csr_matrix(np.eye(2)))
    registry = build_registry(
        get_implementation.bind(lambda *_: "dense", lambda queries, rows, k: k < 5),
        get_implementation.bind(lambda *_: "csr", csr=True),
    )
    monkeypatch.setattr(backend, "get_kernel_registry", lambda *_: registry)
    assert get_implementation(dense, dense, 4) == "dense"
    assert get_implementation(dense, dense, 5) == "reference"
    assert get_implementation(dense, sparse, 5) == get_implementation(sparse, dense, 4) == "csr"


def test_cpu_kernels_are_used_only_above_the_work_threshold():
    backend = CpuBackend()
    work = backend.kernel_load_work / 1000
    assert not backend.get_kernel_registry(work, True)
    assert backend.get_kernel_registry(backend.kernel_load_work, False) is CPU_KERNELS
    assert backend.get_kernel_registry(work, True) is CPU_KERNELS
    assert not backend.get_kernel_registry(work, False)  # results must not depend on earlier calls


@pytest.mark.parametrize(
    ("device", "expected"),
    [("cpu-arrays", "reference"), ("cpu-kernels", "kernel")],
    indirect=["device"],
)
def test_implementation_is_logged_at_debug_level(device, caplog, expected):
    with caplog.at_level(logging.DEBUG, "gpucluster"):
        compute_column_ranges(device.backend, np.eye(2))
    assert caplog.messages[0].startswith(f"compute_column_ranges on cpu: {expected} gpucluster.")


def test_pickling_preserves_a_primitives_identity():
    assert pickle.loads(pickle.dumps(compute_column_ranges)) is compute_column_ranges
