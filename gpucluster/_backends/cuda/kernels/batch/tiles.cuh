// The division of a batch into tiles of 128 rows of one problem. One block takes one tile.
#pragma once
#include "runtime/common.cuh"

constexpr int TILE_ROWS = 128, PARAM_COUNT = 5;

// A position indexes the rows sorted by problem. A slot indexes the quantized centers, in which one
// row of padding follows each problem's centers: slot = center + problem.
struct Tile {
  int problem, problem_begin, problem_end;  // positions
  int begin;                                // this tile's first position
  int slot_begin, slot_end;

  // Each row of `segments` has a problem's first position, first center and first tile.
  __device__ __forceinline__ Tile(const int* segments, const int* tile_problems) {
    problem = tile_problems[blockIdx.x];
    const int* own = segments + 3 * Offset(problem);
    problem_begin = own[0], problem_end = own[3];
    begin = own[0] + (blockIdx.x - own[2]) * TILE_ROWS;
    slot_begin = own[1] + problem, slot_end = own[4] + problem;
  }

  __device__ __forceinline__ int count_rows(int end) const { return min(end - begin, TILE_ROWS); }
};

// The biased binary exponent of a value's magnitude.
__device__ __forceinline__ int get_exponent(double value) {
  return int(__double_as_longlong(value) >> 52) & 0x7ff;
}

// The power of two that brings magnitudes of this `biased_exponent` just under 2^target.
__device__ __forceinline__ double make_scale(int biased_exponent, int target) {
  return __longlong_as_double(Offset(min(2045 + target - biased_exponent, 2023)) << 52);
}
