// Greedy k-means++ in each problem, on a float32 copy of its sample. One block takes one problem.
#include "batch/tiles.cuh"

constexpr int THREADS = 512, WARPS = THREADS / 32, TRIAL_COUNT = 8;

// One warp returns the first index at which the running sum of `values` exceeds `target`, or the
// last index. It subtracts the values before that index from `target`.
__device__ __forceinline__ int find_quantile(const float* values, int count, double& target) {
  const int lane = get_lane_index();
  for (int first = 0;; first += 32) {
    const double value = first + lane < count ? values[first + lane] : 0.0f;
    double sum = value;
    for (int step = 1; step < 32; step *= 2) {
      const double earlier = __shfl_sync(FULL_MASK, sum, max(lane - step, 0));
      if (lane >= step) sum += earlier;
    }
    const unsigned found = __ballot_sync(FULL_MASK, sum > target || first + lane >= count - 1);
    const int found_lane = found ? __ffs(found) - 1 : 31;
    target -= __shfl_sync(FULL_MASK, found ? sum - value : sum, found_lane);
    if (found) return first + found_lane;
  }
}

// The workspaces hold, for each problem in turn: its sample by feature (`all_columns`); TRIAL_COUNT
// + 3 arrays of its sample's length (`row_arrays`); and its candidates by feature (`all_trials`).
extern "C" __global__ void __launch_bounds__(THREADS, 1)
select_batch_seeds(const VALUE* values, int d, const int* all_rows, const double* all_factors,
                   const double* all_weights, const Offset* offsets, const Offset* center_offsets,
                   const double* origins, int target_exponent, const double* quantiles,
                   float* all_columns, float* row_arrays, float* all_trials, int* chosen) {
  __shared__ float warp_totals[WARPS][TRIAL_COUNT];
  __shared__ int candidates[TRIAL_COUNT], max_exponent;
  const Offset problem = blockIdx.x, start = offsets[problem], n = offsets[problem + 1] - start;
  const int lane = get_lane_index(), warp = threadIdx.x / 32, chunk_count = (n + 31) / 32;
  const int* rows = all_rows + start;
  const double* weights = all_weights + start;
  float *columns = all_columns + start * d, *trials = all_trials + problem * d * TRIAL_COUNT;
  float *min_distances = row_arrays + start * (TRIAL_COUNT + 3), *costs = min_distances + n;
  float *chunk_costs = costs + n, *distances = chunk_costs + n;

  auto get_centered = [&](Offset i) {
    const double value = to_double(values[Offset(rows[i / d]) * d + i % d]);
    return value * all_factors[start + i / d] - origins[problem * d + i % d];
  };
  if (threadIdx.x == 0) max_exponent = 0;
  __syncthreads();
  int exponent = 0;
#pragma unroll 1
  for (Offset i = threadIdx.x; i < n * d; i += THREADS) {
    exponent = max(exponent, get_exponent(get_centered(i)));
  }
  atomicMax(&max_exponent, exponent);
  __syncthreads();
  const double scale = make_scale(max_exponent, target_exponent);
#pragma unroll 1
  for (Offset i = threadIdx.x; i < n * d; i += THREADS) {
    columns[i % d * n + i / d] = float(get_centered(i) * scale);
  }

  const int k = center_offsets[problem + 1] - center_offsets[problem];
  for (int center = 0, best = 0; center < k; ++center) {
    // Apply the previous choice, and sum the costs of each 32 rows.
#pragma unroll 1
    for (int chunk = warp; chunk < chunk_count; chunk += WARPS) {
      float cost = 0;
      if (const int row = 32 * chunk + lane; row < n) {
        min_distances[row] = center ? distances[best * n + row] : float_infinity();
        costs[row] = cost = float(weights[row]) * (center ? min_distances[row] : 1.0f);
      }
      cost = reduce_lanes(cost, 32, [](float a, float b) { return a + b; });
      if (lane == 0) chunk_costs[chunk] = cost;
    }
    __syncthreads();

    if (warp < TRIAL_COUNT) {
      double target = 0;
#pragma unroll 1
      for (int chunk = lane; chunk < chunk_count; chunk += 32) target += chunk_costs[chunk];
      target = sum_lanes(target, 32) * quantiles[center ? center * TRIAL_COUNT + warp : 0];
      const int first = 32 * find_quantile(chunk_costs, chunk_count, target);
      const int row = first + find_quantile(costs + first, min(int(n) - first, 32), target);
      if (lane == 0) candidates[warp] = row;
#pragma unroll 1
      for (int feature = lane; feature < d; feature += 32) {
        trials[feature * TRIAL_COUNT + warp] = columns[feature * n + row];
      }
    }
    __syncthreads();

    float totals[TRIAL_COUNT] = {};
#pragma unroll 1
    for (int row = threadIdx.x; row < n; row += THREADS) {
      float sums[TRIAL_COUNT] = {};
#pragma unroll 4
      for (int feature = 0; feature < d; ++feature) {
        const float x = columns[feature * n + row];
        const float4* quads = reinterpret_cast<const float4*>(trials + feature * TRIAL_COUNT);
        const float4 a = quads[0], b = quads[1];
        const float others[TRIAL_COUNT] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
        for (int t = 0; t < TRIAL_COUNT; ++t) sums[t] = fmaf(x - others[t], x - others[t], sums[t]);
      }
      const float previous = min_distances[row], weight = float(weights[row]);
#pragma unroll
      for (int t = 0; t < TRIAL_COUNT; ++t) {
        distances[t * n + row] = sums[t] = fminf(sums[t], previous);
        totals[t] = fmaf(sums[t], weight, totals[t]);
      }
    }
    if (warp < chunk_count) {
#pragma unroll
      for (int t = 0; t < TRIAL_COUNT; ++t) {
        const float total = reduce_lanes(totals[t], 32, [](float a, float b) { return a + b; });
        if (lane == 0) warp_totals[warp][t] = total;
      }
    }
    __syncthreads();

    float min_total = float_infinity();
#pragma unroll 1
    for (int t = 0; t < TRIAL_COUNT; ++t) {
      float total = 0;
#pragma unroll 4
      for (int i = 0; i < min(chunk_count, WARPS); ++i) total += warp_totals[i][t];
      if (total < min_total) min_total = total, best = t;
    }
    if (threadIdx.x == 0) chosen[center_offsets[problem] + center] = rows[candidates[best]];
  }
}
