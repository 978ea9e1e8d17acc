// Takes the place of the kernels' hardware.cuh, which holds all their inline PTX.
#define GPUCLUSTER_HARDWARE_CUH
#include "half.h"
#include "runtime.h"

inline void commit_copies() { emulator::commit_copies(); }

template <int PENDING>
inline void wait_for_copies() {
  emulator::wait_for_copies(PENDING);
}

template <int BYTES, bool IS_ASYNCHRONOUS>
inline void copy_async(void* shared, const void* global, emulator::Site site = {}) {
  emulator::start_copy(shared, global, BYTES, site);
  if (!IS_ASYNCHRONOUS) {
    commit_copies();
    wait_for_copies<0>();
  }
}

// Before sm_80 there is no cp.async, and the copy is an ordinary one. These are macros so that a
// file which does not use them has the same preprocessed text, and build, for every architecture.
#define copy_async_16 copy_async<16, (__CUDA_ARCH__ >= 800)>
#define copy_async_4 copy_async<4, (__CUDA_ARCH__ >= 800)>

// Too large by the error that the instruction is allowed, which is the unsafe side for a bound.
inline float approximate_sqrt(float value) { return __builtin_sqrtf(value) * (1 + 0x1p-22f); }

template <int BYTES>
inline char* get_dynamic_shared() {
  alignas(16) static char dynamic_shared[BYTES];
  return dynamic_shared;
}

inline void load_matrices(unsigned (&r)[4], const void* shared_row, emulator::Site site = {}) {
  emulator::load_matrices(r, shared_row, site);
}

inline void multiply_16x8x16(float* d, const unsigned (&a)[4], unsigned b0, unsigned b1,
                             emulator::Site site = {}) {
  emulator::multiply(d, a, b0, b1, site);
}
