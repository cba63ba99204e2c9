// What the engine asks of a backend that has kernels. There is one object for each backend and device.
#pragma once

#include <cmath>
#include <functional>

#include "plan/problem.h"

namespace fusednll {

// One pass over a problem.
struct Pass {
  const Problem& problem;
  const Outputs& outputs;

  // An asynchronous backend's kernels write an `error_code` to this host memory. May be null.
  int32_t* error = nullptr;

  // In an asynchronous backend's backward, for a reduced loss. The gradients already hold their values for an
  // upstream gradient of `guess` throughout, or it is NaN. The kernels compare, whatever the upstream's
  // shape, and leave in `seen` (host memory, or null) the value that they found, or NaN if they found
  // several.
  double guess = NAN;
  double* seen = nullptr;

  // In a forward that may get a backward: a bit for each slot whose gradient it will want, and a way to ask
  // how those will be laid out, which is called only on first use. Each `data` is as if its allocation began
  // at address 4096. A backend that compiles kernels then prepares every later pass.
  uint32_t differentiated = 0;
  std::function<void(Outputs&)> lay_out_gradients;
};

// Every method is called with the GIL held, and may throw.
class Backend {
 public:
  virtual ~Backend() = default;

  // Whether it can run this problem, and the later passes over the same operands. It may compile for that.
  virtual bool takes(const Problem&) { return true; }

  // Fills the wanted outputs. A synchronous backend returns an `error_code`, or 0.
  virtual int32_t run(const Pass& pass) = 0;

  // Whether a reduced loss of at least `one_pass_from` elements gains by writing its gradients in forward.
  virtual bool suits_one_pass(const Problem&) { return true; }

  // Tells graph captures apart: 0 outside one. Gradients that were written under another value than the
  // present one cannot be trusted, because either pass may be replayed alone.
  virtual uint64_t capture() { return 0; }

  bool is_asynchronous = false;  // The host may read no tensor's values.
  int64_t one_pass_from = 0;     // Python can change it. At 0, `suits_one_pass` is not asked.
};

}  // namespace fusednll
