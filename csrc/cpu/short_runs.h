// Moves several very short runs with one AVX-512 permutation, where a loop would move them one at a time.
#pragma once

#include "cpu/simd.h"

namespace fusednll::FUSEDNLL_ISA {

// `runs` runs of `length` elements. In the tensor, elements are `step` apart and runs `run_step`.
struct Patch {
  int runs, length;
  int64_t step, run_step;
};

#if defined(__AVX512F__)

FUSEDNLL_INLINE __mmask64 first_bytes(int64_t bytes) { return _bzhi_u64(~0ull, bytes < 64 ? bytes : 64); }

template <int kSize>
FUSEDNLL_INLINE __m512i permute(__m512i indices, __m512i elements) {
  if constexpr (kSize == 2) return _mm512_permutexvar_epi16(indices, elements);
  if constexpr (kSize == 4) return _mm512_permutexvar_epi32(indices, elements);
  return _mm512_permutexvar_epi64(indices, elements);
}

// Copies the patch's leading runs to or from a dense buffer, and returns how many that was.
template <bool kToBuffer, class U>
FUSEDNLL_INLINE int permute_short_runs(const Patch& patch, char* tensor, char* buffer) {
  constexpr int kCount = kLanes<U>, kSize = sizeof(U);
  const int64_t span = (patch.length - 1) * patch.step + 1;
  // Permuting bytes needs a later extension, and a few runs would not repay building the permutation.
  if (kSize == 1 || patch.runs < 32 || 2 * patch.length > kCount || patch.run_step == 0) return 0;
  if (span + patch.run_step > kCount) return 0;
  const int by_tensor = (kCount - span) / patch.run_step + 1, by_buffer = kCount / patch.length;
  const int together = by_tensor < by_buffer ? by_tensor : by_buffer;

  U order[kCount] = {};
  __mmask64 in_tensor = 0;  // Nothing between the runs is touched.
  for (int run = 0, dense = 0; run < together; ++run) {
    for (int i = 0; i < patch.length; ++i, ++dense) {
      const int spread = run * patch.run_step + i * patch.step;
      order[kToBuffer ? dense : spread] = kToBuffer ? spread : dense;
      in_tensor |= first_bytes(kSize) << spread * kSize;
    }
  }

  const auto indices = load<__m512i>(order);
  int run = 0;
  for (; run + together <= patch.runs; run += together) {
    char *spread = tensor + run * patch.run_step * kSize, *dense = buffer + run * patch.length * kSize;
    if constexpr (kToBuffer) {
      store(dense, permute<kSize>(indices, _mm512_maskz_loadu_epi8(in_tensor, spread)));
    } else {
      _mm512_mask_storeu_epi8(spread, in_tensor, permute<kSize>(indices, load<__m512i>(dense)));
    }
  }
  return run;
}

#else

template <bool kToBuffer, class U>
FUSEDNLL_INLINE int permute_short_runs(const Patch&, char*, char*) {
  return 0;
}

#endif

}  // namespace fusednll::FUSEDNLL_ISA
