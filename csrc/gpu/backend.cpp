#include "gpu/backend.h"

#include <algorithm>
#include <vector>

#include "gpu/sequence.h"

namespace py = pybind11;

namespace fusednll::gpu {
namespace {

// Stands for a tensor that a later pass will have: aligned, and never read.
char* const kForeseen = reinterpret_cast<char*>(4096);

Problem with_upstream(Problem problem, char* data, DType dtype) {
  const int slot = problem.formula.slots.upstream();
  problem.sources[slot] = {data, 1, dtype};
  problem.formula.sources |= 1u << slot;
  return problem;
}

template <class Visit>
void foresee(const Problem& problem, const Outputs& outputs, Appetite appetite, Visit visit) {
  for_each_launch(problem, outputs, appetite, NAN, [](int64_t) { return kForeseen; }, visit);
}

uint64_t address_of(const py::object& tensor) { return tensor.attr("data_ptr")().cast<uint64_t>(); }

}  // namespace

GpuBackend::GpuBackend(py::object kernels) : kernels_(kernels), stream_(kernels.attr("current_stream")) {
  is_asynchronous = true;
  one_pass_from = 1;  // Either way there are two launches, and after one pass the second has nothing to do.
  if (const py::object driver = kernels.attr("driver"); !driver.is_none()) {
    driver_.emplace([&](const char* name) { return driver.attr("address")(name).cast<uintptr_t>(); },
                    driver.attr("context").cast<uintptr_t>());
  }
}

Appetite GpuBackend::appetite(const Problem& problem) {
  const int32_t family = problem.formula.family;
  if (const auto found = appetites_.find(family); found != appetites_.end()) return found->second;
  const py::tuple answer = kernels_.attr("appetite")(family);
  return appetites_[family] = {answer[0].cast<int64_t>(),
                               answer[1].cast<int64_t>(),
                               answer[2].cast<int64_t>(),
                               kernels_.attr("row_pack")(family).cast<int64_t>(),
                               kernels_.attr("in_tiles").cast<bool>(),
                               kernels_.attr("widens")(family).cast<bool>()};
}

uintptr_t GpuBackend::current_stream() const { return stream_().cast<uintptr_t>(); }

uint64_t GpuBackend::capture(uintptr_t stream) {
  if (driver_) return driver_->capture(stream);
  return kernels_.attr("is_capturing")().cast<bool>() ? ++unnamed_captures_ : 0;
}

uint64_t GpuBackend::capture() {
  const Driver::Current current(driver_ ? &*driver_ : nullptr);
  return capture(current_stream());
}

bool GpuBackend::suits_one_pass(const Problem& problem) {
  if (!driver_ && capture()) return false;  // Backward could not tell that it is in the same capture.
  bool is_plain = !(problem.spanned & ~problem.reduced);
  for (int slot = 0; slot < problem.formula.slots.parameters; ++slot) {
    const Strided& parameter = problem.sources[slot];
    for (int dim = 0; parameter.rank > 0 && dim < problem.rank; ++dim)
      is_plain &= parameter.size(dim) == problem.sizes[dim];
  }
  if (is_plain) return true;

  Outputs gradients;
  for (int slot = 0; slot < problem.formula.slots.parameters; ++slot) {
    if (!problem.sources[slot].data) continue;
    gradients.wanted |= 1u << gradient_of(slot);
    gradients.tensors[gradient_of(slot)] = problem.sources[slot];
  }
  bool is_cheap = true;
  int writers = 0;
  foresee(with_upstream(problem, kForeseen, DType::kFloat32), gradients, appetite(problem),
          [&](Launch& launch) {
            is_cheap &= launch.rechecks_cheaply;
            writers += !launch.finds_statistics();
          });
  return is_cheap && writers == 1;  // Gradients that take several launches would take them in both passes.
}

GpuBackend::Kernel* GpuBackend::find(const KernelKind& kind) {
  const auto found = loaded_.find(bytes_of(kind));
  return found == loaded_.end() ? nullptr : found->second.get();
}

// Loads the pass's kernels, and those of every way that its call may go later: one pass, two, or a failed
// guess. So nothing compiles in the middle of training, or in a graph's capture.
void GpuBackend::load(const Pass& pass, Appetite appetite) {
  std::vector<KernelKind> kinds;
  const auto add = [&](const Problem& problem, const Outputs& outputs) {
    foresee(problem, outputs, appetite, [&](Launch& launch) {
      const auto is_same = [&](const KernelKind& other) { return bytes_of(other) == bytes_of(launch.kind); };
      if (!find(launch.kind) && std::none_of(kinds.begin(), kinds.end(), is_same))
        kinds.push_back(launch.kind);
    });
  };
  add(pass.problem, pass.outputs);
  if (pass.differentiated && pass.problem.reduction != Reduction::kNone) {
    Outputs outputs;
    pass.lay_out_gradients(outputs);
    const uint32_t gradients = outputs.wanted;
    const Strided& loss = outputs.tensors[kLoss] = pass.outputs.tensors[kLoss];
    outputs.wanted = 1u << kLoss;
    add(pass.problem, outputs);
    outputs.wanted |= gradients;
    add(with_upstream(pass.problem, nullptr, DType::kFloat32), outputs);
    outputs.wanted = gradients;
    add(with_upstream(pass.problem, kForeseen, loss.dtype), outputs);
  }
  if (kinds.empty()) return;

  py::list wanted;
  for (const KernelKind& kind : kinds) wanted.append(kind);
  const py::list found = kernels_.attr("load")(wanted);
  for (size_t i = 0; i < kinds.size(); ++i) {
    auto kernel = std::make_unique<Kernel>(Kernel{std::string(bytes_of(kinds[i])), 0});
    py::isinstance<py::int_>(found[i]) ? void(kernel->function = found[i].cast<uintptr_t>())
                                       : void(kernel->launcher = found[i]);
    const std::string_view key = kernel->kind;
    loaded_.try_emplace(key, std::move(kernel));  // Another thread may have been quicker.
  }
}

// Returns what must live until the kernel is in the stream.
py::object GpuBackend::attach_workspace(Launch& launch, uintptr_t stream) {
  if (!launch.partials) return {};
  const bool may_share = driver_ && launch.tickets <= kMostTickets && !driver_->capture(stream);
  const Driver::Scratch* scratch = may_share ? driver_->scratch(stream) : nullptr;
  if (scratch && launch.partials <= Driver::kScratchPartials) {
    launch.place_workspace(scratch->tickets, scratch->partials);
    return {};
  }
  const int64_t own_tickets = scratch ? 0 : divide_up(launch.tickets, 2);  // In doubles.
  py::object workspace = kernels_.attr("allocate")(own_tickets + launch.partials, own_tickets);
  const uint64_t address = address_of(workspace);
  launch.place_workspace(scratch ? scratch->tickets : address, address + own_tickets * sizeof(double));
  return workspace;
}

void GpuBackend::start(const Kernel& kernel, Launch& launch, uintptr_t stream) const {
  if (!kernel.launcher)
    return driver_->launch(kernel.function, launch.blocks, launch.kind.threads, stream, launch.words);
  py::tuple words(launch.kind.words);
  for (int i = 0; i < launch.kind.words; ++i) {
    PyTuple_SET_ITEM(words.ptr(), i, py::int_(static_cast<int64_t>(launch.words[i])).release().ptr());
  }
  kernel.launcher(launch.blocks, stream, words);
}

int32_t GpuBackend::run(const Pass& pass) {
  const Driver::Current current(driver_ ? &*driver_ : nullptr);
  const uintptr_t stream = current_stream();
  const Appetite own = appetite(pass.problem);
  py::object statistics;  // It lives until the last kernel is in the stream.
  const auto allocate = [&](int64_t doubles) {
    statistics = kernels_.attr("allocate")(doubles, 0);
    return reinterpret_cast<char*>(address_of(statistics));
  };
  for_each_launch(pass.problem, pass.outputs, own, pass.guess, allocate, [&](Launch& launch) {
    // Calls that want different gradients may share their statistics' kernels.
    const uint32_t differentiated = launch.finds_statistics() ? 0 : pass.differentiated;
    Kernel* kernel = find(launch.kind);
    if (!kernel || (differentiated && kernel->prepared != differentiated)) {
      load(pass, own);
      (kernel = find(launch.kind))->prepared = differentiated;
    }
    launch.words[kError] = reinterpret_cast<uintptr_t>(pass.error);
    launch.words[kSeen] = reinterpret_cast<uintptr_t>(pass.seen);
    const py::object workspace = attach_workspace(launch, stream);
    start(*kernel, launch, stream);
  });
  return 0;
}

}  // namespace fusednll::gpu
