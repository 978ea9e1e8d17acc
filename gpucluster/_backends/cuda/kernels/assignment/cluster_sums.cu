// Cluster sums in limbs. Every addition is exact, so atomics give the same bits in any order.
#include "assignment/limbs.cuh"
#include "assignment/run_status.cuh"

constexpr int THREADS = 512, PRIVATE_CELLS = 4096;

// Small `sums` would be contended, so each block first accumulates them in shared memory.
extern "C" __global__ void __launch_bounds__(THREADS)
update_cluster_sums(const VALUE* values, int n, int d, const double* weights,
                    const double* split_constants, int limb_count, int* previous_labels,
                    const int* labels, int k, double* sums, int* moved_count) {
  __shared__ double block_sums[PRIVATE_CELLS];
  __shared__ int moved_rows[THREADS], block_moved_count;
  const int width = d + 1, lane = get_lane_index();
  const Offset cells = Offset(k) * limb_count * width;
  const bool is_privatized = cells <= PRIVATE_CELLS;
  for (int cell = threadIdx.x; is_privatized && cell < cells; cell += THREADS) block_sums[cell] = 0;
  if (threadIdx.x == 0) block_moved_count = 0;
  __syncthreads();
  auto add = [&](int cluster, int limb, int feature, double part) {
    const Offset cell = (Offset(cluster) * limb_count + limb) * width + feature;
    is_privatized ? atomicAdd(block_sums + cell, part) : atomicAdd(sums + cell, part);
  };

  // A warp compares 32 labels, then distributes the features of the moved rows over its lanes.
  int* warp_rows = moved_rows + threadIdx.x / 32 * 32;
  int warp_moved_count = 0;
  for (Offset first = get_thread_index() - lane; first < n; first += get_thread_count()) {
    const bool has_moved =
        first + lane < n && previous_labels[first + lane] != labels[first + lane];
    const unsigned moved_mask = __ballot_sync(FULL_MASK, has_moved);
    if (!moved_mask) continue;
    if (has_moved) warp_rows[__popc(moved_mask & ((1u << lane) - 1))] = first + lane;
    __syncwarp();
    for (int item = lane; item < __popc(moved_mask) * width; item += 32) {
      const int row = warp_rows[item / width], feature = item % width;
      const int source = previous_labels[row], target = labels[row];
      double value = feature < d ? to_double(values[Offset(row) * d + feature]) : 1.0;
      if (weights) value *= weights[row];
      for_each_limb(value, split_constants, limb_count, width, feature, [&](int limb, double part) {
        add(target, limb, feature, part);
        if (source >= 0) add(source, limb, feature, -part);
      });
    }
    __syncwarp();
    if (has_moved) previous_labels[first + lane] = labels[first + lane];
    warp_moved_count += __popc(moved_mask);
  }

  if (lane == 0 && warp_moved_count) atomicAdd(&block_moved_count, warp_moved_count);
  __syncthreads();
  if (threadIdx.x == 0 && block_moved_count) atomicAdd(moved_count, block_moved_count);
  for (int cell = threadIdx.x; is_privatized && cell < cells; cell += THREADS) {
    if (block_sums[cell] != 0) atomicAdd(sums + cell, block_sums[cell]);
  }
}

// The total of one column of a cluster's sums. Column d is the weight.
__device__ __forceinline__ double add_limbs(const double* sums, Offset cluster, int limb_count,
                                            int d, int column) {
  double sum = 0;
  for (int limb = limb_count - 1; limb >= 0; --limb) {
    sum += sums[(cluster * limb_count + limb) * (d + 1) + column];
  }
  return sum;
}

// A thread per element, since the centers of sparse rows may be few and wide.
extern "C" __global__ void __launch_bounds__(256)
divide_cluster_sums(const double* sums, int k, int limb_count, int d, const double* centers,
                    double* means, double* weights) {
  const Offset element = get_thread_index(), cluster = element / d;
  if (cluster >= k) return;
  const int feature = element % d;
  const double weight = add_limbs(sums, cluster, limb_count, d, d);
  means[element] =
      weight > 0 ? add_limbs(sums, cluster, limb_count, d, feature) / weight : centers[element];
  if (feature == 0) weights[cluster] = weight;
}

