// How a thread moves its pack of consecutive elements between a tensor and registers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "core/launch.h"
#include "math/pack.h"

namespace fusednll::cuda {

template <class T>
struct Lane : PortableLane<T, T, typename Format<T>::Bits> {
  static FUSEDNLL_INLINE T fma(T a, T b, T c) { return std::fma(a, b, c); }
  static FUSEDNLL_INLINE T abs(T x) { return std::fabs(x); }
  static FUSEDNLL_INLINE bool any(bool a) { return a; }
};

// N stored elements, aligned so that they move in as few instructions as the hardware allows.
template <class S, int N>
struct alignas(sizeof(S) * N < 16 ? sizeof(S) * N : 16) Chunk {
  S elements[N];

  static __device__ __forceinline__ bool is_aligned(const void* address) {
    return reinterpret_cast<uintptr_t>(address) % alignof(Chunk) == 0;
  }
};

template <class T, class S>
__device__ __forceinline__ T decode(S stored) {
  if constexpr (std::is_same_v<S, Half>) {
    return __half2float(__ushort_as_half(static_cast<uint16_t>(stored)));
  } else if constexpr (std::is_same_v<S, BFloat16>) {
    return bit_cast<float>(static_cast<uint32_t>(stored) << 16);
  } else {
    return static_cast<T>(stored);
  }
}

template <class S, class T>
__device__ __forceinline__ S encode(T value) {
  if constexpr (std::is_same_v<S, Half>) {
    return static_cast<S>(__half_as_ushort(__float2half_rn(static_cast<float>(value))));
  } else if constexpr (std::is_same_v<S, BFloat16>) {
    return static_cast<S>(__bfloat16_as_ushort(__float2bfloat16_rn(static_cast<float>(value))));
  } else {
    return static_cast<S>(value);
  }
}

// The chunk is taken by value, so that it is loaded whole.
template <class V, class S>
__device__ __forceinline__ V unpack(const Chunk<S, V::kParts> chunk) {
  V pack;
  FUSEDNLL_UNROLL
  for (int i = 0; i < V::kParts; ++i) pack.part[i] = decode<typename V::Scalar>(chunk.elements[i]);
  return pack;
}

template <class S, class V>
__device__ __forceinline__ void store_chunk(void* to, V pack) {
  Chunk<S, V::kParts> chunk;
  FUSEDNLL_UNROLL
  for (int i = 0; i < V::kParts; ++i) chunk.elements[i] = encode<S>(pack.part[i]);
  *static_cast<Chunk<S, V::kParts>*>(to) = chunk;
}

// Where the first `count` elements of a pack are. The others repeat the first.
template <int N>
struct Offsets {
  int64_t at[N];
  bool adjacent;

