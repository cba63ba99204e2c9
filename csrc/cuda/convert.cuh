// A run of stored elements, between memory and the compute type.
//
// A run is `kCount` elements of storage type `S`, aligned to the widest access that its length allows.
#pragma once

#include "cuda/lane.cuh"
#include "gpu/kind.h"

namespace fusednll::cuda {

template <DType>
struct Storage;

#define FUSEDNLL_STORAGE(enumerator, name, S) \
  template <>                                 \
  struct Storage<DType::enumerator> {         \
    using Type = S;                           \
  };
FUSEDNLL_DTYPES(FUSEDNLL_STORAGE)
#undef FUSEDNLL_STORAGE

template <class S>
__device__ __forceinline__ uint32_t round_pair(float low, float high) {
  if constexpr (std::is_same_v<S, Half>) return to_half_pair(low, high);
#if FUSEDNLL_HAS_BFLOAT16
  return to_bfloat16_pair(low, high);
#else
  const auto round = [](float value) {
    const uint32_t bits = bit_cast<uint32_t>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
#endif
}

template <class S, int kCount>
class Run {
 public:
  __device__ __forceinline__ void load(const char* from) {
    FUSEDNLL_UNROLL
    for (int byte = 0; byte < kBytes; byte += kStep) load_words<kStep>(from + byte, words_ + byte / 4);
  }

  __device__ __forceinline__ void load(bool is_first, const char* first, const char* second) {
    FUSEDNLL_UNROLL
    for (int byte = 0; byte < kBytes; byte += kStep)
      load_either<kStep>(is_first, first + byte, second + byte, words_ + byte / 4);
  }

  // Of a mask.
  __device__ __forceinline__ int count_true() const {
    constexpr uint32_t kLowBits = 0x7f7f7f7f;
    int count = 0;
    FUSEDNLL_UNROLL
    for (const uint32_t word : words_) count += __popc((((word & kLowBits) + kLowBits) | word) & ~kLowBits);
    return count;
  }

  __device__ __forceinline__ void store(char* to) const {
    FUSEDNLL_UNROLL
    for (int byte = 0; byte < kBytes; byte += kStep) store_words<kStep>(to + byte, words_ + byte / 4);
  }

  template <class T>
  __device__ __forceinline__ T get(int element) const {
    const int byte = element * sizeof(S);
    const uint32_t word = words_[byte / 4], low = word >> byte % 4 * 8;
    if constexpr (std::is_same_v<S, Half>) {
      return half_to_float(low);
    } else if constexpr (std::is_same_v<S, BFloat16>) {
      return bit_cast<float>(byte % 4 ? word & 0xffff0000 : word << 16);
    } else if constexpr (sizeof(S) == 8) {
      return bit_cast<S>(word | uint64_t(words_[byte / 4 + 1]) << 32);
    } else if constexpr (sizeof(S) == 4) {
      return bit_cast<S>(word);
    } else if constexpr (kCount == 1 && S(-1) > 0) {
      return word;  // The load has cleared the rest.
    } else {
      return static_cast<S>(low);
    }
  }

  // Rounds all the elements. 16-bit floats go two to an instruction.
  template <class T>
  __device__ __forceinline__ void set(const T* values) {
    FUSEDNLL_UNROLL
    for (int i = 0; i < kWords; ++i) {
      if constexpr (sizeof(S) == 8) {
        words_[i] = bit_cast<uint64_t>(static_cast<double>(values[i / 2])) >> i % 2 * 32;
      } else if constexpr (sizeof(S) == 4) {
        words_[i] = bit_cast<uint32_t>(static_cast<float>(values[i]));
      } else {
        words_[i] = round_pair<S>(values[2 * i], kCount > 1 ? values[2 * i + 1] : 0);
      }
    }
  }

 private:
  static constexpr int kBytes = kCount * sizeof(S), kWords = (kBytes + 3) / 4,
                       kStep = gpu::access_bytes(kBytes);
  uint32_t words_[kWords];
};

// The Run that holds one of an operand's runs if `kWhole`, and otherwise one element. `Known` is an Access
// whose fields are constants. The tests' emulator has an overload for one that is read at run time.
template <bool kWhole, class Known, bool = Known::kIsKnown>
__device__ __forceinline__ auto run_of(Known) {
  constexpr int kCount = kWhole && Known::run != 1 && Known::spacing != 0 ? Known::run * Known::spacing : 1;
  return Run<typename Storage<Known::dtype>::Type, kCount>();
}

}  // namespace fusednll::cuda
