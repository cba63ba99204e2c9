// One thread's packs of elements: read them, take them through a pass, and write them.
//
// `K` says what the kernel is for, and a `Pass` is one of its passes: see specialised.cuh.
#pragma once

#include "cuda/steps.cuh"

namespace fusednll::cuda {

template <class K>
using RegistersOf = Registers<typename K::T, K::kSlots, K::kRegisters>;

template <class T, class Index, class Access, int N, class R>
__device__ __forceinline__ void read_sources(Arguments<Index> arguments, int slot, Access access,
                                             char* row_start, Columns<Index, N> columns, R* registers) {
  // Only the total of some weights is ever wider than the compute type.
  if FUSEDNLL_KNOWN (access.dtype == DType::kFloat64 && sizeof(T) < sizeof(double)) {
    double totals[N];
    read_pack(arguments, access, row_start, columns, totals);
    FUSEDNLL_UNROLL
    for (int i = 0; i < N; ++i) {
      Source<T>& source = registers[i].slots[slot];
      source.lift = totals[i] > Format<T>::kHuge ? 0x1p-64f : 1;
      source.value = totals[i] * source.lift;
    }
  } else {
    T pack[N];
    if FUSEDNLL_KNOWN (access.is_position) {
      read_positions(arguments, access, row_start, columns, pack);
    } else {
      read_pack(arguments, access, row_start, columns, pack);
    }
    FUSEDNLL_UNROLL
    for (int i = 0; i < N; ++i) registers[i].slots[slot].value = pack[i];
  }
}

template <class T, int kCount>
struct Values {
  T of[kCount];
};

// The careful steps are longer than the formula itself. Kept apart and reading for themselves, they cost the
// loop no registers and the compiler little time. A kernel that takes whole rows hands them its statistics.
template <class K, class Pass, class Index, class... Statistics>
__device__ __noinline__ Values<typename K::T, K::kOutputs> evaluate_carefully(Arguments<Index> arguments,
                                                                              Pass pass, Index row,
                                                                              Index column,
                                                                              Statistics... statistics) {
  using T = typename K::T;
  RegistersOf<K> registers;
  if constexpr (sizeof...(statistics) > 0) {
    const int count = K::slots().statistics;
    FUSEDNLL_UNROLL
    for (int i = 0; i < count; ++i) registers.slots[K::slots().statistic(i)].value = (statistics.of[i], ...);
  }
  K::for_each_source([&](int slot, auto access) {
    if FUSEDNLL_KNOWN (access.is_number) {
      registers.slots[slot].value = arguments.template number<T>(access.data);
    } else {
      char* const start = arguments.row_start(access, arguments.pointer(access.data), row);
      read_sources<T>(arguments, slot, access, start, one_column<Index>(column), &registers);
    }
  });
  const int32_t error = pass.run_all(arguments, registers);
  if (error && arguments.words[gpu::kError])
    *reinterpret_cast<int32_t*>(arguments.pointer(gpu::kError)) = error;
  Values<T, K::kOutputs> results{};
  pass.for_each_yield(
      [&](int output, int number) { results.of[output] = registers.read(K::slots(), number); });
  return results;
}

template <class K>
class Packs {
  using T = typename K::T;
  using Index = typename K::Index;
  using Registers = RegistersOf<K>;
  static constexpr int N = K::kPack;

 public:
  __device__ __forceinline__ explicit Packs(Arguments<Index> arguments) : arguments_(arguments) {}

  __device__ __forceinline__ void start_block() {
    for_each_origin([&](char*& origin, auto access) { origin = arguments_.pointer(access.data); });
    K::for_each_source([&](int slot, auto access) {
      if FUSEDNLL_KNOWN (access.is_number)
        still_.slots[slot].value = arguments_.template number<T>(access.data);
      if FUSEDNLL_KNOWN (!access.is_number && access.row_axes == 0) start_source(slot, access, 0);
    });
  }

  __device__ __forceinline__ void start_row(Index row) {
    K::for_each_source([&](int slot, auto access) {
      if FUSEDNLL_KNOWN (access.row_axes > 0) start_source(slot, access, row);
    });
    K::for_each_output([&](int output, auto access) {
      if FUSEDNLL_KNOWN (access.sum == Sum::kNone)
        output_rows_[output] = arguments_.row_start(access, output_origins_[output], row);
    });
  }

  // Before a walk along a row: runs the steps that give the same for all of it.
  template <class Pass>
  __device__ __forceinline__ void hoist(Pass pass) {
    needs_care_ = false;
    pass.run_hoisted(arguments_, still_, needs_care_);
  }