  __device__ __forceinline__ Offsets(const View& view, int64_t first, int count) {
    const View::Place place = view.locate(first);
    adjacent = count == N && place.run >= N && view.axes[0].stride == 1;
    at[0] = place.offset;
    FUSEDNLL_UNROLL
    for (int i = 1; i < N; ++i) {
      at[i] = i >= count      ? at[0]
              : i < place.run ? at[0] + i * view.axes[0].stride
                              : view.locate(first + i).offset;
    }
  }
};

// These two handle any layout and dtype. They are compiled once instead of into each family's kernel.
template <class V>
__device__ __noinline__ V gather(const View& view, int64_t first, int count) {
  using T = typename V::Scalar;
  const Offsets<V::kParts> offsets(view, first, count);
  V pack = 1;
  visit(view.dtype, [&](auto element) {
    using Whole = Chunk<decltype(element), V::kParts>;
    const auto* data = reinterpret_cast<const decltype(element)*>(view.data);
    if (offsets.adjacent && Whole::is_aligned(data + offsets.at[0])) {
      pack = unpack<V>(*reinterpret_cast<const Whole*>(data + offsets.at[0]));
    } else {
      FUSEDNLL_UNROLL
      for (int i = 0; i < V::kParts; ++i) pack.part[i] = decode<T>(data[offsets.at[i]]);
    }
  });
  return pack;
}

template <class V>
__device__ __noinline__ void scatter(V pack, const View& view, int64_t first, int count) {
  const Offsets<V::kParts> offsets(view, first, count);
  visit_floating(view.dtype, [&](auto element) {
    using S = decltype(element);
    S* data = reinterpret_cast<S*>(view.data);
    if (offsets.adjacent && Chunk<S, V::kParts>::is_aligned(data + offsets.at[0])) {
      store_chunk<S>(data + offsets.at[0], pack);
    } else {
      FUSEDNLL_UNROLL
      for (int i = 0; i < V::kParts; ++i) {
        if (i < count) data[offsets.at[i]] = encode<S>(pack.part[i]);
      }
    }
  });
}

template <class T>
__device__ __forceinline__ T read_uniform(const View& view) {
  return view.data ? gather<Pack<Lane<T>, 1>>(view, 0, 1).part[0] : static_cast<T>(view.value);
}

// Reads a source in two steps, so that all of a pack's loads are in flight before any is waited for.
// Contiguous tensors of the common dtypes are read here, and the rest through `gather`.
template <class V>
class Reader {
  using T = typename V::Scalar;
  static constexpr int N = V::kParts;

 public:
  __device__ __forceinline__ void open(const View& view) {
    if (view.is_uniform()) uniform_ = read_uniform<T>(view);
  }

  __device__ __forceinline__ void request(const View& view, int64_t first, int count) {
    requested_ = false;
    if (!std::is_same_v<T, float> || !view.is_contiguous() || count < N) return;
    if (view.dtype == DType::kFloat32) load<uint32_t>(view, first);
    if (view.dtype == DType::kBFloat16 || view.dtype == DType::kFloat16) load<uint16_t>(view, first);
    if (view.dtype == DType::kBool || view.dtype == DType::kUInt8) load<uint8_t>(view, first);
  }

  __device__ __forceinline__ V receive(const View& view, int64_t first, int count) const {
    if (view.is_uniform()) return uniform_;
    if (!requested_) return gather<V>(view, first, count);
    if (view.dtype == DType::kFloat32) return as<float>();
    if (view.dtype == DType::kBFloat16) return as<BFloat16>();
    return view.dtype == DType::kFloat16 ? as<Half>() : as<uint8_t>();
  }

 private:
  template <class S>
  __device__ __forceinline__ void load(const View& view, int64_t first) {
    if constexpr (std::is_same_v<T, float>) {
      constexpr int kWords = sizeof(S) * N / 4;
      const char* address = view.data + first * sizeof(S);
      requested_ = Chunk<uint32_t, kWords>::is_aligned(address);
      if (!requested_) return;
      const Chunk<uint32_t, kWords> chunk = *reinterpret_cast<const Chunk<uint32_t, kWords>*>(address);
      FUSEDNLL_UNROLL
      for (int i = 0; i < kWords; ++i) words_[i] = chunk.elements[i];
    }
  }

  template <class S>
  __device__ __forceinline__ V as() const {
    constexpr int kPerWord = 4 / sizeof(S);
    V pack;
    FUSEDNLL_UNROLL
    for (int i = 0; i < N; ++i) {
      const uint32_t bits = words_[i / kPerWord] >> (i % kPerWord * 8 * sizeof(S));
      if constexpr (std::is_same_v<S, float>) {
        pack.part[i] = bit_cast<float>(bits);
      } else {
        pack.part[i] = decode<T>(static_cast<S>(bits & ((1u << 8 * sizeof(S)) - 1)));
      }
    }
    return pack;
  }

  T uniform_ = 1;
  bool requested_ = false;
  uint32_t words_[N] = {};
};

}  // namespace fusednll::cuda
