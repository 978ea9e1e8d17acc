// Exact squared norms of centers, which for sparse rows may be few and wide.
#include "sparse/exact_sums.cuh"

constexpr int NORM_THREADS = 256, WINDOW_SIZE = 4096;

// One block per center: its squared distance to the same row of `subtrahends`, or to zero if that
// is null. All threads load a window, so that the 16 sequential sums never wait for global memory.
extern "C" __global__ void __launch_bounds__(NORM_THREADS)
compute_center_norms(const double* centers, const double* subtrahends, int column_count,
                     double* norms) {
  __shared__ double squares[WINDOW_SIZE];
  const Offset base = Offset(blockIdx.x) * column_count;
  double sum = 0;
  for (Offset start = 0; start < column_count; start += WINDOW_SIZE) {
    const int size = min(Offset(WINDOW_SIZE), column_count - start);
#pragma unroll 8
    for (int i = threadIdx.x; i < size; i += NORM_THREADS) {
      const Offset index = base + start + i;
      squares[i] = square_difference(centers[index], subtrahends ? subtrahends[index] : 0.0);
    }
    __syncthreads();
    if (threadIdx.x < 32) sum = add_in_exact_lanes(sum, squares, size);
    __syncthreads();
  }
  if (threadIdx.x >= 32) return;
  const double total = sum_exact_lanes(sum);
  if (threadIdx.x == 0) norms[blockIdx.x] = total;
}
