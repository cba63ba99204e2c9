#include "threads.h"

#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

#include "cuda/runtime.h"

extern "C" char shared_memory_begin[], shared_memory_end[];  // From shared_memory.ld.

namespace emulator {

Index thread_index, block_index;

namespace {

using fusednll::cuda::kThreads;
constexpr int kWarp = 32;

struct Context {
  void* registers[5];
  const void* stack;
  size_t stack_size;
};

struct Fiber {
  Context context;
  double offered, received;  // In a shuffle.
  int distance;
};

struct Barrier {
  int waiting = 0, line = 0;

  // True for the last of `size` threads.
  bool arrive(int at_line, int size);
};

struct Block {
  Barrier all, warps[kThreads / kWarp];
  int ready[kThreads], ready_count = 0, finished = 0;

  void release(int first, int count) {
    std::iota(ready + ready_count, ready + ready_count + count, first);
    ready_count += count;
  }
};

alignas(64) char stacks[kThreads][128 << 10];
Fiber fibers[kThreads];
Context scheduler;
Block block;
const std::function<void()>* current_kernel;
std::minstd_rand generator;

[[noreturn]] void fail(const char* problem) {
  std::fprintf(stderr, "CUDA emulator: %s, in block %u\n", problem, block_index.x);
  __sanitizer_print_stack_trace();
  std::abort();
}

bool Barrier::arrive(int at_line, int size) {
  if (waiting > 0 && at_line != line) fail("divergent barrier: threads wait at different lines");
  line = at_line;
  waiting = (waiting + 1) % size;
  return waiting == 0;
}

// swapcontext makes a system call, and ASan wipes the stack's shadow at each one. The builtins do neither.
__attribute__((noipa, no_sanitize_address)) void jump(Context& to) { __builtin_longjmp(to.registers, 1); }

__attribute__((noipa, no_sanitize_address)) void switch_context(Context& from, Context& to,
                                                                const ucontext_t* first_entry = nullptr) {
  void* fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_size);
  if (!__builtin_setjmp(from.registers)) first_entry ? void(setcontext(first_entry)) : jump(to);
  const bool in_fiber = &from != &scheduler;
  __sanitizer_finish_switch_fiber(fake_stack, in_fiber ? &scheduler.stack : nullptr,
                                  in_fiber ? &scheduler.stack_size : nullptr);
}

void yield() { switch_context(fibers[thread_index.x].context, scheduler); }

void serve_launches() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_size);
  for (;; ++block.finished) {
    yield();
    (*current_kernel)();
  }
}

void create_fibers() {
  for (thread_index.x = 0; thread_index.x < kThreads; ++thread_index.x) {
    Context& context = fibers[thread_index.x].context;
    ucontext_t entry;
    getcontext(&entry);
    context.stack = entry.uc_stack.ss_sp = stacks[thread_index.x];
    context.stack_size = entry.uc_stack.ss_size = sizeof stacks[0];
    makecontext(&entry, serve_launches, 0);
    switch_context(scheduler, context, &entry);
  }
}

// Half of the time the newest ready thread goes next, so that one warp can get far ahead of the others.
int take_ready_thread(bool newest_first) {
  const int choices = newest_first ? std::min(block.ready_count, kWarp) : block.ready_count;
  std::swap(block.ready[block.ready_count - 1 - generator() % choices], block.ready[block.ready_count - 1]);
  return block.ready[--block.ready_count];
}

void run_block() {
  std::memset(shared_memory_begin, 0xff, shared_memory_end - shared_memory_begin);  // NaNs.
  block = {};
  block.release(0, kThreads);
  const bool newest_first = generator() % 2;
  while (block.ready_count > 0) {
    thread_index.x = take_ready_thread(newest_first);
    switch_context(scheduler, fibers[thread_index.x].context);
  }
  if (block.finished < kThreads) fail("divergent barrier: some threads wait for others that never come");
}

}  // namespace

void launch(int64_t blocks, const std::function<void()>& kernel) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (blocks < 1 || blocks > INT32_MAX) fail("invalid grid size");
  if (!current_kernel) {
    const char* seed = std::getenv("FUSEDNLL_EMULATOR_SEED");
    generator.seed(seed ? std::atoi(seed) : 1);
    create_fibers();
  }
  current_kernel = &kernel;
  std::vector<unsigned> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator);
  for (const unsigned number : order) {
    block_index.x = number;
    run_block();
  }
}

void synchronize_block(int line) {
  if (block.all.arrive(line, kThreads)) block.release(0, kThreads);
  yield();
}

double shuffle_xor(unsigned lanes, double value, int distance, int line) {
  if (lanes != 0xffffffffu || distance >= kWarp) fail("only shuffles within a whole warp are emulated");
  Fiber& self = fibers[thread_index.x];
  self.offered = value;
  self.distance = distance;
  const int warp = thread_index.x / kWarp;
  if (block.warps[warp].arrive(line, kWarp)) {
    for (int thread = warp * kWarp; thread < (warp + 1) * kWarp; ++thread) {
      fibers[thread].received = fibers[thread ^ fibers[thread].distance].offered;
    }
    block.release(warp * kWarp, kWarp);
  }
  yield();
  return self.received;
}

}  // namespace emulator