// The steps of `SphericalDataset`, with the same bits, for one warp: normalize `mean`, and store it
// with norm `radius` in `scaled`. Returns the resultant, which replaces the cluster's weight.
__device__ __forceinline__ double project_mean(double* mean, const double* previous, int d,
                                               double weight, double radius, double* scaled) {
  auto compute_norm = [&] {
    __syncwarp();
    const double squared_norm = compute_half_warp_distance(mean, scaled, d);
    __syncwarp();
    return sqrt(squared_norm);
  };
  for (int i = get_lane_index(); i < d; i += 32) scaled[i] = 0;  // the origin, until it is stored
  const double norm = compute_norm(), resultant = weight * norm;
  for (int i = get_lane_index(); i < d; i += 32) {
    mean[i] = resultant > 0 ? mean[i] * (1 / norm) : previous[i];
  }
  const double inverse_norm = 1 / compute_norm();
  for (int i = get_lane_index(); i < d; i += 32) scaled[i] = radius * (mean[i] * inverse_norm);
  return resultant;
}

// End an iteration: a warp per cluster saves its center in `previous_centers`, and replaces it by
// the mean. `statistics` is (2, k): the weights, and the squared shifts. The last block to finish
// applies the stopping test. `counters` has the moved rows and the finished blocks.
// `scaled_centers` is null for the Euclidean metric.
extern "C" __global__ void __launch_bounds__(256, 4)
update_centers(const double* sums, int k, int limb_count, int d, double* centers,
               double* previous_centers, double radius, double* scaled_centers, double* statistics,
               double tolerance, int* counters, const int* overflow_count, double* status) {
  __shared__ bool is_last_block;
  __shared__ double warp_shifts[8], warp_weights[8];
  if (has_stopped(status)) return;
  const Offset cluster = get_thread_index() / 32;
  if (cluster < k) {
    double *center = centers + cluster * d, *previous = previous_centers + cluster * d;
    double weight = add_limbs(sums, cluster, limb_count, d, d);
    for (int i = get_lane_index(); i < d; i += 32) {
      previous[i] = center[i];
      if (weight > 0) center[i] = add_limbs(sums, cluster, limb_count, d, i) / weight;
    }
    if (scaled_centers) {
      weight = project_mean(center, previous, d, weight, radius, scaled_centers + cluster * d);
    }
    __syncwarp();
    const double shift = compute_half_warp_distance(center, previous, d);
    if (get_lane_index() == 0) statistics[cluster] = weight, statistics[k + cluster] = shift;
  }
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last_block = atomicAdd(counters + 1, 1) == gridDim.x - 1;
  __syncthreads();
  if (!is_last_block) return;

  __threadfence();
  const volatile double* finished = statistics;
  double shift = 0, min_weight = infinity();
  for (int i = threadIdx.x; i < k; i += blockDim.x) {
    min_weight = fmin(min_weight, finished[i]), shift += finished[k + i];
  }
  shift = sum_lanes(shift, 32);
  min_weight = reduce_lanes(min_weight, 32, [](double a, double b) { return fmin(a, b); });
  if (get_lane_index() == 0) {
    warp_shifts[threadIdx.x / 32] = shift, warp_weights[threadIdx.x / 32] = min_weight;
  }
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < 8; ++warp) {
    shift += warp_shifts[warp], min_weight = fmin(min_weight, warp_weights[warp]);
  }
  status[STOPPED] = counters[0] == 0 || min_weight == 0 || shift <= tolerance;
  status[MOVED_COUNT] = counters[0], status[SHIFT] = shift, status[MIN_WEIGHT] = min_weight;
  status[ITERATION_COUNT] += 1, status[OVERFLOW_COUNT] = overflow_count ? *overflow_count : 0;
  counters[0] = counters[1] = 0;
}
