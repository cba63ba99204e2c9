#include <cuda_runtime.h>

#include <stdexcept>

#include "cuda/enqueue.cuh"

namespace fusednll::cuda {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

}  // namespace

const char* device_type() { return "cuda"; }

// Loading one kernel finds an old driver and an uncovered architecture alike.
std::string obstacle(int device) {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, add_partials_kernel);
  cudaGetLastError();
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}

void run(const Launch& launch, int device, uintptr_t stream) {
  // This module has its own copy of the runtime, and a new thread has no context.
  check(cudaSetDevice(device));
  enqueue(launch, [&](auto kernel, int64_t blocks, const auto&... arguments) {
    kernel<<<blocks, kThreads, 0, reinterpret_cast<cudaStream_t>(stream)>>>(arguments...);
    check(cudaGetLastError());
  });
}

}  // namespace fusednll::cuda
