// CUDA's execution model on one CPU thread: each of a block's threads is a fiber that runs until it must
// wait.
#pragma once

#include <cstdint>
#include <functional>

namespace emulator {

struct Index {
  unsigned x;
};
extern Index thread_index, block_index;

// Aborts with the kernel's stack.
[[noreturn]] void fail(const char* problem);

// Runs `kernel` as every thread of every block, in an order drawn from FUSEDNLL_EMULATOR_SEED.
void launch(int64_t blocks, int threads, const std::function<void()>& kernel);

// These abort unless every thread of the block, or of the warp, reaches the same source line.
// The first returns whether any thread voted true.
bool synchronize_block(bool vote, int line);
double shuffle_xor(unsigned lanes, double value, int distance, int line);

}  // namespace emulator
