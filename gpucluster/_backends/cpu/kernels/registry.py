"""The CPU's kernel for each primitive. Importing this module loads Numba."""

from gpucluster._backends.cpu.kernels.assignment import cluster_sums, selection, transportation
from gpucluster._backends.cpu.kernels.batch import assignment as batch_assignment
from gpucluster._backends.cpu.kernels.batch import one_dimensional, seeding, segments
from gpucluster._backends.cpu.kernels.dense import (
    banded_solve,
    column_ranges,
    distance_matrix,
    distances,
    duplicates,
    tall_skinny,
)
from gpucluster._backends.cpu.kernels.graph import (
    construction,
    edges,
    local_moves,
    spmm,
    spmm_sequence,
    union_find,
)
from gpucluster._backends.cpu.kernels.image import region_merging, slic
from gpucluster._backends.cpu.kernels.neighbors import brute_force, ivf, kdtree, rerank
from gpucluster._backends.cpu.kernels.sparse import distances as sparse_distances
from gpucluster._backends.cpu.kernels.sparse import hamerly, inverted_index, reductions, scoring
from gpucluster._backends.primitives.assignment import make_assigner
from gpucluster._backends.primitives.banded import solve_banded
from gpucluster._backends.primitives.batch import (
    find_optimal_centers,
    make_batch_assigner,
    select_batch_seeds,
    sum_segments,
)
from gpucluster._backends.primitives.cluster_sums import compute_cluster_means, update_cluster_sums
from gpucluster._backends.primitives.coarsening import contract_graph
from gpucluster._backends.primitives.components import find_component_roots, find_edge_list_roots
from gpucluster._backends.primitives.dispatch import build_registry
from gpucluster._backends.primitives.distances import (
    compute_assigned_distances,
    compute_center_norms,
    compute_pair_distances,
    fill_distance_matrix,
    finalize_distance_matrix,
    select_greedy_centers,
)
from gpucluster._backends.primitives.duplicates import find_first_duplicates
from gpucluster._backends.primitives.graphs import (
    compute_neighbor_max,
    expand_row_indices,
    is_simple_graph,
    spmm_axpy,
    subtract_from_diagonal,
)
from gpucluster._backends.primitives.inverted_index import search_inverted_index
from gpucluster._backends.primitives.ivf import make_ivf_scanner
from gpucluster._backends.primitives.local_moves import move_nodes
from gpucluster._backends.primitives.neighbors import rerank_candidates, search_tree, update_top_k
from gpucluster._backends.primitives.ranges import compute_column_ranges
from gpucluster._backends.primitives.region_graphs import (
    compute_feature_distances,
    compute_hellinger_distances,
    contract_regions,
    find_cheapest_edges,
)
from gpucluster._backends.primitives.slic import (
    assign_grid_pixels,
    seed_grid_centers,
    update_grid_centers,
)
from gpucluster._backends.primitives.sparse_rows import compute_csr_column_ranges
from gpucluster._backends.primitives.spmm_sequence import run_spmm_sequence
from gpucluster._backends.primitives.tall_skinny import (
    compute_tall_inner_product,
    multiply_tall_blocks,
)
from gpucluster._backends.primitives.transportation import solve_transportation

CPU_KERNELS = build_registry(
    compute_cluster_means.bind(cluster_sums.compute_cluster_means),
    update_cluster_sums.bind(cluster_sums.update_cluster_sums),
    make_assigner.bind(selection.make_assigner, selection.supports_assigner),
    make_batch_assigner.bind(
        batch_assignment.TiledBatchAssigner, batch_assignment.supports_assigner
    ),
    find_optimal_centers.bind(one_dimensional.find_optimal_centers),
    select_batch_seeds.bind(seeding.select_batch_seeds),
    sum_segments.bind(segments.sum_segments),
    solve_transportation.bind(transportation.solve_transportation),
    solve_banded.bind(banded_solve.solve_banded, banded_solve.supports_block),
    compute_column_ranges.bind(column_ranges.compute_column_ranges),
    finalize_distance_matrix.bind(distance_matrix.finalize_distance_matrix),
    select_greedy_centers.bind(distance_matrix.select_greedy_centers),
    compute_assigned_distances.bind(distances.compute_assigned_distances),
    compute_pair_distances.bind(distances.compute_pair_distances, distances.supports_pairs),
    find_first_duplicates.bind(duplicates.find_first_duplicates),
    compute_tall_inner_product.bind(
        tall_skinny.compute_tall_inner_product, tall_skinny.supports_inner_product
    ),
    multiply_tall_blocks.bind(tall_skinny.multiply_tall_blocks, tall_skinny.supports_product),
    contract_graph.bind(construction.contract_graph),
    subtract_from_diagonal.bind(construction.subtract_from_diagonal),
    compute_neighbor_max.bind(edges.compute_neighbor_max),
    expand_row_indices.bind(edges.expand_row_indices),
    is_simple_graph.bind(edges.is_simple_graph),
    move_nodes.bind(local_moves.move_nodes),
    spmm_axpy.bind(spmm.spmm_axpy),
    run_spmm_sequence.bind(spmm_sequence.run_spmm_sequence, spmm_sequence.supports_sequence),
    find_component_roots.bind(union_find.find_component_roots),
    find_edge_list_roots.bind(union_find.find_edge_list_roots),
    compute_feature_distances.bind(region_merging.compute_feature_distances),
    compute_hellinger_distances.bind(region_merging.compute_hellinger_distances),
    contract_regions.bind(region_merging.contract_regions),
    find_cheapest_edges.bind(region_merging.find_cheapest_edges),
    assign_grid_pixels.bind(slic.assign_grid_pixels),
    seed_grid_centers.bind(slic.seed_grid_centers),
    update_grid_centers.bind(slic.update_grid_centers),
    update_top_k.bind(brute_force.update_top_k, brute_force.supports_top_k),
    make_ivf_scanner.bind(ivf.make_ivf_scanner, ivf.supports_scanner),
    search_tree.bind(kdtree.search_tree),
    rerank_candidates.bind(rerank.rerank_candidates),
    compute_pair_distances.bind(sparse_distances.compute_csr_pair_distances, csr=True),
    fill_distance_matrix.bind(sparse_distances.fill_csr_distance_matrix, csr=True),
    make_assigner.bind(hamerly.make_csr_assigner, csr=True),
    search_inverted_index.bind(inverted_index.search_csr_rows, csr=True),
    compute_csr_column_ranges.bind(reductions.compute_csr_column_ranges),
    update_cluster_sums.bind(reductions.update_csr_cluster_sums, csr=True),
    compute_center_norms.bind(scoring.compute_center_norms),
)
