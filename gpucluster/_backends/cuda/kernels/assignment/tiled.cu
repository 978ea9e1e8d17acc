// The nearest center of each row, by the tiled product.
#include "assignment/top_two.cuh"
#include "dense/tiled_product.cuh"

constexpr int WARPS = TILE_THREADS / 32;

// The per-row arrays, and the list of near ties.
struct Assignment {
  const float *row_norms, *row_errors, *params;
  int* labels;
  float* bound_gaps;  // may be null
  int *tie_rows, *tie_count, *candidate_counts;
  float* tie_thresholds;  // the highest score that the row's true nearest center can have

  __device__ __forceinline__ RowBounds get_row_bounds(Offset row) const {
    return {load_params(params), row_norms[row], row_errors[row]};
  }

  __device__ __forceinline__ void store(const TopTwoTable (&tables)[THREAD_ROWS], Operand rows,
                                        Operand columns) const {
    const TopTwo first = tables[0].reduce(), second = tables[1].reduce();
    const int r = threadIdx.x % 4, position = rows.begin + get_tile_row(r);
    if (r >= THREAD_ROWS || position >= rows.end) return;
    const TopTwo top = r == 0 ? first : second;
    const Offset row = resolve_index(rows.indices, position);
    const RowBounds bounds = get_row_bounds(row);
    const float gap = top.compute_gap(bounds);
    labels[row] = resolve_index(columns.indices, min(top.index, columns.end - 1));
    if (bound_gaps) bound_gaps[row] = gap;
    if (gap <= 0) {
      const int slot = atomicAdd(tie_count, 1);
      tie_rows[slot] = row, candidate_counts[slot] = 0;
      tie_thresholds[slot] = bounds.compute_score_threshold(bounds.compute_upper_bound(top.best));
    }
  }
};

// Compare each listed row with every center. `active_count` is on the device, so the host need not
// wait for it. If it is null, all `row_count` rows are active.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_BLOCKS)
assign_rows(const ELEMENT* quantized_rows, const float* row_norms, const float* row_errors,
            int row_count, const ELEMENT* centers, const float* center_norms, int k, int depth,
            const float* params, int* labels, int* tie_rows, int* tie_count, int* candidate_counts,
            float* tie_thresholds, const int* active_rows, const int* active_count,
            float* bound_gaps) {
  const Assignment assignment{row_norms, row_errors, params,           labels,        bound_gaps,
                              tie_rows,  tie_count, candidate_counts, tie_thresholds};
  if (active_count) row_count = *active_count;
  for (int tile = blockIdx.x; tile < count_tiles(row_count); tile += gridDim.x) {
    const Operand rows{quantized_rows, active_rows, tile * TILE, row_count};
    const Operand columns{centers, nullptr, 0, k};
    TopTwoTable tables[THREAD_ROWS];
    auto epilogue = [&](Scores& scores, int position, bool is_full) {
      add_tile(tables, scores, position, is_full);
    };
    compute_scores(rows, columns, center_norms, k, depth, epilogue);
    assignment.store(tables, rows, columns);
  }
}

// Reduce 16 values a thread over the eight lanes that share their columns, halving them in each
// round. A lane ends with the minima of columns 2 * lane and 2 * lane + 1.
__device__ __forceinline__ float2 reduce_columns(float (&values)[THREAD_COLUMNS / 2]) {
#pragma unroll
  for (int round = 0; round < 3; ++round) {
    const int count = 8 >> round;
    const bool keeps_upper = threadIdx.x & (2 * count);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i >= count) break;
      const float lower = values[i], upper = values[i + count];
      const float received = __shfl_xor_sync(FULL_MASK, keeps_upper ? lower : upper, 2 * count);
      values[i] = fminf(keeps_upper ? upper : lower, received);
    }
  }
  return make_float2(values[0], values[1]);
}

// Compare each tile of rows, in the given `order`, with its expired centers, and renew their
// bounds. See list_expired_centers, which writes `expired` and `expired_counts`.
extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_BLOCKS)
assign_tiles(const ELEMENT* quantized_rows, const float* row_norms, const float* row_errors,
             int row_count, const ELEMENT* centers, const float* center_norms, int k, int depth,
             const float* params, int* labels, int* tie_rows, int* tie_count, int* candidate_counts,
             float* tie_thresholds, const int* order, const int* expired, const int* expired_counts,
             int max_renewed_count, float* tile_bounds) {
  __shared__ float2 warp_minima[WARPS][TILE / 2];
  const Operand rows{quantized_rows, order, int(blockIdx.x) * TILE, row_count};
  const Operand columns{centers, expired + Offset(blockIdx.x) * k, 0, expired_counts[blockIdx.x]};
  __builtin_assume(order && columns.indices);
  if (columns.end <= 1) return;  // that center is already the label of every row
  const Assignment assignment{row_norms, row_errors, params,           labels,        nullptr,
                              tie_rows,  tie_count, candidate_counts, tie_thresholds};
  TopTwoTable tables[THREAD_ROWS];
  // Each row's GapBound is kept in shared memory, since no registers are left for it.
  __shared__ GapBound gap_bounds[TILE];

  auto epilogue = [&](Scores& scores, int position, bool is_full) {
    add_tile(tables, scores, position, is_full);
    if (columns.end > max_renewed_count) return;
    if (position == 0) {  // this tile holds every row's previous center
      auto get_best = [&](int r) {
        return reduce_lanes(tables[r].runs.best, 4, [](float a, float b) { return fminf(a, b); });
      };
      const float first = get_best(0), second = get_best(1);
      if (const int r = threadIdx.x % 4; r < THREAD_ROWS) {
        const Offset row = order[min(rows.begin + get_tile_row(r), rows.end - 1)];
        gap_bounds[get_tile_row(r)] = {assignment.get_row_bounds(row), r == 0 ? first : second};
      }
      __syncwarp();
    }
    const GapBound first = gap_bounds[get_tile_row(0)], second = gap_bounds[get_tile_row(1)];
    for_each_column_run<THREAD_COLUMNS / 2>(is_full, [&](int c) {
      float gaps[THREAD_COLUMNS / 2];
#pragma unroll
      for (int i = 0; i < THREAD_COLUMNS / 2; ++i) {
        gaps[i] = fminf(first(scores.at(0, c + i)), second(scores.at(1, c + i)));
      }
      warp_minima[threadIdx.x / 32][2 * c + get_lane_index()] = reduce_columns(gaps);
    });
    __syncthreads();
    if (threadIdx.x >= TILE || position + threadIdx.x >= columns.end) return;
    float gap = float_infinity();
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
      gap = fminf(gap, reinterpret_cast<const float*>(warp_minima[warp])[threadIdx.x]);
    }
    tile_bounds[Offset(blockIdx.x) * k + columns.indices[position + threadIdx.x]] = gap;
  };
  compute_scores(rows, columns, center_norms, k, depth, epilogue);
  assignment.store(tables, rows, columns);
}
