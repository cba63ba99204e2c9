#include "python/job.h"

namespace fusednll {
namespace {

py::tuple new_gradients(Plan& plan, const Job& job) {
  return for_slots(job.differentiated, job.kind->packing, 1,
                   [&](int slot) { return plan.new_gradient(slot); });
}

}  // namespace

void guess_gradients(Plan& plan, Job& job) {
  Backend& backend = *job.backend;
  // A recomputed or offloaded forward must not hold gradients: that is the memory its user wants back.
  if (job.kind->reduction == Reduction::kNone || plan.problem.elements < backend.one_pass_from ||
      saved_tensors_are_hooked() || (backend.one_pass_from > 0 && !backend.suits_one_pass(plan.problem))) {
    return;
  }
  job.history = History::of(*job.kind, backend, plan.device);
  if (!job.history || std::isnan(job.guess = job.history->guess())) return;
  job.capture = backend.capture();
  plan.guess_upstream(job.guess);
  job.early_gradients = new_gradients(plan, job);
}

py::object kernel_gradients(Job& job, Objects operands, py::handle upstream) {
  // Taken from the job, so that autograd adopts the buffers without a copy and a second backward gets others.
  py::object gradients = std::move(job.early_gradients);
  Backend& backend = *job.backend;
  if (gradients && backend.capture() != job.capture) gradients = {};
  if (job.history && !backend.is_asynchronous) {
    Strided values;
    py::handle device;
    if (!read_tensor(upstream, values, device) || !is_cpu(device)) return {};
    const double seen = *job.history->next_cell() = uniform_value(values);
    if (gradients && seen == job.guess) return gradients;
  }

  const Kind& kind = *job.kind;
  Plan plan;
  if (!plan.read(operands, kind.packing) || !plan.describe(kind) || plan.lacks_denominator() ||
      !plan.read_upstream(upstream))
    return {};
  plan.widen_for_denominator(backend);
  if (!backend.takes(plan.problem)) return {};
  Pass pass{plan.problem, plan.outputs};
  if (job.history && backend.is_asynchronous) {
    pass.guess = gradients ? job.guess : NAN;
    pass.seen = job.history->next_cell();
  }
  if (gradients) {
    int next = 1;
    Plan::for_each_slot(job.differentiated, kind.packing,
                        [&](int slot) { plan.write_gradient_to(slot, Objects::of(gradients)[next++]); });
  } else {
    gradients = new_gradients(plan, job);
  }
  backend.run(pass);
  return gradients;
}

}  // namespace fusednll
