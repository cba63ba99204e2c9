// The host's side of both GPU backends: finds a launch's kernel, gives it a workspace and starts it.
#pragma once

#include <pybind11/pybind11.h>

#include <memory>
#include <optional>

#include "gpu/driver.h"
#include "gpu/launch.h"
#include "plan/backend.h"

namespace fusednll::gpu {

// `kernels` is the Python object that compiles them, of the shape of Kernels in
// fusednll/backends/gpu/kernels.py.
class GpuBackend : public Backend {
 public:
  explicit GpuBackend(pybind11::object kernels);

  int32_t run(const Pass& pass) override;
  bool suits_one_pass(const Problem& problem) override;
  uint64_t capture() override;

 private:
  struct Kernel {
    std::string kind;
    uintptr_t function;         // For the driver,
    pybind11::object launcher;  // unless it comes with its own.
    uint32_t prepared = 0;      // The gradients for which its call's later passes are loaded too.
  };

  Appetite appetite(const Problem& problem);
  uintptr_t current_stream() const;
  uint64_t capture(uintptr_t stream);
  Kernel* find(const KernelKind& kind);
  void load(const Pass& pass, Appetite appetite);
  pybind11::object attach_workspace(Launch& launch, uintptr_t stream);
  void start(const Kernel& kernel, Launch& launch, uintptr_t stream) const;

  pybind11::object kernels_, stream_;
  std::optional<Driver> driver_;
  std::unordered_map<int32_t, Appetite> appetites_;
  // One entry for each kind that was ever run. A CUDA graph may hold any of them, so none is unloaded.
  std::unordered_map<std::string_view, std::unique_ptr<Kernel>> loaded_;
  uint64_t unnamed_captures_ = 0;
};

// GpuBackend, and the kinds that it hands to Python. The base class must be bound first.
void bind(pybind11::module_& module);

}  // namespace fusednll::gpu
