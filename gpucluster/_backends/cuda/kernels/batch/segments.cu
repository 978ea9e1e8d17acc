// Sums of segments, in an order that depends on the segment's length alone.
#include "runtime/common.cuh"

constexpr int THREADS = 256, WARPS = THREADS / 32;

// One block sums one column of one segment.
extern "C" __global__ void __launch_bounds__(THREADS)
sum_segments(const double* values, int width, const Offset* offsets, double* totals) {
  __shared__ double warp_sums[WARPS];
  const int segment = blockIdx.x / width, column = blockIdx.x % width;
  const Offset start = offsets[segment], stop = offsets[segment + 1];
  double sum = 0;
#pragma unroll 8
  for (Offset row = start + threadIdx.x; row < stop; row += THREADS) {
    sum += values[row * width + column];
  }
  const int warp = threadIdx.x / 32;
  if (start + 32 * warp < stop) sum = sum_lanes(sum, 32);
  if (get_lane_index() == 0) warp_sums[warp] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int other = 1; other < WARPS; ++other) sum += warp_sums[other];
  totals[blockIdx.x] = sum;
}
