// The few calls of the CUDA driver that a launch needs. Python finds them, so the module links to no CUDA.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <unordered_map>

#include "gpu/blocks.h"

namespace fusednll::gpu {

class Driver {
 public:
  // Memory that a stream's launches use in turn. Kernels leave the tickets zeroed.
  static constexpr int64_t kScratchPartials = 2 * kMostBlocks;
  struct Scratch {
    uint64_t tickets, partials;
  };

  // `find(name)` gives a function's address. `context` is the device's primary context, which is torch's.
  Driver(const std::function<uintptr_t(const char*)>& find, uintptr_t context);

  // Makes the context current while it lives. A new thread has none, and torch's may be another device's.
  class Current {
   public:
    explicit Current(const Driver* driver);
    ~Current();

   private:
    const Driver* pushed_ = nullptr;
  };

  void launch(uintptr_t function, int64_t blocks, int threads, uintptr_t stream, uint64_t* words) const;

  // The graph capture that the stream is in, or 0.
  uint64_t capture(uintptr_t stream) const;

  // Null if there is no memory for it, or there are too many streams. Not for a capture, whose graph may be
  // replayed on any stream. It is never freed, and not torch's, whose graph pools must hold nothing that
  // lasts.
  const Scratch* scratch(uintptr_t stream);

 private:
  using Handle = uintptr_t;
  void check(int status) const;

  Handle context_;
  std::unordered_map<uint64_t, Scratch> scratch_;

  int (*get_error_string_)(int, const char**);
  int (*get_context_)(Handle*);
  int (*push_context_)(Handle);
  int (*pop_context_)(Handle*);
  int (*launch_)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**,
                 void**);
  int (*get_capture_)(Handle, int*, uint64_t*, void*, void*, void*);
  int (*get_stream_id_)(Handle, uint64_t*);
  int (*allocate_)(uint64_t*, size_t);
  int (*fill_)(uint64_t, unsigned, size_t, Handle);
};

}  // namespace fusednll::gpu
