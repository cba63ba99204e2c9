#include "gpu/driver.h"

#include <stdexcept>

namespace fusednll::gpu {

Driver::Driver(const std::function<uintptr_t(const char*)>& find, uintptr_t context) : context_(context) {
  const auto bind = [&](auto*& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(find(name));
  };
  bind(get_error_string_, "cuGetErrorString");
  bind(get_context_, "cuCtxGetCurrent");
  bind(push_context_, "cuCtxPushCurrent_v2");
  bind(pop_context_, "cuCtxPopCurrent_v2");
  bind(launch_, "cuLaunchKernel");
  bind(get_capture_, "cuStreamGetCaptureInfo_v2");
  bind(get_stream_id_, "cuStreamGetId");
  bind(allocate_, "cuMemAlloc_v2");
  bind(fill_, "cuMemsetD32Async");
}

void Driver::check(int status) const {
  if (status == 0) return;
  const char* text = nullptr;
  get_error_string_(status, &text);
  throw std::runtime_error("CUDA: " + (text ? std::string(text) : "error " + std::to_string(status)));
}

Driver::Current::Current(const Driver* driver) {
  if (!driver) return;
  Handle current;
  driver->check(driver->get_context_(&current));
  if (current == driver->context_) return;
  driver->check(driver->push_context_(driver->context_));
  pushed_ = driver;
}

Driver::Current::~Current() {
  Handle popped;
  if (pushed_) pushed_->pop_context_(&popped);
}

void Driver::launch(uintptr_t function, int64_t blocks, int threads, uintptr_t stream,
                    uint64_t* words) const {
  void* parameters[] = {words};
  check(launch_(function, blocks, 1, 1, threads, 1, 1, /*shared bytes=*/0, stream, parameters, nullptr));
}

uint64_t Driver::capture(uintptr_t stream) const {
  int status;
  uint64_t id = 0;
  check(get_capture_(stream, &status, &id, nullptr, nullptr, nullptr));
  return status == 0 ? 0 : id + 1;
}

const Driver::Scratch* Driver::scratch(uintptr_t stream) {
  constexpr size_t kMostStreams = 64;
  uint64_t id;  // Unlike a handle, it is never used again.
  check(get_stream_id_(stream, &id));
  if (const auto found = scratch_.find(id); found != scratch_.end()) return &found->second;

  constexpr size_t kTicketBytes = kMostTickets * sizeof(uint32_t);
  uint64_t address;
  if (scratch_.size() >= kMostStreams ||
      allocate_(&address, kTicketBytes + kScratchPartials * sizeof(double))) {
    return nullptr;
  }
  check(fill_(address, 0, kMostTickets, stream));
  return &(scratch_[id] = {address, address + kTicketBytes});
}

}  // namespace fusednll::gpu
