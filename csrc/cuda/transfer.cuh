// Moves a thread's pack between a tensor of any layout and dtype, and the thread's slot in shared memory.
//
// Slots, unlike registers, can be indexed at run time and filled asynchronously. So one loop serves all the
// sources, and their loads are in flight together without holding a register.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "cuda/access.cuh"
#include "cuda/routes.cuh"

namespace fusednll::cuda {

// Where the `count` elements of a pack are, which may be fewer than N.
template <int N>
struct Span {
  const View& view;
  int64_t first;
  int count;
  View::Place place = view.locate(first);

  __device__ __forceinline__ char* start(uint32_t element_bytes) const {
    return view.data + place.offset * element_bytes;
  }

  __device__ __forceinline__ bool is_aligned_chunk(uint32_t element_bytes) const {
    return count == N && place.run >= N && view.axes[0].stride == 1 &&
           (reinterpret_cast<uintptr_t>(start(element_bytes)) & (N * element_bytes - 1)) == 0;
  }

  // Those past `count` repeat the first.
  __device__ __forceinline__ Chunk<int64_t, N> offsets() const {
    Chunk<int64_t, N> at;
    FUSEDNLL_UNROLL
    for (int i = 0; i < N; ++i) at.elements[i] = place.offset + (i < count ? i * view.axes[0].stride : 0);
    if (place.run >= count) return at;
    FUSEDNLL_KEEP_LOOP
    for (int done = place.run; done < count;) {
      const View::Place next = view.locate(first + done);
      FUSEDNLL_UNROLL
      for (int i = 1; i < N; ++i) {
        if (i >= done && i < count) at.elements[i] = next.offset + (i - done) * view.axes[0].stride;
      }
      done += next.run < N ? next.run : N;
    }
    return at;
  }
};

template <class T>
struct alignas(16) Slot {
  static constexpr int N = 16 / sizeof(T);
  using V = Pack<Lane<T>, N>;
  V pack;

  // Starts copying a whole pack as it is stored.
  __device__ __forceinline__ void request(const char* from, uint32_t element_bytes) {
    if (element_bytes == sizeof(T)) {
      __pipeline_memcpy_async(this, from, 16);
    } else if (element_bytes == sizeof(T) / 2) {
      __pipeline_memcpy_async(this, from, 8);
    } else {
      __pipeline_memcpy_async(this, from, 4);
    }
  }

  // Likewise for any span, where the hardware can. Otherwise it reads and converts at once, and returns
  // false.
  __device__ __forceinline__ bool request(const Span<N>& span, uint32_t element_bytes) {
    if (Routes::can_copy(N * element_bytes) && span.is_aligned_chunk(element_bytes)) {
      request(span.start(element_bytes), element_bytes);
      return true;
    }
    const Chunk<int64_t, N> at = span.offsets();
    if (element_bytes == sizeof(T)) {
      FUSEDNLL_UNROLL
      for (int i = 0; i < N; ++i) {
        __pipeline_memcpy_async(&pack.part[i], span.view.data + at.elements[i] * sizeof(T), sizeof(T));
      }
      return true;
    }
    visit(span.view.dtype, [&](auto element) {
      using S = decltype(element);
      if constexpr (sizeof(S) != sizeof(T)) {
        V read;  // Filled apart from the slot, so that no store stands between the loads.
        FUSEDNLL_UNROLL
        for (int i = 0; i < N; ++i)
          read.part[i] = decode<T>(reinterpret_cast<const S*>(span.view.data)[at.elements[i]]);
        pack = read;
      }
    });
    return false;
  }

  // Turns what was copied into the compute type.
  __device__ __forceinline__ void convert(DType dtype) {
    const Slot copied = *this;
    visit(dtype, [&](auto element) {
      using S = decltype(element);
      if constexpr (sizeof(S) <= sizeof(T)) {
        pack = unpack<V, S>(bit_cast<Chunk<Stored<S, N>, sizeof(T) / sizeof(S)>>(copied).elements[0]);
      }
    });
  }

  __device__ __forceinline__ void read_uniform(const View& view) {
    T value = 0;
    visit(view.dtype,
          [&](auto element) { value = decode<T>(*reinterpret_cast<const decltype(element)*>(view.data)); });
    pack = value;
  }
};

template <class V>
__device__ __forceinline__ void store_stream(V pack, const View& view, int64_t first) {
  visit_floating(view.dtype, [&](auto element) {
    store_chunk<decltype(element)>(view.data + first * sizeof(element), pack);
  });
}

template <class V>
__device__ __forceinline__ void store_span(V pack, const Span<V::kParts>& span) {
  const DType dtype = span.view.dtype;
  if (span.is_aligned_chunk(dtype == DType::kFloat32 ? 4 : dtype == DType::kFloat64 ? 8 : 2)) {
    return store_stream(pack, span.view, span.place.offset);
  }
  const auto at = span.offsets();
  visit_floating(dtype, [&](auto element) {
    using S = decltype(element);
    FUSEDNLL_UNROLL
    for (int i = 0; i < V::kParts; ++i) {
      if (i < span.count) reinterpret_cast<S*>(span.view.data)[at.elements[i]] = encode<S>(pack.part[i]);
    }
  });
}

}  // namespace fusednll::cuda
