// Stands in for libcuda.so.1, as an H100 that runs nothing. It notes what is loaded and the last launch.
#include <cstdint>
#include <cstring>

namespace {

constexpr int kNoContext = 201, kNotSupported = 801;  // CUresult
constexpr uint64_t kContext = 0xC0, kMemory = 1 << 20;
thread_local uint64_t current;

struct LaunchConfiguration {
  unsigned grid[3], block[3], shared_bytes;
  uint64_t stream;
};

template <class T>
int answer(T* result, uint64_t value) {
  *result = value;
  return 0;
}

}  // namespace

extern "C" {

// The tests read these. They set `noted_words` to how many of a launch's parameters are to be kept.
uint64_t loads, launches, blocks, threads, stream, noted_words, words[64];

int cuLaunchKernel(uint64_t) {
  ++launches;
  return current ? 0 : kNoContext;
}

int cuLaunchKernelEx(const LaunchConfiguration* configuration, uint64_t function, void** parameters) {
  blocks = configuration->grid[0], threads = configuration->block[0], stream = configuration->stream;
  for (uint64_t word = 0; word < noted_words; ++word) std::memcpy(words + word, parameters[word], 8);
  return cuLaunchKernel(function);
}

int cuModuleLoadData(uint64_t* module) { return current ? answer(module, ++loads) : kNoContext; }
int cuModuleGetFunction(uint64_t* function, uint64_t module) { return answer(function, module); }
int cuFuncGetAttribute(int* value, int attribute) {
  return answer(value, attribute == 0 ? 1024 : 0);
}  // Threads.

int cuDeviceGet(int* device, int index) { return answer(device, index); }
int cuDeviceGetAttribute(int* value, int attribute) {
  return answer(value, attribute == 75 ? 9 : attribute == 76 ? 0 : 48 << 10);  // Capability, or else a limit.
}

int cuDevicePrimaryCtxRetain(uint64_t* context) { return answer(context, kContext); }
int cuCtxGetCurrent(uint64_t* context) { return answer(context, current); }
int cuCtxSetCurrent(uint64_t context) { return answer(&current, context); }
int cuCtxPushCurrent_v2(uint64_t context) { return answer(&current, context); }
int cuCtxPopCurrent_v2(uint64_t*) { return answer(&current, 0); }

int cuStreamGetCaptureInfo_v2(uint64_t, int* status) { return answer(status, 0); }
int cuStreamGetId(uint64_t handle, uint64_t* id) { return answer(id, handle); }
int cuMemAlloc_v2(uint64_t* address) { return answer(address, kMemory); }
int cuGetErrorString(int, const char** text) {
  *text = "no context is current";
  return 0;
}

// NVRTC asks any driver that it finds for a cache of compiled code.
int cuGetExportTable() { return kNotSupported; }

// Triton's driver links to these, or looks them up.
#define DOES_NOTHING(name) \
  int name() { return 0; }
DOES_NOTHING(cuInit)
DOES_NOTHING(cuDriverGetVersion)
DOES_NOTHING(cuCtxGetDevice)
DOES_NOTHING(cuCtxGetLimit)
DOES_NOTHING(cuCtxSetLimit)
DOES_NOTHING(cuFuncSetAttribute)
DOES_NOTHING(cuFuncSetCacheConfig)
DOES_NOTHING(cuMemsetD32Async)
DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuOccupancyMaxActiveClusters)
DOES_NOTHING(cuPointerGetAttribute)
DOES_NOTHING(cuTensorMapEncodeIm2col)
DOES_NOTHING(cuTensorMapEncodeTiled)

}  // extern "C"
