#include "cpu/run.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <new>

#include "core/row_launch.h"
#include "cpu/team.h"

namespace fusednll {

namespace baseline {
extern const cpu::Kernel kKernel;
}
namespace avx2 {
extern const cpu::Kernel kKernel;
}
namespace avx512 {
extern const cpu::Kernel kKernel;
}

namespace cpu {
namespace {

// Faulting in a fresh output 4 KiB at a time costs more than computing it.
void request_huge_pages([[maybe_unused]] const View& view) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  uintptr_t extent = 1;
  for (int axis = 0; axis < view.rank; ++axis) extent += (view.axes[axis].size - 1) * view.axes[axis].stride;
  const uintptr_t start = reinterpret_cast<uintptr_t>(view.data);
  const uintptr_t begin = (start + kHugePage - 1) & -kHugePage;
  const uintptr_t end = (start + extent * size_of(view.dtype)) & -kHugePage;
  if (end > begin) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

void prefetch(const void* begin, const void* end) {
  for (auto* line = static_cast<const char*>(begin); line < end; line += 64) __builtin_prefetch(line);
}

}  // namespace

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> sets = [] {
    std::vector<InstructionSet> found;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) {
      if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
          __builtin_cpu_supports("avx512vl")) {
        found.push_back({"avx512", &avx512::kKernel});
      }
      found.push_back({"avx2", &avx2::kKernel});
    }
#endif
    found.push_back({"baseline", &baseline::kKernel});
    return found;
  }();
  return sets;
}

bool is_divisible(const Launch& launch) {
  return launch.grid.blocks() > 1 || (launch.whole_rows && launch.whole_rows->segments > 1);
}

int32_t run(const Launch& launch, const Kernel& kernel, int threads) {
  const int outputs = launch.formula.slots.outputs();
  for (int output = 0; output < outputs; ++output) {
    if (launch.outputs[output].view.rank > 0) request_huge_pages(launch.outputs[output].view);
  }

  const int64_t blocks = launch.grid.blocks();
  const bool has_slabs = launch.whole_rows && launch.whole_rows->segments;
  int32_t error = 0;
  if (threads == 1 && !has_slabs) {
    error = kernel.run_blocks(launch, 0, blocks);
  } else {
    std::atomic<int32_t> worst = 0;
    std::vector<const void*> workers(has_slabs ? threads : 0);
    // Always torch's full team: libgomp ends and restarts threads when the team's size changes.
    run_on_team(threads, [&, blocks, outputs, has_slabs](int member, int members) {
      // The caller has just written the launch. Otherwise each line would be waited for in turn.
      prefetch(&launch, launch.sources + launch.formula.slots.count());
      prefetch(launch.outputs, launch.outputs + outputs);
      const int32_t own =
          has_slabs ? kernel.run_slabs(launch, member, members, workers.data())
                    : kernel.run_blocks(launch, blocks * member / members, blocks * (member + 1) / members);
      for (int32_t seen = 0; seen < own && !worst.compare_exchange_weak(seen, own);) continue;
    });
    error = worst;
  }

  if (error == kOutOfMemory) throw std::bad_alloc();
  for (int output = 0; output < outputs; ++output) {
    if (launch.outputs[output].parts > 1) kernel.add_partials(launch, launch.outputs[output]);
  }
  return error;
}

}  // namespace cpu
}  // namespace fusednll
