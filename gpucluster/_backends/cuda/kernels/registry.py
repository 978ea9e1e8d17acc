"""The CUDA kernel for each primitive."""

from gpucluster._backends.cuda.kernels.assignment import cluster_sums, selection
from gpucluster._backends.cuda.kernels.batch import assignment as batch_assignment
from gpucluster._backends.cuda.kernels.batch import seeding, segments
from gpucluster._backends.cuda.kernels.dense import (
    distance_matrix,
    duplicates,
    group_reductions,
    row_passes,
    tall_skinny,
)
from gpucluster._backends.cuda.kernels.graph import (
    coarsening,
    components,
    construction,
    edges,
    local_moves,
    spmm_sequence,
)
from gpucluster._backends.cuda.kernels.image import (
    colors,
    filters,
    region_statistics,
    regions,
    slic,
)
from gpucluster._backends.cuda.kernels.neighbors import kdtree_construction, search
from gpucluster._backends.cuda.kernels.sparse import distances as sparse_distances
from gpucluster._backends.cuda.kernels.sparse import products as sparse_products
from gpucluster._backends.cuda.kernels.sparse import reductions as sparse_reductions
from gpucluster._backends.primitives.assignment import make_assigner
from gpucluster._backends.primitives.batch import (
    make_batch_assigner,
    select_batch_seeds,
    sum_segments,
)
from gpucluster._backends.primitives.cluster_sums import compute_cluster_means, update_cluster_sums
from gpucluster._backends.primitives.coarsening import (
    build_transfer,
    contract_graph,
    find_aggregate_roots,
)
from gpucluster._backends.primitives.colors import convert_to_lab, scale_to_levels
from gpucluster._backends.primitives.components import find_component_roots, relabel_roots
from gpucluster._backends.primitives.csr import (
    assemble_csr,
    densify,
    select_submatrix,
    symmetrize_lists,
)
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
from gpucluster._backends.primitives.filters import (
    blur_planes,
    compute_gradient_norms,
    compute_log_slopes,
    denoise_colors,
    downsample_colors,
    summarize_rows,
)
from gpucluster._backends.primitives.graphs import (
    compute_neighbor_max,
    expand_row_indices,
    spmm_axpy,
    subtract_from_diagonal,
    sum_cut_weights,
    sum_rows,
)
from gpucluster._backends.primitives.group_reductions import sum_by_group, sum_group_weights
from gpucluster._backends.primitives.image_components import find_image_components
from gpucluster._backends.primitives.inverted_index import search_inverted_index
from gpucluster._backends.primitives.kdtree import compute_boxes, sort_nodes
from gpucluster._backends.primitives.local_moves import move_nodes
from gpucluster._backends.primitives.neighbors import search_tree, update_top_k
from gpucluster._backends.primitives.ranges import compute_column_ranges
from gpucluster._backends.primitives.region_statistics import count_histograms, measure_adjacency
from gpucluster._backends.primitives.slic import (
    assign_grid_pixels,
    seed_grid_centers,
    update_grid_centers,
)
from gpucluster._backends.primitives.sparse_products import multiply_to_dense
from gpucluster._backends.primitives.sparse_rows import (
    compute_csr_column_ranges,
    compute_csr_squared_norms,
)
from gpucluster._backends.primitives.spmm_sequence import run_spmm_sequence
from gpucluster._backends.primitives.tall_skinny import (
    compute_inner_products,
    find_nearest_axes,
    multiply_tall_blocks,
    select_pivot_rows,
)

