// Sums and maxima across threads and across blocks, always in the same order and with no floating-point
// atomics.
#pragma once

#include "cuda/access.cuh"

namespace fusednll::cuda {

constexpr int kWarp = 32;

// Adds, or takes the maximum, which passes over NaN.
struct Fold {
  bool is_maximum = false;

  __device__ __forceinline__ double nothing() const { return is_maximum ? -INFINITY : 0; }

  template <class V>
  __device__ __forceinline__ V operator()(V a, V b) const {
    return is_maximum ? V(::fmax(a, b)) : a + b;
  }
};

// What one thread has of either so far.
template <class T>
struct Tally {
  double sum = 0;
  T maximum = -INFINITY;

  __device__ __forceinline__ void add(Fold fold, T term) {
    if (fold.is_maximum) {
      maximum = fold(maximum, term);
    } else {
      sum += term;
    }
  }
  __device__ __forceinline__ double value(Fold fold) const { return fold.is_maximum ? maximum : sum; }
};

// Of the first `columns.count` elements. The others are in the same row, so a maximum may as well have them.
template <class T, class Index, int N>
__device__ __forceinline__ T fold_pack(Fold fold, const T (&pack)[N], Columns<Index, N> columns) {
  T value, of_piece;
  FUSEDNLL_UNROLL
  for (int i = 0; i < N; ++i) {
    const int first = i - i % columns.piece;
    of_piece = i == first ? pack[i] : fold(of_piece, pack[i]);
    if (i + 1 < N && (i + 1) % columns.piece) continue;
    value = first == 0 ? of_piece : fold(value, fold.is_maximum || first < columns.count ? of_piece : 0);
  }
  return value;
}

// Over each group of `width` neighbouring threads, valid in the group's first thread.
// `width` is a power of two, and the whole block of up to `kRoom` threads must call this together.
template <int kRoom>
__device__ __forceinline__ double fold_group(Fold fold, double value, int width) {
  FUSEDNLL_UNROLL
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance >= width) return value;
    value = fold(value, __shfl_xor_sync(0xffffffffu, value, distance));
  }
  if (width == kWarp) return value;

  __shared__ double warp_sums[kRoom / kWarp];
  const int warp = threadIdx.x / kWarp;
  __syncthreads();  // The last call may still be reading.
  if (threadIdx.x % kWarp == 0) warp_sums[warp] = value;
  __syncthreads();
  if ((threadIdx.x & (width - 1)) == 0) {
    FUSEDNLL_UNROLL
    for (int other = 1; other < kRoom / kWarp; ++other) {
      if (other * kWarp < width) value = fold(value, warp_sums[warp + other]);
    }
  }
  return value;
}

// The same for groups of `count` threads that stand `apart` from each other, with the same bits in all of
// them.
template <int kRoom, class V>
__device__ __forceinline__ V fold_for_all(Fold fold, V value, int count, int apart) {
  const int span = count * apart;
  FUSEDNLL_UNROLL
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance >= apart && distance < span)
      value = fold(value, V(__shfl_xor_sync(0xffffffffu, value, distance)));
  }
  if (span <= kWarp || count == 1) return value;

  __shared__ V cells[kRoom];
  __syncthreads();  // The last call may still be reading.
  cells[threadIdx.x] = value;
  __syncthreads();
  const int step = apart < kWarp ? kWarp : apart, first = threadIdx.x & ~(span - step);
  value = cells[first];
  FUSEDNLL_UNROLL
  for (int other = kWarp; other < kRoom; other += kWarp) {
    if (other % step == 0 && other < span) value = fold(value, cells[first + other]);
  }
  return value;
}

// True in the last of `arrivals` blocks to get here, which then sees all that the others wrote before. The
// counter wraps round to 0, ready for the next launch.
__device__ __forceinline__ bool arrives_last(uint32_t* ticket, uint32_t arrivals) {
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicInc(ticket, arrivals - 1) == arrivals - 1;
    __threadfence();
  }
  return __syncthreads_or(is_last);
}

// A summed output, to each of whose `results` values `parts` blocks contribute.
template <class K, class Access>
struct Summed {
  using Index = typename K::Index;

  Arguments<Index> arguments;
  Access access;
  Fold fold;
  double scale;
  Index results, parts;

