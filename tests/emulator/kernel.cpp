// The CUDA kernel's source for CPU tensors, compiled once, with its kind read at run time.
#include "cuda/kernel.cuh"

#include <mutex>

#include "families/all.h"

namespace fusednll::cuda {
namespace {

// Hands each step to the real Run of its dtype and count.
class AnyRun {
 public:
  AnyRun(DType dtype, int count) : dtype_(dtype), count_(count) {}

  template <class... From>
  void load(From... from) {
    visit_run([&](auto& run) { run.load(from...); });
  }
  int count_true() {
    int count;
    visit_run([&](auto& run) { count = run.count_true(); });
    return count;
  }
  void store(char* to) {
    visit_run([&](auto& run) { run.store(to); });
  }
  template <class T>
  void set(const T* values) {
    visit_run([&](auto& run) { run.set(values); });
  }
  template <class T>
  T get(int element) {
    T value;
    visit_run([&](auto& run) { value = run.template get<T>(element); });
    return value;
  }

 private:
  template <int... kCounts, class Visitor>
  void visit_counts(Visitor visitor) {
    visit(dtype_, [&](auto element) {
      using S = decltype(element);
      if (!((count_ == kCounts && (visitor(*reinterpret_cast<Run<S, kCounts>*>(room_)), true)) || ...)) {
        emulator::fail("a run of an unexpected length");
      }
    });
  }
  template <class Visitor>
  void visit_run(Visitor visitor) {
    visit_counts<1, 2, 4, 8, 16, 6, 12, 24, 32, 48, 64>(visitor);
  }

  DType dtype_;
  int count_;
  alignas(8) char room_[sizeof(Run<double, 64>)];
};

struct AnyAccess : gpu::Access {};

template <bool kWhole>
AnyRun run_of(const AnyAccess& access) {
  return {access.dtype, kWhole && access.run > 1 && access.spacing > 0 ? access.run * access.spacing : 1};
}

const gpu::KernelKind* kind;

struct AnyKind {
  static constexpr int kSlots = kMaxSlots, kOutputs = kMaxOutputs;
  static inline int piece, walk, counts_mask;

  static AnyAccess upstream_values() { return {kind->upstream_values}; }

  template <class Visitor>
  static void for_each_source(Visitor visitor) {
    visit_operands(0, kind->formula.slots.count(), visitor);
  }
  template <class Visitor>
  static void for_each_output(Visitor visitor) {
    visit_operands(kind->output_operand(0), kind->formula.slots.outputs(), visitor);
  }

  template <class Index, class T>
  static void link(Arguments<Index> arguments, int slot, Source<T>& source) {
    Families::visit(kind->formula.family, [&](auto family) {
      using F = decltype(family);
      apply_link<F>(read_formula<F, T>(kind->formula, arguments), slot, source);
    });
  }

  template <class Index, class T, class Detours>
  static int32_t evaluate(Arguments<Index> arguments, Source<T>* sources, T* results, Detours detours) {
    int32_t error;
    Families::visit(kind->formula.family, [&](auto family) {
      using F = decltype(family);
      error = run_formula<F>(read_formula<F, T>(kind->formula, arguments),
                             arguments.template number<T>(gpu::kGradientScale), kind->has_guess(), sources,
                             results, detours);
    });
    return error;
  }

  template <class Visitor>
  static void visit_operands(int first, int count, Visitor visitor) {
    for (int i = 0; i < count; ++i) {
      if (kind->operands[first + i].data) visitor(i, AnyAccess{kind->operands[first + i]});
    }
  }
};

template <class Scalar, class IndexType, int N>
struct Emulated : AnyKind {
  using T = Scalar;
  using Index = IndexType;
  static constexpr int kPack = N;
};

template <class Index>
auto choose_kernel() {
  if (kind->in_double) return run_kernel<Emulated<double, Index, 2>>;
  if (kind->pack == 4) return run_kernel<Emulated<float, Index, 4>>;
  return kind->pack == 8 ? run_kernel<Emulated<float, Index, 8>> : run_kernel<Emulated<float, Index, 16>>;
}

}  // namespace

// Launches from several threads take turns.
extern "C" __attribute__((visibility("default"))) void emulate(const gpu::KernelKind* launched,
                                                               int64_t blocks, const uint64_t* words) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  kind = launched, AnyKind::piece = kind->piece, AnyKind::walk = kind->walk;
  AnyKind::counts_mask = kind->counts_mask();
  const auto kernel = kind->wide_indices ? choose_kernel<uint64_t>() : choose_kernel<uint32_t>();
  emulator::launch(blocks, [&] { kernel(words); });
}

}  // namespace fusednll::cuda
