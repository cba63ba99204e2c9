// A thread's memory for one launch. It is too large for a small stack, and too slow to allocate for each
// call.
#pragma once

#include <cstdlib>
#include <new>
#include <utility>

#include "cpu/simd.h"

namespace fusednll::FUSEDNLL_ISA {

class Arena {
 public:
  ~Arena() { free(memory_); }

  // `lay_out(*this)` takes what it needs, and is run again if that was too much. False if there is no memory,
  // since an exception cannot leave an OpenMP thread.
  template <class LayOut>
  bool provide(LayOut lay_out) {
    used_ = 0;
    lay_out(*this);
    if (used_ <= size_) return true;
    release();
    memory_ = static_cast<char*>(aligned_alloc(kAlignment, used_));
    if (!memory_) return false;
    size_ = std::exchange(used_, 0);
    lay_out(*this);
    return true;
  }

  template <class T>
  T* take(size_t count = 1) {
    const uintptr_t place = reinterpret_cast<uintptr_t>(memory_) + used_;
    used_ += (count * sizeof(T) + kAlignment - 1) & -kAlignment;
    return reinterpret_cast<T*>(place);
  }

  // In place of all that the arena held. Null if there is no memory.
  template <class Object, class Argument>
  Object* make(const Argument& argument) {
    void* place;
    return provide([&](Arena& arena) { place = arena.take<Object>(); }) ? new (place) Object(argument)
                                                                        : nullptr;
  }

  // Only what usual calls need is kept between calls.
  void trim() {
    if (size_ > kKept) release();
  }

 private:
  static constexpr size_t kAlignment = 64, kKept = 16 << 20;

  void release() { free(std::exchange(memory_, nullptr)), size_ = 0; }

  char* memory_ = nullptr;
  size_t size_ = 0, used_ = 0;
};

struct ThreadMemory {
  Arena worker, rows;
};

inline ThreadMemory& thread_memory() {
  thread_local ThreadMemory memory;
  return memory;
}

}  // namespace fusednll::FUSEDNLL_ISA
