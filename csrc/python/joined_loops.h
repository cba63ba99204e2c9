// Finds the programs that are in heavy use on the CPU, and has Python compile each one's steps as one loop.
#pragma once

#include <pybind11/stl.h>

#include <algorithm>
#include <map>
#include <vector>

#include "cpu/joined_kind.h"
#include "cpu/kernel.h"
#include "python/bindings.h"

namespace fusednll {

// It is used with the GIL held.
class JoinedLoops {
 public:
  explicit JoinedLoops(py::object load) : load_(std::move(load)) {}

  // Null while the launch is to go step by step.
  __attribute__((noinline)) const void* find(const Launch& launch, const cpu::Kernel& kernel) {
    const int64_t elements = launch.grid.rows * launch.grid.columns;
    if (!launch.steps || launch.whole_rows || elements < kLeastElements) return nullptr;
    if (launch.steps->count == 0) return nullptr;  // A pass that only sums one of its inputs.
    const auto found = uses_.try_emplace({&kernel, words_of(launch)}).first;
    Use& use = found->second;
    if ((use.elements += elements) < from) return nullptr;
    // Other threads go on step by step while one compiles.
    if (!has_failed_ && !std::exchange(use.is_tried, true)) {
      py::list steps;
      for (const Step& step : *launch.steps)
        steps.append(py::make_tuple(int(step.kind), step.formula.family));
      use.loop = load_(found->first.second, steps, kernel.instruction_set).cast<uintptr_t>();
      has_failed_ |= !use.loop;
    }
    return reinterpret_cast<const void*>(use.loop);
  }

  int64_t from = INT64_MAX;  // Elements. Python sets it.

 private:
  static constexpr int64_t kLeastElements = 1 << 12;  // A smaller launch is mostly fixed cost.

  struct Use {
    int64_t elements = 0;
    bool is_tried = false;
    uintptr_t loop = 0;
  };

  static bool is_broadcast(const View& view) {
    return view.is_uniform() ||
           std::any_of(view.axes, view.axes + view.rank, [](const Axis& x) { return x.stride == 0; });
  }

  // Wider types go through a buffer, or are the compute type.
  static bool is_converted(const View& view) { return !view.is_uniform() && size_of(view.dtype) < 4; }

  // Those of its JoinedKind.
  static std::vector<int32_t> words_of(const Launch& launch) {
    int32_t with_terms = 0, uniform = 0, converted_sources = 0, converted_outputs = 0;
    for (int slot = 0; slot < launch.formula.slots.count(); ++slot) {
      if (!(launch.steps->reads >> slot & 1)) continue;
      const View& view = launch.sources[slot];
      with_terms |= (slot < launch.formula.slots.parameters && is_broadcast(view)) << slot;
      uniform |= view.is_uniform() << slot;
      converted_sources |= is_converted(view) << slot;
    }
    for (int output = 0; output < launch.formula.slots.outputs(); ++output) {
      const Output& out = launch.outputs[output];
      converted_outputs |= (launch.formula.wants(output) && out.sum == Sum::kNone && is_converted(out.view))
                           << output;
    }
    std::vector<int32_t> words{launch.in_double,  int32_t(launch.formula.outputs),
                               with_terms,        uniform,
                               converted_sources, converted_outputs};
    static_assert(offsetof(cpu::JoinedKind, steps) == 6 * sizeof(int32_t));
    words.insert(words.end(), reinterpret_cast<const int32_t*>(launch.steps),
                 reinterpret_cast<const int32_t*>(launch.steps->end()));
    return words;
  }

  py::object load_;
  bool has_failed_ = false;  // A compiler that fails once would fail, and be warned of, for every kind.
  std::map<std::pair<const cpu::Kernel*, std::vector<int32_t>>, Use> uses_;
};

}  // namespace fusednll