CUDA_KERNELS = build_registry(
    make_assigner.bind(selection.make_assigner, selection.supports_assigner),
    make_batch_assigner.bind(
        batch_assignment.TiledBatchAssigner, batch_assignment.supports_assigner
    ),
    select_batch_seeds.bind(seeding.select_batch_seeds),
    sum_segments.bind(segments.sum_segments),
    build_transfer.bind(coarsening.build_transfer),
    contract_graph.bind(coarsening.contract_graph),
    find_aggregate_roots.bind(coarsening.find_aggregate_roots),
    convert_to_lab.bind(colors.convert_to_lab),
    scale_to_levels.bind(colors.scale_to_levels),
    find_component_roots.bind(components.find_component_roots),
    relabel_roots.bind(components.relabel_roots),
    find_first_duplicates.bind(duplicates.find_first_duplicates),
    blur_planes.bind(filters.blur_planes),
    compute_gradient_norms.bind(filters.compute_gradient_norms),
    compute_log_slopes.bind(filters.compute_log_slopes),
    denoise_colors.bind(filters.denoise_colors),
    downsample_colors.bind(filters.downsample_colors),
    summarize_rows.bind(filters.summarize_rows),
    compute_neighbor_max.bind(edges.compute_neighbor_max),
    expand_row_indices.bind(edges.expand_row_indices),
    move_nodes.bind(local_moves.move_nodes),
    spmm_axpy.bind(edges.spmm_axpy),
    sum_cut_weights.bind(edges.sum_cut_weights),
    sum_rows.bind(edges.sum_rows),
    assign_grid_pixels.bind(slic.assign_grid_pixels),
    seed_grid_centers.bind(slic.seed_grid_centers),
    update_grid_centers.bind(slic.update_grid_centers),
    assemble_csr.bind(construction.assemble_csr),
    densify.bind(construction.densify),
    select_submatrix.bind(construction.select_submatrix),
    subtract_from_diagonal.bind(construction.subtract_from_diagonal),
    symmetrize_lists.bind(construction.symmetrize_lists, construction.supports_symmetrization),
    search_tree.bind(search.search_tree, search.supports_tree_search),
    update_top_k.bind(search.update_top_k, search.supports_top_k),
    compute_column_ranges.bind(row_passes.compute_column_ranges),
    compute_assigned_distances.bind(row_passes.compute_assigned_distances),
    compute_cluster_means.bind(cluster_sums.compute_cluster_means),
    finalize_distance_matrix.bind(distance_matrix.finalize_distance_matrix),
    select_greedy_centers.bind(
        distance_matrix.select_greedy_centers, distance_matrix.supports_greedy_selection
    ),
    update_cluster_sums.bind(cluster_sums.update_cluster_sums),
    count_histograms.bind(region_statistics.count_histograms),
    measure_adjacency.bind(region_statistics.measure_adjacency),
    find_image_components.bind(regions.find_image_components),
    compute_center_norms.bind(sparse_distances.compute_center_norms),
    compute_pair_distances.bind(sparse_distances.compute_csr_pair_distances, csr=True),
    fill_distance_matrix.bind(sparse_distances.fill_csr_distance_matrix, csr=True),
    make_assigner.bind(sparse_distances.make_csr_assigner, csr=True),
    compute_csr_column_ranges.bind(sparse_reductions.compute_csr_column_ranges),
    compute_csr_squared_norms.bind(sparse_reductions.compute_csr_squared_norms),
    update_cluster_sums.bind(sparse_reductions.update_csr_cluster_sums, csr=True),
    multiply_to_dense.bind(sparse_products.multiply_to_dense),
    search_inverted_index.bind(sparse_products.search_csr_rows, csr=True),
    run_spmm_sequence.bind(spmm_sequence.run_spmm_sequence),
    compute_inner_products.bind(
        tall_skinny.compute_inner_products, tall_skinny.supports_inner_products
    ),
    find_nearest_axes.bind(tall_skinny.find_nearest_axes, tall_skinny.supports_nearest_axes),
    multiply_tall_blocks.bind(tall_skinny.multiply_tall_blocks, tall_skinny.supports_product),
    select_pivot_rows.bind(tall_skinny.select_pivot_rows),
    sum_by_group.bind(group_reductions.sum_by_group, group_reductions.supports_group_sums),
    sum_group_weights.bind(group_reductions.sum_group_weights),
    compute_boxes.bind(kdtree_construction.compute_boxes),
    sort_nodes.bind(kdtree_construction.sort_nodes),
)
