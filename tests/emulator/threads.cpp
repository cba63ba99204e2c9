#include "threads.h"

#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "gpu/kind.h"

extern "C" uint64_t shared_memory_begin[], shared_memory_end[];  // From shared_memory.ld.

namespace emulator {

Index thread_index, block_index;

namespace {

using fusednll::gpu::kMostThreads;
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

  void arrive(int at_line) {
    if (waiting++ > 0 && at_line != line) fail("divergent barrier: threads wait at different lines");
    line = at_line;
  }

  // True if all `size` threads wait here, and false if none does.
  bool open(int size) {
    if (waiting > 0 && waiting < size)
      fail("divergent barrier: some threads wait for others that never come");
    return std::exchange(waiting, 0) > 0;
  }
};

alignas(64) char stacks[kMostThreads][128 << 10];
Fiber fibers[kMostThreads];
Context scheduler;
Barrier block_barrier, warp_barrier;
bool votes, verdict;  // Of the block barrier that is being reached, and of the last that opened.
const std::function<void()>* current_kernel;
std::minstd_rand generator;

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
  for (;;) {
    yield();
    (*current_kernel)();
  }
}

void create_fibers() {
  for (thread_index.x = 0; thread_index.x < kMostThreads; ++thread_index.x) {
    Context& context = fibers[thread_index.x].context;
    ucontext_t entry;
    getcontext(&entry);
    context.stack = entry.uc_stack.ss_sp = stacks[thread_index.x];
    context.stack_size = entry.uc_stack.ss_size = sizeof stacks[0];
    makecontext(&entry, serve_launches, 0);
    switch_context(scheduler, context, &entry);
  }
}

std::vector<unsigned> shuffled(int64_t count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator);
  return order;
}

// A warp runs all the way to the block's next barrier before another starts: the widest gap that CUDA allows.
void run_warp(int warp) {
  const std::vector<unsigned> lanes = shuffled(kWarp);
  for (;;) {
    for (const unsigned lane : lanes) {
      thread_index.x = warp * kWarp + lane;
      switch_context(scheduler, fibers[thread_index.x].context);
    }
    if (!warp_barrier.open(kWarp)) return;
    for (int thread = warp * kWarp; thread < (warp + 1) * kWarp; ++thread) {
      fibers[thread].received = fibers[thread ^ fibers[thread].distance].offered;
    }
  }
}

// With NaNs. Not by memset, which ASan would stop at the gaps that it keeps between the arrays.
__attribute__((no_sanitize_address)) void poison_shared_memory() {
  for (volatile uint64_t* word = shared_memory_begin; word < shared_memory_end; ++word) *word = ~uint64_t(0);
}

void run_block(int threads) {
  poison_shared_memory();
  do {
    for (const unsigned warp : shuffled(threads / kWarp)) run_warp(warp);
    verdict = std::exchange(votes, false);
  } while (block_barrier.open(threads));
}

}  // namespace

void fail(const char* problem) {
  std::fprintf(stderr, "CUDA emulator: %s, in block %u\n", problem, block_index.x);
  __sanitizer_print_stack_trace();
  std::abort();
}

void launch(int64_t blocks, int threads, const std::function<void()>& kernel) {
  if (blocks < 1 || blocks > INT32_MAX) fail("invalid grid size");
  if (!current_kernel) {
    const char* seed = std::getenv("FUSEDNLL_EMULATOR_SEED");
    generator.seed(seed ? std::atoi(seed) : 1);
    create_fibers();
  }
  current_kernel = &kernel;
  for (const unsigned number : shuffled(blocks)) {
    block_index.x = number;
    run_block(threads);
  }
}

bool synchronize_block(bool vote, int line) {
  block_barrier.arrive(line);
  votes |= vote;
  yield();
  return verdict;
}

double shuffle_xor(unsigned lanes, double value, int distance, int line) {
  if (lanes != 0xffffffffu || distance >= kWarp) fail("only shuffles within a whole warp are emulated");
  Fiber& self = fibers[thread_index.x];
  self.offered = value;
  self.distance = distance;
  warp_barrier.arrive(line);
  yield();
  return self.received;
}

}  // namespace emulator
