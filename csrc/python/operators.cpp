// The kernels of the torch.library operators. fusednll/_native.pyi has the arguments.
#include <algorithm>

#include "python/bindings.h"
#include "python/job.h"
#include "python/policy.h"

namespace fusednll {
namespace {

// All that an operator's description says, as a job that lacks only its backend and what to differentiate.
struct Description {
  Description(py::handle call, py::object backend, const py::list& slots, const py::list& numbers)
      : backend_name(std::move(backend)), tensor_count(slots.size()) {
    job.kind = std::make_shared<Kind>(call);
    for (const py::handle slot : slots) job.tensors |= 1u << slot.cast<int>();
    for (int slot = 0; slot < job.kind->formula.slots.upstream(); ++slot) job.numbers[slot] = numbers[slot];
  }

  // The slots of the tensors for which `needed`, a list of bools, is true.
  uint32_t slots_where(py::handle needed) const {
    uint32_t slots = 0;
    Py_ssize_t next = 0;
    Plan::for_each_slot(job.tensors, job.kind->packing, [&](int slot) {
      slots |= uint32_t(is_true(checked(PySequence_GetItem(needed.ptr(), next++)))) << slot;
    });
    if (slots >> job.kind->formula.slots.inputs()) throw py::value_error("only an input has a gradient");
    return slots;
  }

  Job job;
  py::object backend_name;
  int tensor_count;
};

// An operator's first two arguments.
class Invocation {
 public:
  explicit Invocation(Objects arguments)
      : description(arguments[0].cast<const Description&>()),
        tensors_(checked(PySequence_Tuple(arguments[1].ptr()))) {
    const Objects given = Objects::of(tensors_);
    if (given.count != description.tensor_count)
      throw py::value_error("tensors has the wrong number of entries");
    operands = description.job.restore(given, slots_);
  }

  // Null if the kernels cannot read the operands, or the reference is to run.
  std::unique_ptr<Job> start(Plan& plan) const {
    const Job& described = description.job;
    if (!plan.read(operands, described.kind->packing) || described.tensors & ~plan.tensors) return nullptr;
    py::object backend = invoke(policy().choose_backend, plan.device, description.backend_name);
    if (backend.is_none()) return nullptr;
    auto job = std::make_unique<Job>(described);
    job->backend = &backend.cast<Backend&>();
    job->backend_object = std::move(backend);
    return job;
  }

  const Description& description;
  Objects operands;

 private:
  py::object tensors_;
  PyObject* slots_[kMaxSlots];
};

// A tensor with no elements, which owns the job. A compiler sees a saved tensor like any other, and so never
// holds the early gradients as a buffer that it might copy, reuse or hand out twice.
py::object new_ticket(std::unique_ptr<Job> job, py::handle device) {
  py::object ticket = allocate_nothing(device);
  if (job->history) py::setattr(ticket, job_attribute(), Job::wrap(std::move(job)));
  return ticket;
}

py::object operator_loss(Objects arguments) {
  const Invocation invocation(arguments);
  const py::handle needed = arguments[2];
  Plan plan;
  std::unique_ptr<Job> job = invocation.start(plan);
  if (!job || !plan.describe(*job->kind) || plan.lacks_denominator()) return {};
  Backend& backend = *job->backend;
  plan.widen_for_denominator(backend);
  if (!backend.takes(plan.problem)) return {};
  const py::object loss = plan.new_loss(/*like_an_operand=*/true);
  if (!needed.is_none()) job->differentiated = invocation.description.slots_where(needed);
  // Those put backward in a graph of its own, and let no memory outlive forward but its results.
  const auto is_in_graph_tree = [&] {
    return backend.is_asynchronous && is_true(invoke(policy().has_cuda_graph_trees));
  };
  if (job->differentiated && !is_in_graph_tree()) guess_gradients(plan, *job);
  plan.run_forward(backend, job->differentiated);
  return needed.is_none() ? loss : py::make_tuple(loss, new_ticket(std::move(job), plan.device));
}

py::object operator_gradients(Objects arguments) {
  const Invocation invocation(arguments);
  const py::handle upstream = arguments[2], ticket = arguments[4];
  const uint32_t differentiated = invocation.description.slots_where(arguments[3]);
  if (!differentiated) return py::list();

  // A ticket that was copied, as by offloading, has no job. The gradients are then computed afresh.
  const py::object capsule = ticket.is_none() ? py::none() : py::getattr(ticket, job_attribute(), py::none());
  Job* job = capsule.is_none() ? nullptr : &Job::from(capsule);
  std::unique_ptr<Job> fresh;
  if (!job || job->kind != invocation.description.job.kind || job->differentiated != differentiated) {
    Plan plan;
    if (!(fresh = invocation.start(plan))) return {};
    job = fresh.get();
    job->differentiated = differentiated;
  }
  const py::object found = kernel_gradients(*job, invocation.operands, upstream);
  if (!found) return {};
  const Objects gradients = Objects::of(found).from(1);
  py::list list(gradients.count);
  for (int i = 0; i < gradients.count; ++i) PyList_SET_ITEM(list.ptr(), i, Py_NewRef(gradients[i].ptr()));
  return list;
}

// What `fusednll::report` usually does. Torch's `item` and `zeros` would take as long as a small loss.
py::object zero_if_clear(Objects arguments) {
  Strided verdict;
  py::handle device;
  if (!read_tensor(arguments[0], verdict, device) || !is_cpu(device) || verdict.rank || has_pending_error())
    return {};
  if (std::any_of(verdict.data, verdict.data + size_of(verdict.dtype), [](char byte) { return byte; }))
    return {};
  Strided zero;
  zero.dtype = DType::kFloat32;
  py::object tensor = allocate(zero, device);
  *reinterpret_cast<float*>(zero.data) = 0;
  return tensor;
}

}  // namespace

void bind_operators(py::module_& module) {
  py::class_<Description>(module, "Description").def(py::init<py::handle, py::object, py::list, py::list>());
  define_fast<operator_loss>(module, "operator_loss");
  define_fast<operator_gradients>(module, "operator_gradients");
  define_fast<zero_if_clear>(module, "zero_if_clear");
}

}  // namespace fusednll
