// Center, scale and round each problem's rows and centers, by an origin and a scale of its own.
#include "batch/tiles.cuh"
#include "dense/quantization.cuh"

constexpr int THREADS = 256, WARPS = THREADS / 32;
// Rows are scaled to under 2^10, which leaves room in float16 for more distant centers.
constexpr int ROW_EXPONENT = 10;
constexpr double MAX_ELEMENT = 60000;

extern "C" __global__ void __launch_bounds__(THREADS)
measure_problems(const int* segments, const int* tile_problems, const VALUE* values,
                 const int* order, int d, const double* origins, int* exponents) {
  const Tile tile(segments, tile_problems);
  const double* origin = origins + Offset(tile.problem) * d;
  int exponent = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < tile.count_rows(tile.problem_end) * d; i += THREADS) {
    const VALUE value = values[resolve_index(order, tile.begin + i / d) * d + i % d];
    exponent = max(exponent, get_exponent(to_double(value) - origin[i % d]));
  }
  exponent = reduce_lanes(exponent, 32, [](int a, int b) { return max(a, b); });
  if (get_lane_index() == 0) atomicMax(exponents + tile.problem, exponent);
}

extern "C" __global__ void __launch_bounds__(THREADS)
quantize_batch_rows(const int* segments, const int* tile_problems, const VALUE* values,
                    const int* order, int d, const double* origins, const int* exponents, int depth,
                    ELEMENT* quantized, float* norms, float* errors) {
  const Tile tile(segments, tile_problems);
  const double scale = make_scale(exponents[tile.problem], ROW_EXPONENT);
  for (int i = threadIdx.x / 32; i < tile.count_rows(tile.problem_end); i += WARPS) {
    const Offset position = tile.begin + i;
    quantize_row(values + resolve_index(order, position) * d, position, d,
                 origins + Offset(tile.problem) * d, scale, depth, quantized, norms, errors,
                 nullptr);
  }
}

// Start an assignment, with one warp for each slot. If a center is too distant to be quantized, its
// problem's entry of `overflow_stamps` becomes `stamp`, and all its rows are labeled exactly.
extern "C" __global__ void __launch_bounds__(THREADS)
quantize_batch_centers(const int* segments, const int* slot_problems, int slot_count,
                       const double* centers, int d, const double* origins, const int* exponents,
                       int depth, ELEMENT* quantized, float* norms, float* errors, float* params,
                       int* tie_counts, int* overflow_stamps, int stamp) {
  const Offset slot = get_thread_index() / 32;
  if (slot >= slot_count) return;
  const Offset problem = slot_problems[slot];
  const double* origin = origins + problem * d;
  const double scale = make_scale(exponents[problem], ROW_EXPONENT);
  const double* row = nullptr;
  if (slot - problem < segments[3 * problem + 4]) row = centers + (slot - problem) * d;
  else if (get_lane_index() == 0) tie_counts[problem] = 0;
  bool overflows = false;
  for (int feature = get_lane_index(); row && feature < d; feature += 32) {
    overflows |= fabs(row[feature] - origin[feature]) * scale > MAX_ELEMENT;
  }
  if (__ballot_sync(FULL_MASK, overflows)) {
    row = origin;
    if (get_lane_index() == 0) atomicMax(overflow_stamps + problem, stamp);
  }
  quantize_row(row, slot, d, origin, scale, depth, quantized, norms, errors,
               params + problem * PARAM_COUNT);
}
