// Center, scale and round rows of VALUE to ELEMENT, for the low-precision filter.
#include "dense/quantization.cuh"
#include "assignment/run_status.cuh"

// The positions from `count` to `padded_count` become padding.
extern "C" __global__ void __launch_bounds__(256)
quantize_rows(const VALUE* values, const int* indices, int count, int padded_count, int d,
              const double* origin, double scale, int depth, ELEMENT* quantized, float* norms,
              float* errors, float* params) {
  const Offset position = get_thread_index() / 32;
  if (position >= padded_count) return;
  const VALUE* row = position < count ? values + resolve_index(indices, position) * d : nullptr;
  quantize_row(row, position, d, origin, scale, depth, quantized, norms, errors, params);
}

// Start an assignment: zero its counters, and quantize the k centers and one row of padding. Unless
// `previous_centers` is null, store each center's shift from it, and update it.
extern "C" __global__ void __launch_bounds__(256)
quantize_centers(const double* status, int* counters, int counter_count, const VALUE* centers,
                 int k, double* previous_centers, float* center_shifts, int d, const double* origin,
                 double scale, int depth, ELEMENT* quantized, float* norms, float* errors,
                 float* params) {
  for (Offset i = get_thread_index(); i < counter_count; i += get_thread_count()) counters[i] = 0;
  const Offset center = get_thread_index() / 32;
  if (center > k || has_stopped(status)) return;
  const VALUE* row = center < k ? centers + center * d : nullptr;
  quantize_row(row, center, d, origin, scale, depth, quantized, norms, errors, params);
  if (!row || !previous_centers) return;
  double squares = 0;
  for (Offset i = center * d + get_lane_index(); i < (center + 1) * d; i += 32) {
    const double difference = (to_double(centers[i]) - previous_centers[i]) * scale;
    squares = fma(difference, difference, squares);
    previous_centers[i] = to_double(centers[i]);
  }
  const float shift = float(sqrt(sum_lanes(squares, 32))) * ROUND_UP + UNDERFLOW;
  if (get_lane_index() == 0) center_shifts[center] = shift;
}
