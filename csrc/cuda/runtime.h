// What the module needs of CUDA. runtime.cu provides it; the tests' emulator provides it too.
#pragma once

#include <string>

#include "core/launch.h"

namespace fusednll::cuda {

constexpr int kThreads = 128;

// Far more blocks than run at once, so that no GPU is left with a long tail. Nothing here depends on the GPU.
constexpr Tiling tiling(bool in_double) {
  const int64_t pack = in_double ? 2 : 4;
  return {pack, /*tile=*/pack * kThreads, /*strip=*/256, /*grain=*/4096, /*max_blocks=*/8192};
}

// The torch device type whose memory the kernels take.
const char* device_type();

// Why the kernels cannot run on this device, or "" if they can.
std::string obstacle(int device);

// The caller has made `device` current in torch, and restores the previous one.
void run(const Launch& launch, int device, uintptr_t stream);

}  // namespace fusednll::cuda
