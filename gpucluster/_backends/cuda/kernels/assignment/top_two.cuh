// The epilogue of the tiled product that finds each row's nearest column.
#pragma once
#include "dense/error_bounds.cuh"
#include "dense/tiled_product.cuh"

constexpr int SLOTS = 8;

// One row's two lowest scores, for 2.5 comparisons a score instead of 5. A thread's scores form a
// table of runs by SLOTS. The second lowest differs from the lowest in its run or in its slot, so
// the top two of the run minima and of the slot minima give both scores, and the position.
struct TopTwoTable {
  TopTwo runs;
  float slot_minima[SLOTS];

  __device__ __forceinline__ TopTwoTable() {
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) slot_minima[slot] = float_infinity();
  }

  __device__ __forceinline__ void add_run(Scores& scores, int r, int c, int tile_position) {
    float minimum = scores.at(r, c);
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
      slot_minima[slot] = fminf(slot_minima[slot], scores.at(r, c + slot));
      if (slot > 0) minimum = fminf(minimum, scores.at(r, c + slot));
    }
    runs.update(minimum, tile_position + 4 * c);
  }

  // Merge the four lanes that share the row. If the two scores are equal, the index is arbitrary.
  __device__ __forceinline__ TopTwo reduce() const {
    TopTwo slots, top = runs;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) slots.update(slot_minima[slot], slot);
    top.second = fminf(top.second, slots.second);
    top.index += get_tile_column(slots.index);
#pragma unroll
    for (int step = 1; step < 4; step *= 2) {
      const float second = __shfl_xor_sync(FULL_MASK, top.second, step);
      const float best = __shfl_xor_sync(FULL_MASK, top.best, step);
      top.update(best, __shfl_xor_sync(FULL_MASK, top.index, step));
      top.second = fminf(top.second, second);
    }
    return top;
  }
};

__device__ __forceinline__ void add_tile(TopTwoTable (&tables)[THREAD_ROWS], Scores& scores,
                                         int position, bool is_full) {
  for_each_column_run<SLOTS>(is_full, [&](int c) {
#pragma unroll
    for (int r = 0; r < THREAD_ROWS; ++r) tables[r].add_run(scores, r, c, position);
  });
}
