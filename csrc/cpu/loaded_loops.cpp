#include "cpu/loaded_loops.h"

#include <algorithm>
#include <atomic>

namespace fusednll::cpu {
namespace {

// A list that only grows, and so needs no lock that a fork could leave held.
struct Entry {
  const Kernel* kernel;
  FormulaKind formula;
  bool in_double;
  const void* loops;
  const Entry* next;
};

std::atomic<const Entry*> newest{nullptr};

bool has_same_links(const FormulaKind& a, const FormulaKind& b) {
  return std::equal(a.links, a.links + a.slots.parameters, b.links) && a.floored == b.floored &&
         a.small_floors == b.small_floors;
}

}  // namespace

const void* find_loaded_loops(const Kernel& kernel, const FormulaKind& formula, bool in_double) {
  for (const Entry* entry = newest; entry; entry = entry->next) {
    if (entry->formula.family == formula.family && entry->kernel == &kernel &&
        entry->in_double == in_double && has_same_links(entry->formula, formula)) {
      return entry->loops;
    }
  }
  return nullptr;
}

void add_loaded_loops(const Kernel& kernel, const FormulaKind& formula, bool in_double, const void* loops) {
  Entry* const entry = new Entry{&kernel, formula, in_double, loops, newest};
  while (!newest.compare_exchange_weak(entry->next, entry)) continue;
}

}  // namespace fusednll::cpu
