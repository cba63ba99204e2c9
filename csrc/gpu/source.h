// The CUDA C++ that defines a kind's kernel. It is the same in every process, so it can key a cache on disk.
#pragma once

#include <string>

#include "gpu/kind.h"

namespace fusednll::gpu {

// As a profiler shows it.
std::string kernel_name(const KernelKind& kind);

// It needs cuda/kernel.cuh, and the headers of its steps' families and stages.
std::string kernel_definition(const KernelKind& kind);

}  // namespace fusednll::gpu