  // Before a walk down these columns: a value for each is read, and goes through its link and the steps that
  // need nothing else, once. The block's threads stand in rows of 2^width_bits.
  template <class Pass>
  __device__ __forceinline__ void hold_columns(Pass pass, Columns<Index, N> columns, int width_bits) {
    for_each_origin([&](char*& origin, auto access) {
      if (columns.starts_rows(access)) origin = opaque(arguments_.address(access, origin, columns.first));
    });
    FUSEDNLL_UNROLL
    for (int i = 0; i < N; ++i) held_[i] = still_;
    read_per_column(columns, held_);
    needs_care_ = false;
    bool hoists = false;
    pass.for_each_hoisted_result([&](int) { hoists = true; });
    if (hoists && gpu::kThreads >> width_bits >= N) return share_hoisted(pass, columns, width_bits);
    FUSEDNLL_UNROLL
    for (int i = 0; i < N; ++i) pass.run_hoisted(arguments_, held_[i], needs_care_);
  }

  // Reads the thread's whole share of the row, whose registers then last through all the passes.
  __device__ __forceinline__ void hold_row(Columns<Index, N> columns) {
    FUSEDNLL_UNROLL
    for (int i = 0; i < N; ++i) held_[i] = still_;
    K::for_each_source([&](int slot, auto access) {
      if FUSEDNLL_KNOWN (access.column_axes > 0)
        read_sources<T>(arguments_, slot, access, source_rows_[slot], columns, held_);
    });
    needs_care_ = false;
  }

  __device__ __forceinline__ void set_statistic(int statistic, T value) {
    const int slot = K::slots().statistic(statistic);
    still_.slots[slot].value = statistics_.of[statistic] = value;
    if FUSEDNLL_KNOWN (K::holds_row) {
      FUSEDNLL_UNROLL
      for (int i = 0; i < N; ++i) held_[i].slots[slot].value = value;
    }
  }

  // Gives `results[output][element]` for each output that the pass yields.
  template <class Pass, int kCount>
  __device__ __forceinline__ void evaluate(Pass pass, Index row, Columns<Index, kCount> columns,
                                           T (*results)[kCount]) {
    Registers own[kCount];
    FUSEDNLL_UNROLL
    for (int i = 0; i < kCount; ++i) own[i] = K::walk == gpu::kDownColumns ? held_[i] : still_;
    K::for_each_source([&](int slot, auto access) {
      if FUSEDNLL_KNOWN (access.column_axes > 0 && (K::walk != gpu::kDownColumns || access.row_axes > 0)) {
        read_sources<T>(arguments_, slot, access, source_rows_[slot], columns, own);
      } else if FUSEDNLL_KNOWN (K::walk == gpu::kDownColumns && access.row_axes > 0) {
        FUSEDNLL_UNROLL
        for (int i = 0; i < kCount; ++i) own[i].slots[slot] = still_.slots[slot];
      }
    });
    bool needs_care = needs_care_;
    run_moving(pass, row, columns, own, needs_care, results);
  }

  // The same for a row that is held. What needed care spoils the registers, so every later pass needs it too.
  template <class Pass>
  __device__ __forceinline__ void evaluate_held(Pass pass, Index row, Columns<Index, N> columns,
                                                T (*results)[N]) {
    pass.run_hoisted(arguments_, still_, needs_care_);
    pass.for_each_hoisted_result([&](int number) {
      FUSEDNLL_UNROLL
      for (int i = 0; i < N; ++i) held_[i].results[number] = still_.results[number];
    });
    run_moving(pass, row, columns, held_, needs_care_, results);
  }

  template <class Access, int kCount>
  __device__ __forceinline__ void write(int output, Access access, Columns<Index, kCount> columns,
                                        const T (*results)[kCount]) const {
    write_pack(arguments_, access, output_rows_[output], columns, results, output);
  }

  // A pack's loss where only a mask varies. Every kept element has the same, so the bytes are counted four at
  // a time.
  template <class Pass>
  __device__ __forceinline__ T count_mask(Pass pass, Index first) const {
    Registers own = still_;  // The mask is left at 1.
    int kept = 0;
    K::for_each_source([&](int slot, auto access) {
      if FUSEDNLL_KNOWN (!access.is_number) {
        auto run = run_of<true>(access);
        run.load(arguments_.address(access, source_rows_[slot], first));
        kept = run.count_true();
      }
    });
    pass.run_all(arguments_, own);
    T loss;
    pass.for_each_yield([&](int, int number) { loss = own.read(K::slots(), number); });
    return kept ? loss * kept : 0;
  }

 private:
  template <class Visitor>
  __device__ __forceinline__ void for_each_origin(Visitor visitor) {
    K::for_each_source([&](int slot, auto access) { visitor(source_origins_[slot], access); });
    K::for_each_output([&](int output, auto access) { visitor(output_origins_[output], access); });
  }

  template <class Access>
  __device__ __forceinline__ void start_source(int slot, Access access, Index row) {
    source_rows_[slot] = arguments_.row_start(access, source_origins_[slot], row);
    if FUSEDNLL_KNOWN (access.column_axes == 0) {
      read_sources<T>(arguments_, slot, access, source_rows_[slot], one_column<Index>(0), &still_);
      K::link(arguments_, slot, still_.slots[slot]);
    }
  }