  // Delivers one block's share of a result.
  __device__ __forceinline__ void emit(Index part, Index result, double sum) const {
    if (parts == 1) return write(result, sum);
    partials()[part * results + result] = sum;
  }

  // Adds up results [begin, end). Which block does so depends on timing, but the order of the terms does not.
  __device__ __forceinline__ void add_partials(Index begin, Index end) const {
    // Few results are each shared among several threads.
    const uint32_t count = end - begin < Index(K::threads) ? end - begin : K::threads;
    const int width_bits = __clz(count - 1) - __clz(K::threads - 1), width = 1 << width_bits;
    FUSEDNLL_KEEP_LOOP
    for (; begin < end; begin += K::threads) {
      const Index result = begin + (threadIdx.x >> width_bits), lane = threadIdx.x & (width - 1);
      double sum = fold.nothing();
      // A lone block may add thousands of parts, so it is the loads' latency that counts.
      constexpr int kInFlight = 8;
      FUSEDNLL_KEEP_LOOP
      for (Index first = result < end ? lane : parts; first < parts; first += kInFlight * width) {
        double terms[kInFlight];
        FUSEDNLL_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          const Index part = first + i * width;
          // Not from a stale L1.
          terms[i] = part < parts ? __ldcg(partials() + (part * results + result)) : fold.nothing();
        }
        for (const double term : terms) sum = fold(sum, term);
      }
      sum = fold_group<K::kThreads>(fold, sum, width);
      if (result < end && lane == 0) write(result, sum);
    }
  }

 private:
  __device__ __forceinline__ double* partials() const {
    return reinterpret_cast<double*>(arguments.pointer(access.partials));
  }

  __device__ __forceinline__ void write(Index result, double sum) const {
    auto run = run_of<false>(access);
    const double scaled[] = {sum * scale};
    run.set(scaled);
    run.store(arguments.address(access, arguments.pointer(access.data), result));
  }
};

// `K` says what the kernel is for: see specialised.cuh.
template <class K, class Visitor>
__device__ __forceinline__ void for_each_sum(Visitor visitor) {
  K::for_each_output([&](int output, auto access) {
    if FUSEDNLL_KNOWN (access.sum != Sum::kNone) visitor(output, access);
  });
}

template <class K, class Index, class Access>
__device__ __forceinline__ Summed<K, Access> summed(Arguments<Index> arguments, int output, Access access) {
  const Sum sum = access.sum;
  const Index across = K::walk == gpu::kWholeRows ? 1 : arguments[gpu::kColumnBlocks],
              down = arguments[gpu::kRowBlocks];
  const Index results = sum == Sum::kTotal ? 1 : arguments[sum == Sum::kPerRow ? gpu::kRows : gpu::kColumns];
  const double scale = output == kLoss ? arguments.template number<double>(gpu::kLossScale) : 1;
  return {arguments, access,  K::fold(output),
          scale,     results, sum == Sum::kPerRow ? across : sum == Sum::kPerColumn ? down : across * down};
}

template <class K, class Index, class Access, class T>
__device__ __forceinline__ void emit_total(Arguments<Index> arguments, int output, Access access,
                                           uint32_t block, Tally<T> tally) {
  const Fold fold = K::fold(output);
  const double sum = fold_group<K::kThreads>(fold, tally.value(fold), K::threads);
  if (threadIdx.x == 0) summed<K>(arguments, output, access).emit(block, 0, sum);
}

// The last of the blocks that share results [begin, end) adds them up, which saves a launch.
template <class K, Sum kSum>
__device__ __forceinline__ void finish(Arguments<typename K::Index> arguments, typename K::Index ticket,
                                       typename K::Index begin, typename K::Index end) {
  bool has_arrived = false, is_last = false;
  for_each_sum<K>([&](int output, auto access) {
    if FUSEDNLL_KNOWN (access.sum == kSum) {
      const auto results = summed<K>(arguments, output, access);
      if (results.parts == 1) return;
      uint32_t* const tickets = reinterpret_cast<uint32_t*>(arguments.pointer(gpu::kTickets));
      if (!has_arrived) has_arrived = true, is_last = arrives_last(tickets + ticket, results.parts);
      if (is_last) results.add_partials(begin, end);
    }
  });
}

}  // namespace fusednll::cuda
