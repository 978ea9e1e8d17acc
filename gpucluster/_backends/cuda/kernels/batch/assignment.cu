// The nearest center of each row within its problem: the tiled product, then exact near ties.
#include "assignment/top_two.cuh"
#include "batch/tiles.cuh"
#include "dense/tiled_product.cuh"

static_assert(TILE_ROWS == TILE);
constexpr int WARPS = TILE_THREADS / 32, MAX_CANDIDATES = 16;

// Each problem lists its near ties in its own segment of `tie_positions` and `tie_thresholds`.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_BLOCKS)
assign_batch_rows(const int* segments, const int* tile_problems, const ELEMENT* quantized_rows,
                  const ELEMENT* quantized_centers, const float* center_norms, int depth,
                  int* tie_counts, int* tie_positions, float* tie_thresholds, const int* order,
                  int* labels, const Byte* is_active, const float* row_norms,
                  const float* row_errors, const float* params, const int* overflow_stamps,
                  int stamp) {
  const Tile tile(segments, tile_problems);
  if (!is_active[tile.problem]) return;
  const Operand rows{quantized_rows, nullptr, tile.begin, tile.problem_end};
  const Operand columns{quantized_centers, nullptr, tile.slot_begin, tile.slot_end};
  TopTwoTable tables[THREAD_ROWS];
  auto epilogue = [&](Scores& scores, int position, bool is_full) {
    add_tile(tables, scores, position, is_full);
  };
  compute_scores(rows, columns, center_norms, tile.slot_end, depth, epilogue);

  const TopTwo first = tables[0].reduce(), second = tables[1].reduce();
  const int r = threadIdx.x % 4;
  if (r >= THREAD_ROWS || get_tile_row(r) >= tile.count_rows(rows.end)) return;
  const TopTwo top = r == 0 ? first : second;
  const int position = tile.begin + get_tile_row(r);
  const RowBounds bounds{load_params(params + Offset(tile.problem) * PARAM_COUNT),
                         row_norms[position], row_errors[position]};
  labels[resolve_index(order, position)] = min(top.index, tile.slot_end - 1) - tile.problem;
  const bool has_overflowed = overflow_stamps[tile.problem] == stamp;
  if (!has_overflowed && top.compute_gap(bounds) > 0) return;
  const int tie = tile.problem_begin + atomicAdd(tie_counts + tile.problem, 1);
  tie_positions[tie] = position;
  tie_thresholds[tie] =
      has_overflowed ? 3e38f : bounds.compute_score_threshold(bounds.compute_upper_bound(top.best));
}

// Label a tile of near ties by the exact distances to the centers within each row's threshold.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_BLOCKS)
refine_batch_ties(const int* segments, const int* tile_problems, const ELEMENT* quantized_rows,
                  const ELEMENT* quantized_centers, const float* center_norms, int depth,
                  const int* tie_counts, const int* tie_positions, const float* tie_thresholds,
                  const int* order, int* labels, const VALUE* values, const double* centers,
                  int d) {
  __shared__ int candidate_counts[TILE], candidates[TILE][MAX_CANDIDATES];
  const Tile tile(segments, tile_problems);
  const Operand rows{quantized_rows, tie_positions, tile.begin,
                     tile.problem_begin + tie_counts[tile.problem]};
  const Operand columns{quantized_centers, nullptr, tile.slot_begin, tile.slot_end};
  if (rows.begin >= rows.end) return;
  if (threadIdx.x < TILE) candidate_counts[threadIdx.x] = 0;
  auto epilogue = [&](Scores& scores, int position, bool is_full) {
#pragma unroll
    for (int r = 0; r < THREAD_ROWS; ++r) {
      const int row = get_tile_row(r);
      if (row >= tile.count_rows(rows.end)) continue;
      const float threshold = tie_thresholds[rows.begin + row];
      unsigned mask = 0;
      for_each_column_run<1>(is_full, [&](int c) {
        mask |= unsigned(scores.at(r, c) <= threshold) << c;
      });
#pragma unroll 1
      for (; mask; mask &= mask - 1) {
        const int index = atomicAdd(candidate_counts + row, 1);
        if (index >= MAX_CANDIDATES) break;
        candidates[row][index] = position + get_tile_column(__ffs(mask) - 1);
      }
    }
  };
  compute_scores(rows, columns, center_norms, tile.slot_end, depth, epilogue);
  __syncthreads();

  // A warp takes a row, and each half of it a candidate. A full list stands for every center.
#pragma unroll 1
  for (int i = threadIdx.x / 32; i < tile.count_rows(rows.end); i += WARPS) {
    const Offset row = resolve_index(order, tie_positions[rows.begin + i]);
    const bool is_listed = candidate_counts[i] <= MAX_CANDIDATES;
    const int count = is_listed ? candidate_counts[i] : tile.slot_end - tile.slot_begin;
    double best = infinity();
    int label = tile.slot_begin - tile.problem;
#pragma unroll 1
    for (int first = 0; first < count; first += 2) {
      const int index = min(first + get_lane_index() / EXACT_LANES, count - 1);
      const int slot = is_listed ? candidates[i][index] : tile.slot_begin + index;
      const int center = slot - tile.problem;
      const double distance =
          compute_half_warp_distance(values + row * d, centers + Offset(center) * d, d);
      if (precedes(distance, center, best, label)) best = distance, label = center;
    }
    const double other = __shfl_xor_sync(FULL_MASK, best, EXACT_LANES);
    const int other_label = __shfl_xor_sync(FULL_MASK, label, EXACT_LANES);
    if (get_lane_index() == 0) {
      labels[row] = precedes(other, other_label, best, label) ? other_label : label;
    }
  }
}
