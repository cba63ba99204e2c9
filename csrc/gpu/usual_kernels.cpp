// A build step: writes the CUDA source of the drop-ins' usual kernels to the file that it is given, for nvcc.
//
// It asks for them as a call would, so they are exactly the kinds that those calls look for.
#include <fstream>

#include "families/all.h"
#include "gpu/launch.h"
#include "gpu/source.h"

namespace fusednll::gpu {
namespace {

struct Dtypes {
  DType parameters, target;  // The loss has the target's.
};

// One dtype throughout, and a 16-bit model with float32 targets.
constexpr Dtypes kDtypes[] = {{DType::kFloat32, DType::kFloat32},
                              {DType::kBFloat16, DType::kBFloat16},
                              {DType::kFloat16, DType::kFloat16},
                              {DType::kBFloat16, DType::kFloat32},
                              {DType::kFloat16, DType::kFloat32}};

// The mean of contiguous tensors under default options: the loss alone, one pass, and backward.
void write_kernels(std::ostream& file, int family, Slots slots, uint32_t positive_options, Dtypes dtypes) {
  constexpr int64_t kElements = 1 << 20;
  Problem problem{};
  problem.formula.family = family, problem.formula.slots = slots;
  problem.formula.positive_options = positive_options;
  problem.formula.sources = (1u << slots.inputs()) - 1;
  problem.reduction = Reduction::kMean, problem.drop_in = true;
  problem.elements = problem.sizes[0] = kElements, problem.rank = problem.reduced = problem.spanned = 1;

  char* const aligned = reinterpret_cast<char*>(4096);
  Outputs outputs;
  outputs.tensors[kLoss] = {aligned, 1, dtypes.target};
  for (int slot = 0; slot < slots.inputs(); ++slot) {
    const DType dtype = slot == slots.target() ? dtypes.target : dtypes.parameters;
    problem.sources[slot] = outputs.tensors[gradient_of(slot)] = {aligned, 1, dtype, 1, {kElements}, {1}};
  }

  const uint32_t loss = 1u << kLoss, gradients = ((1u << slots.parameters) - 1) << gradient_of(0);
  for (const uint32_t wanted : {loss, loss | gradients, gradients}) {
    outputs.wanted = wanted;
    if (wanted == gradients) problem.sources[slots.upstream()] = outputs.tensors[kLoss];
    Launch launch;
    Launches(problem, outputs, {kThreads, /*steps=*/8, /*widest_pack=*/8}, NAN).next(launch);
    file << kernel_definition(launch.kind) << "\n";
  }
}

}  // namespace
}  // namespace fusednll::gpu

int main(int, char** arguments) {
  using namespace fusednll;
  std::ofstream file(arguments[1]);
  file << "#include \"cuda/kernel.cuh\"\n";
  int index = 0;
  Families::for_each([&](auto family) {
    const std::string name = family.kName;
    const int own = index++;
    if (name != "poisson_nll_log_input" && name != "gaussian_nll") return;
    file << "#include \"families/" << name << ".h\"\n";
    const uint32_t has_eps = name == "gaussian_nll";
    for (const gpu::Dtypes dtypes : gpu::kDtypes)
      gpu::write_kernels(file, own, {family.kParameters}, has_eps, dtypes);
  });
  return file.flush().good() ? 0 : 1;
}
