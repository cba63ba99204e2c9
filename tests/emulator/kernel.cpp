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

  void load(const char* from) {
    visit_run([&](auto& run) { run.load(from); });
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

// One element at a time, so that the formulas are compiled for one kind of pack.
template <class T>
int32_t evaluate_element(const uint64_t* words, const Pack<Lane<T>, 1>* sources, Pack<Lane<T>, 1>* results) {
  int32_t error = 0;
  Families::visit(kind->formula.family, [&](auto family) {
    evaluate_sources<decltype(family)>(kind->formula, Arguments<uint32_t>{words}, sources, results, error);
  });
  return error;
}

struct AnyKind {
  static constexpr int kSlots = kMaxSlots, kOutputs = kMaxOutputs;
  static inline int piece, walk;

  static AnyAccess witness() { return {kind->witness}; }

  template <class Visitor>
  static void for_each_source(Visitor visitor) {
    visit_operands(0, kind->formula.slots.count(), visitor);
  }
  template <class Visitor>
  static void for_each_output(Visitor visitor) {
    visit_operands(kind->output_operand(0), kind->formula.slots.outputs(), visitor);
  }

  template <class Index, class V>
  static void evaluate(Arguments<Index> arguments, const V* sources, V* results, int32_t& error) {
    const Slots slots = kind->formula.slots;
    for (int i = 0; i < V::kParts; ++i) {
      Pack<typename V::Lane, 1> own_sources[kSlots], own_results[kOutputs];
      for (int slot = 0; slot < slots.count(); ++slot) own_sources[slot].part[0] = sources[slot].part[i];
      if (const int32_t found = evaluate_element(arguments.words, own_sources, own_results)) error = found;
      for (int output = 0; output < slots.outputs(); ++output)
        results[output].part[i] = own_results[output].part[0];
    }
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
  const auto kernel = kind->wide_indices ? choose_kernel<uint64_t>() : choose_kernel<uint32_t>();
  emulator::launch(blocks, [&] { kernel(words); });
}

}  // namespace fusednll::cuda
