// The one CUDA kernel. NVRTC compiles it for each kind of call, and nvcc for the usual ones.
#pragma once

#include "cuda/block.cuh"

namespace fusednll::cuda {

// Whether forward has already written this thread block's gradients, because it guessed the upstream
// gradient.
template <class Index, class Access>
__device__ __forceinline__ bool was_guessed(Arguments<Index> arguments, Access upstream_values) {
  const double guess = arguments.template number<double>(gpu::kGuess);
  if (guess != guess && blockIdx.x > 0) return false;
  const auto read = [&](Index index) {
    double value;
    read_pack(arguments, upstream_values, arguments.pointer(upstream_values.data), one_column<Index>(index),
              &value);
    return value;
  };

  const Index own = arguments[gpu::kUpstreamsEach], begin = blockIdx.x * own;
  double upstream = read(begin);
  if (upstream_values.column_axes > 0) {
    const Index all = arguments[gpu::kUpstreams], end = own > 0 && begin + own < all ? begin + own : all;
    bool differs = false;
    FUSEDNLL_KEEP_LOOP
    for (Index index = begin + threadIdx.x; index < end; index += kThreads)
      differs |= read(index) != upstream;
    if (__syncthreads_or(differs)) upstream = NAN;
  }
  if (blockIdx.x == 0 && threadIdx.x == 0 && arguments.words[gpu::kSeen]) {
    *reinterpret_cast<double*>(arguments.pointer(gpu::kSeen)) = upstream;
  }
  return upstream == guess;
}

template <class K>
__device__ __forceinline__ void run_kernel(const uint64_t* words) {
  const Arguments<typename K::Index> arguments{words};
  const auto upstream_values = K::upstream_values();
  if FUSEDNLL_KNOWN (upstream_values.data == 0) {
    Block<K>(arguments, blockIdx.x).run();
  } else if (!was_guessed(arguments, upstream_values)) {
    // A recheck usually has nothing to do, so it starts few thread blocks, which each stand for several.
    const uint32_t each = arguments[gpu::kBlocksEach],
                   all = arguments[gpu::kRowBlocks] * arguments[gpu::kColumnBlocks];
    FUSEDNLL_KEEP_LOOP
    for (uint32_t block = blockIdx.x * each; block < all && block < (blockIdx.x + 1) * each; ++block) {
      Block<K>(arguments, block).run();
    }
  }
}

// One of `Described::kKind`'s operands, or at -1 its `upstream_values`, with each field a constant.
template <class Described, int kOperand>
struct KnownAccess {
  static constexpr bool kIsKnown = true;
  static constexpr gpu::Access kAccess =
      kOperand < 0 ? Described::kKind.upstream_values : Described::kKind.operands[kOperand];
  static constexpr DType dtype = kAccess.dtype;
  static constexpr Sum sum = kAccess.sum;
  static constexpr int data = kAccess.data, is_number = kAccess.is_number, size = kAccess.size,
                       row_axes = kAccess.row_axes, column_axes = kAccess.column_axes, axes = kAccess.axes,
                       spacing = kAccess.spacing, run = kAccess.run, straddled = kAccess.straddled,
                       part = kAccess.part, parts = kAccess.parts, partials = kAccess.partials;
};

// Hands the kernel all of `Described::kKind` as constants. The tests' emulator has a counterpart that reads a
// kind at run time, so what is not named kLikeThis may be a variable there.
template <class F, class Described>
struct Specialised {
  static constexpr gpu::KernelKind kKind = Described::kKind;
  using T = std::conditional_t<kKind.in_double != 0, double, float>;
  using Index = std::conditional_t<kKind.wide_indices != 0, uint64_t, uint32_t>;
  static constexpr int kPack = kKind.pack, piece = kKind.piece, walk = kKind.walk;
  static constexpr bool counts_mask = kKind.counts_mask();
  static constexpr int kSlots = kKind.formula.slots.count(), kOutputs = kKind.formula.slots.outputs();

  // How many must fit a multiprocessor, which leaves a thread 96, 128, 168 or 255 registers. Told nothing,
  // ptxas spills to fit more, and told 1 it takes so many that too few loads are in flight.
  static constexpr int kBurdens = (kKind.in_double != 0) + (F::kParameters > 2) + (walk == gpu::kDownColumns);
  static constexpr int kResidentBlocks = kBurdens == 3                          ? 2
                                         : kBurdens > 0                         ? 3
                                         : walk == gpu::kFlat && piece == kPack ? 5
                                                                                : 4;

  struct Words {
    uint64_t words[kKind.words];
  };

  static __device__ __forceinline__ KnownAccess<Described, -1> upstream_values() { return {}; }

  // Both call `visitor(number, access)` for each that the call has.
  template <class Visitor>
  static __device__ __forceinline__ void for_each_source(Visitor visitor) {
    visit_operands<0, 0, kSlots>(visitor);
  }
  template <class Visitor>
  static __device__ __forceinline__ void for_each_output(Visitor visitor) {
    visit_operands<kSlots, 0, kOutputs>(visitor);
  }

  static __device__ __forceinline__ void link(Arguments<Index> arguments, int slot, Source<T>& source) {
    constexpr FormulaKind kFormula = kKind.formula;
    apply_link<F>(read_formula<F, T>(kFormula, arguments), slot, source);
  }

  template <class Detours>
  static __device__ __forceinline__ int32_t evaluate(Arguments<Index> arguments, Source<T>* sources,
                                                     T* results, Detours detours) {
    constexpr FormulaKind kFormula = kKind.formula;
    constexpr bool kHasGuess = kKind.has_guess();
    return run_formula<F>(read_formula<F, T>(kFormula, arguments),
                          arguments.template number<T>(gpu::kGradientScale), kHasGuess, sources, results,
                          detours);
  }

 private:
  template <int kFirst, int kNumber, int kCount, class Visitor>
  static __device__ __forceinline__ void visit_operands(Visitor visitor) {
    if constexpr (kNumber < kCount) {
      using Access = KnownAccess<Described, kFirst + kNumber>;
      if constexpr (Access::data != 0) visitor(kNumber, Access{});
      visit_operands<kFirst, kNumber + 1, kCount>(visitor);
    }
  }
};

}  // namespace fusednll::cuda

// Defines the kernel `name` for a family and a KernelKind's integers.
#define FUSEDNLL_KERNEL(name, family, ...)                                                              \
  struct name##_kind {                                                                                  \
    static constexpr auto kKind =                                                                       \
        __builtin_bit_cast(fusednll::gpu::KernelKind, fusednll::gpu::KindIntegers{{__VA_ARGS__}});      \
  };                                                                                                    \
  using name##_kernel = fusednll::cuda::Specialised<fusednll::families::family, name##_kind>;           \
  extern "C" __global__ void __launch_bounds__(fusednll::gpu::kThreads, name##_kernel::kResidentBlocks) \
      name(const __grid_constant__ name##_kernel::Words arguments) {                                    \
    fusednll::cuda::run_kernel<name##_kernel>(arguments.words);                                         \
  }
