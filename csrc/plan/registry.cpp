#include "plan/registry.h"

#include <deque>
#include <stdexcept>
#include <unordered_map>

#include "families/all.h"

namespace fusednll {
namespace {

struct Registry {
  Registry() {
    Families::for_each([&](auto family) { add({family.kName, family.kParameters, family.kDropIn}); });
  }

  int32_t add(Definition definition) {
    const auto [entry, is_new] = numbers.try_emplace(definition.name, definitions.size());
    if (is_new) definitions.push_back(std::move(definition));
    return entry->second;
  }

  std::deque<Definition> definitions;
  std::unordered_map<std::string, int32_t> numbers;
};

Registry& registry() {
  static auto* const only = new Registry;
  return *only;
}

}  // namespace

int32_t family_number(const std::string& name) {
  const auto found = registry().numbers.find(name);
  if (found == registry().numbers.end())
    throw std::invalid_argument("the kernels do not know '" + name + "'");
  return found->second;
}

const Definition& definition_of(int32_t number) { return registry().definitions.at(number); }

int32_t define(Definition definition) { return registry().add(std::move(definition)); }

}  // namespace fusednll
