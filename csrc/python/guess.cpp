#include "python/guess.h"

#include <map>

#include "math/lane.h"
#include "python/policy.h"

namespace fusednll {
namespace {

constexpr size_t kMaxHistories = 128;  // As fusednll/backends/host_memory.py has cells for.

auto& histories() {
  static auto* const all = new std::map<std::pair<const Backend*, std::string>, std::shared_ptr<History>>;
  return *all;
}

double widen(double value) { return value; }

double widen(BFloat16 stored) { return bit_cast<float>(uint32_t(stored) << 16); }

double widen(Half stored) {
  const int exponent = int(stored) >> 10 & 31, fraction = int(stored) & 1023;
  const double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                      : exponent     ? std::ldexp(1024 + fraction, exponent - 25)
                                     : std::ldexp(fraction, -24);
  return int(stored) >> 15 ? -size : size;
}

}  // namespace

std::shared_ptr<History> History::of(const Kind& kind, const Backend& backend, py::handle device) {
  const std::pair key{&backend, kind.habit};
  if (const auto found = histories().find(key); found != histories().end()) return found->second;
  const auto history = std::make_shared<History>();
  if (backend.is_asynchronous) {
    history->cells_ = static_cast<double*>(address_from(invoke(policy().guess_cells, device)));
    if (!history->cells_) return nullptr;
  }
  if (histories().size() >= kMaxHistories) forget_all();
  return histories()[key] = history;
}

void History::forget_all() { histories().clear(); }

double History::guess() const {
  const volatile double* const cells = cells_;  // A kernel may be writing one.
  const double value = cells[0];
  return value != 0 && (observations_ < 2 || value == cells[1]) ? value : NAN;
}

double uniform_value(const Strided& tensor) {
  double value = NAN;
  visit_floating(tensor.dtype, [&](auto type) {
    const auto* const values = reinterpret_cast<const decltype(type)*>(tensor.data);
    if (all_values(tensor, values, [first = *values](auto each) { return each == first; }))
      value = widen(*values);
  });
  return value;
}

}  // namespace fusednll
