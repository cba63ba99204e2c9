// The CUDA kernel's source for CPU tensors, compiled once, with its kind and steps read at run time.
#include "cuda/kernel.cuh"

#include <mutex>

#include "families/all.h"
#include "gpu/steps.h"
#include "stages/all.h"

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
const gpu::KernelPass *first_pass, *final_pass;

template <class R, class Detours>
int32_t run_steps(const Step* begin, const Step* end, Words words, R& registers, Detours detours) {
  const Setting setting{kind->formula.slots, kind->has_guess(), words};
  int32_t error = 0;
  for (const Step* step = begin; step < end; ++step) {
    if (step->kind == StepKind::kFamily) {
      Families::visit(step->formula.family, [&](auto family) {
        run_family<decltype(family)>(*step, setting, registers, error, detours);
      });
    } else {
      Stages::visit(step->formula.family,
                    [&](auto stage) { run_stage<decltype(stage)>(*step, setting, registers, detours); });
    }
  }
  return error;
}

struct AnyPass {
  const gpu::KernelPass* pass;

  const Step* first_moving() const { return pass->added.begin() + pass->hoisted; }

  template <class R>
  void run_hoisted(Words words, R& registers, bool& needs_care) const {
    run_steps(pass->added.begin(), first_moving(), words, registers, NoteDetours{needs_care});
  }
  template <class R>
  void run_moving(Words words, R& registers, bool& needs_care) const {
    run_steps(first_moving(), pass->added.end(), words, registers, NoteDetours{needs_care});
  }
  template <class R>
  int32_t run_all(Words words, R& registers) const {
    return run_steps(pass->steps.begin(), pass->steps.end(), words, registers, TakeDetours{});
  }

  template <class Visitor>
  void for_each_hoisted_result(Visitor visitor) const {
    for (const Step* step = pass->added.begin(); step < first_moving(); ++step) {
      for (const int32_t number : step->results) {
        if (number != kNoRegister) visitor(number);
      }
    }
  }
  template <class Visitor>
  void for_each_yield(Visitor visitor) const {
    for (uint32_t left = pass->outputs; left; left &= left - 1)
      visitor(__builtin_ctz(left), pass->steps.outputs[__builtin_ctz(left)]);
  }
};

struct AnyKind {
  static constexpr int kSlots = kMaxSlots, kOutputs = kMaxOutputs, kRegisters = kMaxRegisters;
  static constexpr int kThreads = gpu::kMostThreads;
  static inline int threads, pack, piece, walk, runs, row_threads, holds_row, across, counts_mask;

  static void read() {
    threads = kind->threads;
    pack = kind->pack, piece = kind->piece, walk = kind->walk, counts_mask = kind->counts_mask();
    runs = kind->runs, row_threads = kind->row_threads, holds_row = kind->holds_row, across = kind->across;
  }

  static AnyAccess upstream_values() { return {kind->upstream_values}; }
  static Slots slots() { return kind->formula.slots; }
  static Fold fold(int output) { return {kind->formula.is_maximum(output)}; }

  template <class Visitor>
  static void for_each_source(Visitor visitor) {
    visit_operands(0, slots().count(), visitor);
  }
  template <class Visitor>
  static void for_each_output(Visitor visitor) {
    visit_operands(kind->output_operand(0), slots().outputs(), visitor);
  }

  template <class Visitor>
  static void for_each_earlier_pass(Visitor visitor) {
    for (const gpu::KernelPass* pass = first_pass; pass < final_pass; ++pass) visitor(AnyPass{pass});
  }
  static AnyPass last_pass() { return {final_pass}; }

  template <class T>
  static void link(Words words, int slot, Source<T>& source) {
    apply_link(kind->formula, words, slot, source);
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

// In whole rows a pack may have any size. The elements beyond it repeat the first, as those beyond a row's
// end do.
template <class Index>
auto choose_kernel() {
  if (kind->in_double)
    return kind->pack <= 2 ? run_kernel<Emulated<double, Index, 2>> : run_kernel<Emulated<double, Index, 8>>;
  if (kind->pack <= 4) return run_kernel<Emulated<float, Index, 4>>;
  return kind->pack <= 8 ? run_kernel<Emulated<float, Index, 8>> : run_kernel<Emulated<float, Index, 16>>;
}

}  // namespace

// Launches from several threads take turns.
extern "C" __attribute__((visibility("default"))) void emulate(const gpu::KernelKind* launched,
                                                               const gpu::KernelPass* passes, int pass_count,
                                                               int64_t blocks, const uint64_t* words) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  kind = launched, first_pass = passes, final_pass = passes + pass_count - 1;
  AnyKind::read();
  const auto kernel = kind->wide_indices ? choose_kernel<uint64_t>() : choose_kernel<uint32_t>();
  emulator::launch(blocks, kind->threads, [&] { kernel(words); });
}

}  // namespace fusednll::cuda