  template <int kCount>
  __device__ __forceinline__ void read_per_column(Columns<Index, kCount> columns,
                                                  Registers* registers) const {
    K::for_each_source([&](int slot, auto access) {
      if FUSEDNLL_KNOWN (access.row_axes == 0 && access.column_axes > 0) {
        read_sources<T>(arguments_, slot, access, source_rows_[slot], columns, registers);
        FUSEDNLL_UNROLL
        for (int i = 0; i < kCount; ++i) K::link(arguments_, slot, registers[i].slots[slot]);
      }
    });
  }

  // Of the threads that have the same columns, the first N take one each and tell the others what they found.
  // Each doing all of them would cost as much as several rows.
  template <class Pass>
  __device__ __forceinline__ void share_hoisted(Pass pass, Columns<Index, N> columns, int width_bits) {
    struct alignas(16) Cell : Values<T, N> {};
    __shared__ Cell cells[gpu::kThreads / N];
    const int element = threadIdx.x >> width_bits, lane = threadIdx.x & ((1 << width_bits) - 1);
    Registers own = still_;
    if (element < N) {
      read_per_column(one_column<Index>(columns.of(element)), &own);
      pass.run_hoisted(arguments_, own, needs_care_);
    }
    pass.for_each_hoisted_result([&](int number) {
      if (element < N) cells[lane].of[element] = own.results[number];
      __syncthreads();
      FUSEDNLL_UNROLL
      for (int i = 0; i < N; ++i) held_[i].results[number] = cells[lane].of[i];
      __syncthreads();
    });
    needs_care_ = __syncthreads_or(needs_care_);
  }

  template <class Pass, int kCount>
  __device__ __forceinline__ void run_moving(Pass pass, Index row, Columns<Index, kCount> columns,
                                             Registers* own, bool& needs_care, T (*results)[kCount]) const {
    FUSEDNLL_UNROLL
    for (int i = 0; i < kCount; ++i) {
      pass.run_moving(arguments_, own[i], needs_care);
      pass.for_each_yield(
          [&](int output, int number) { results[output][i] = own[i].read(K::slots(), number); });
    }
    if (FUSEDNLL_RARELY(needs_care)) redo_carefully(pass, row, columns, results);
  }

  template <class Pass, int kCount>
  __device__ __forceinline__ void redo_carefully(Pass pass, Index row, Columns<Index, kCount> columns,
                                                 T (*results)[kCount]) const {
    FUSEDNLL_KEEP_LOOP
    for (int element = 0; element < kCount; ++element) {
      Values<T, K::kOutputs> careful;
      if FUSEDNLL_KNOWN (K::walk == gpu::kWholeRows) {
        careful = evaluate_carefully<K>(arguments_, pass, row, columns.of(element), statistics_);
      } else {
        careful = evaluate_carefully<K>(arguments_, pass, row, columns.of(element));
      }
      pass.for_each_yield([&](int output, int) {
        FUSEDNLL_UNROLL
        for (int i = 0; i < kCount; ++i) {  // An index would move them from registers to memory.
          const T redone = careful.of[output], before = results[output][i];
          results[output][i] = i == element ? redone : before;
        }
      });
    }
  }

  const Arguments<Index> arguments_;

  // Only what the kind uses takes registers.
  char *source_origins_[K::kSlots], *output_origins_[K::kOutputs];  // Where row 0 starts.
  char *source_rows_[K::kSlots], *output_rows_[K::kOutputs];
  Registers still_;  // What does not change along a row.
  Registers held_[N];
  Values<T, kMaxStatistics> statistics_;
  bool needs_care_;  // Something in `still_` or `held_` missed a detour.
};

// Calls `visit(columns)` for this thread's share of columns [begin, end) of a row, as thread `lane` of
// `width`.
//
// Pieces start where the element's number, not its column, is a multiple of their length. So a contiguous
// tensor keeps its wide accesses whatever the rows' length. What is left at both ends goes one by one.
template <class K, class Index, class Visitor>
__device__ __forceinline__ void walk_along_row(Arguments<Index> arguments, Index row, Index begin, Index end,
                                               int lane, int width, Visitor visit) {
  const int pack = K::pack, piece = K::piece;
  const Index to_aligned = K::walk == gpu::kFlat ? 0 : -(row * arguments[gpu::kColumns]) & (piece - 1);
  const Index packs_begin = smaller(begin + to_aligned, end);
  const Index packs_end =
      packs_begin + ((end - packs_begin) & -static_cast<Index>(piece == pack ? pack : pack * width));
  FUSEDNLL_KEEP_LOOP
  for (Index first = packs_begin + lane * piece; first < packs_end; first += pack * width) {
    visit(Columns<Index, K::kPack>{first, static_cast<Index>(piece * width), piece, pack,
                                   K::walk != gpu::kAlongRows});
  }
  FUSEDNLL_KEEP_LOOP
  for (Index left = begin + lane; left < end - (packs_end - packs_begin); left += width) {
    visit(one_column<Index>(left < packs_begin ? left : left + (packs_end - packs_begin)));
  }
}

}  // namespace fusednll::cuda
