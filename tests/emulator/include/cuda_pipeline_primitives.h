// Stands in for CUDA's header of this name. A copy arrives as late as it may, and until then its place is
// NaN.
#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

#include "../threads.h"
#include "cuda/runtime.h"

namespace emulator {

struct Copy {
  void* to;
  const void* from;
  size_t bytes;
};

// Each thread has one. The first `committed` copies are those that a wait completes.
inline struct Pipeline {
  std::vector<Copy> copies;
  size_t committed = 0;
} pipelines[fusednll::cuda::kThreads];

}  // namespace emulator

inline void __pipeline_memcpy_async(void* to, const void* from, size_t bytes) {
  if (bytes != 4 && bytes != 8 && bytes != 16) emulator::fail("an asynchronous copy of an invalid size");
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % bytes != 0) {
    emulator::fail("a misaligned asynchronous copy");
  }
  std::memset(to, 0xff, bytes);
  emulator::pipelines[emulator::thread_index.x].copies.push_back({to, from, bytes});
}

inline void __pipeline_commit() {
  emulator::Pipeline& pipeline = emulator::pipelines[emulator::thread_index.x];
  pipeline.committed = pipeline.copies.size();
}

inline void __pipeline_wait_prior(size_t batches_left) {
  if (batches_left != 0) emulator::fail("only a wait for every batch is emulated");
  auto& [copies, committed] = emulator::pipelines[emulator::thread_index.x];
  for (size_t i = 0; i < committed; ++i) std::memcpy(copies[i].to, copies[i].from, copies[i].bytes);
  copies.erase(copies.begin(), copies.begin() + committed);
  committed = 0;
}
