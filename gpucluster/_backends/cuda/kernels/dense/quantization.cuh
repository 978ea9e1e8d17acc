// Center, scale and round one row to ELEMENT.
#pragma once
#include "dense/error_bounds.cuh"

__device__ __forceinline__ void round_to(Half& out, double value) { out = to_half(float(value)); }
__device__ __forceinline__ void round_to(float& out, double value) { out = float(value); }

// One warp quantizes one row. A null `row` becomes padding, whose norm is infinite. Unless `params`
// is null, its maxima are updated.
template <typename Value>
__device__ __forceinline__ void quantize_row(const Value* row, Offset position, int d,
                                             const double* origin, double scale, int depth,
                                             ELEMENT* quantized, float* norms, float* errors,
                                             float* params) {
  double norm = 0, error = 0;
#pragma unroll 4
  for (int feature = get_lane_index(); feature < depth; feature += 32) {
    const bool is_stored = row && feature < d;
    const double exact = is_stored ? (to_double(row[feature]) - origin[feature]) * scale : 0.0;
    ELEMENT rounded;
    round_to(rounded, exact);
    quantized[position * depth + feature] = rounded;
    const double widened = to_floating_point(rounded);
    norm = fma(widened, widened, norm);
    error = fma(widened - exact, widened - exact, error);
  }
  norm = sum_lanes(norm, 32);
  // The second term covers the float64 subtraction of the origin.
  error = (sqrt(sum_lanes(error, 32)) + 0x1p-50 * sqrt(norm)) * ROUND_UP;
  if (get_lane_index() != 0) return;
  norms[position] = row ? float(norm) : float_infinity();
  errors[position] = float(error);
  if (params && row) {  // non-negative floats order as their bits do
    atomicMax(reinterpret_cast<int*>(params + 3), __float_as_int(float(norm)));
    atomicMax(reinterpret_cast<int*>(params + 4), __float_as_int(float(error)));
  }
}
