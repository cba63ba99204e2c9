#include "gpu/source.h"

#include <algorithm>
#include <cstdio>

#include "gpu/launch.h"
#include "gpu/steps.h"
#include "plan/registry.h"

namespace fusednll::gpu {
namespace {

// The family's number may differ from one process to the next.
KernelKind without_family(KernelKind kind) {
  kind.formula.family = 0;
  return kind;
}

// Of something whose fields all have 32 bits.
std::string integers(const void* fields, size_t bytes) {
  std::string text;
  for (size_t byte = 0; byte < bytes; byte += sizeof(int32_t)) {
    int32_t value;
    std::memcpy(&value, static_cast<const char*>(fields) + byte, sizeof value);
    text += (byte ? ", " : "") + std::to_string(value);
  }
  return text;
}

std::string step_list(const char* name, const Step* begin, const Step* end, const KernelKind& kind) {
  std::string text = std::string("    using ") + name + " = List<";
  for (const Step* step = begin; step < end; ++step) {
    text += step == begin ? "\n" : ",\n";
    text += step->kind == StepKind::kFamily ? "      KnownStep<families::" : "      KnownStep<stages::";
    text += name_of(*step, kind) + ", " + integers(step, sizeof *step) + ">";
  }
  return text + ">;\n";
}

std::string pass_definition(const std::string& name, const KernelPass& pass, const KernelKind& kind) {
  const Step* const moving = pass.added.begin() + pass.hoisted;
  return "  struct " + name + " {\n" + step_list("Hoisted", pass.added.begin(), moving, kind) +
         step_list("Moving", moving, pass.added.end(), kind) +
         step_list("All", pass.steps.begin(), pass.steps.end(), kind) +
         "    using Yields = std::integer_sequence<int, " +
         integers(pass.steps.outputs, kind.formula.slots.outputs() * sizeof(int32_t)) + ">;\n  };\n";
}

int32_t registers_in(const std::vector<KernelPass>& passes) {
  int32_t last = 0;
  for (const KernelPass& pass : passes) {
    for (const Steps* steps : {&pass.steps, &pass.added}) {
      for (const Step& step : *steps)
        last = std::max(last, *std::max_element(std::begin(step.results), std::end(step.results)));
    }
  }
  return last + 1;
}

}  // namespace

std::string kernel_name(const KernelKind& kind) {
  const KernelKind portable = without_family(kind);
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a, which unlike std::hash is the same in every build.
  for (const unsigned char byte : bytes_of(portable)) hash = (hash ^ byte) * 0x100000001b3;
  char digits[17];
  std::snprintf(digits, sizeof digits, "%016llx", static_cast<unsigned long long>(hash));
  std::string family = definition_of(kind.formula.family).name;
  std::replace(family.begin(), family.end(), '.', '_');
  return "fusednll_" + family + "_" + digits;
}

std::string kernel_definition(const KernelKind& kind) {
  const KernelKind portable = without_family(kind);
  const std::string name = kernel_name(kind);
  std::string text = "namespace fusednll::cuda {\nstruct " + name + "_kind {\n";
  text += "  static constexpr auto kKind = from_integers<gpu::KernelKind, " +
          integers(&portable, bytes_of(portable).size()) + ">;\n";
  const std::vector<KernelPass> passes = passes_of(kind);
  text += "  static constexpr int kRegisters = " + std::to_string(registers_in(passes)) + ";\n";
  std::string earlier;
  for (size_t i = 0; i + 1 < passes.size(); ++i) {
    text += pass_definition("Pass" + std::to_string(i), passes[i], kind);
    earlier += (i ? ", Pass" : "Pass") + std::to_string(i);
  }
  text +=
      "  using EarlierPasses = List<" + earlier + ">;\n" + pass_definition("LastPass", passes.back(), kind);
  return text + "};\n}\nFUSEDNLL_KERNEL(" + name + ")";
}

}  // namespace fusednll::gpu
