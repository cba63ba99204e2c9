// Picks the kernels and grids for a launch. `start(kernel, blocks, arguments...)` launches one.
#pragma once

#include "cuda/dense_kernel.cuh"
#include "cuda/general_kernel.cuh"

namespace fusednll::cuda {

// In forward, the inputs alone decide this: outputs are fresh and laid out like them. So a reduced loss takes
// the same kernel, and gets the same bits, with or without its gradients.
inline bool is_dense(const Launch& launch, int inputs) {
  const auto streams = [&](const View& view) {
    return view.is_contiguous() && view.dtype == launch.sources[0].dtype &&
           reinterpret_cast<uintptr_t>(view.data) % 16 == 0;
  };
  const View& upstream = launch.sources[kUpstream];
  bool dense = !launch.in_double && is_floating(launch.sources[0].dtype) && launch.grid.rows == 1 &&
               ((upstream.is_uniform() && is_floating(upstream.dtype)) || streams(upstream));
  for (int input = 0; input < inputs; ++input) dense = dense && streams(launch.sources[input]);
  for (int index = 0; index < kOutputCount; ++index) {
    const Output& output = launch.outputs[index];
    if (!launch.formula.wants(index) || (index == kLoss && output.sum == Sum::kTotal)) continue;
    dense = dense && output.sum == Sum::kNone && streams(output.view);
  }
  return dense;
}

template <class F, class Start>
void start_family(const Launch& launch, Start start) {
  if constexpr (F::kDropIn) {
    if (is_dense(launch, F::kInputs)) {
      return visit_floating(launch.sources[0].dtype, [&](auto element) {
        using S = decltype(element);
        if constexpr (sizeof(S) < sizeof(double)) {
          const bool full = launch.formula.constant == F::kFull;
          start(full ? dense_kernel<F, S, F::kFull> : dense_kernel<F, S, Constant::kDrop>,
                launch.grid.blocks(), launch);
        }
      });
    }
  }
  start(launch.in_double ? general_kernel<F, double> : general_kernel<F, float>, launch.grid.blocks(), launch,
        Routes(launch));
}

// How many threads share one result's partial sums: enough to fill the GPU, while few results leave it idle.
inline int partials_width(const Output& output) {
  int width = 1;
  while (width < kThreads && 2 * width <= output.parts && width * output.results < 32768) width *= 2;
  return width;
}

template <class Start>
void enqueue(const Launch& launch, Start start) {
  Families::visit(launch.formula.family, [&](auto family) { start_family<decltype(family)>(launch, start); });
  Recheck recheck = launch.recheck;
  recheck.seen = nullptr;
  for (const Output& output : launch.outputs) {
    if (output.parts <= 1) continue;
    const int width = partials_width(output);
    start(add_partials_kernel, (output.results * width - 1) / kThreads + 1, output, recheck, width);
  }
}

}  // namespace fusednll::cuda
