// Keeps a parameter's own terms where it has one value for each column, for each row, or in all.
#pragma once

#include "core/memo.h"
#include "core/row_launch.h"
#include "cpu/kept_link.h"
#include "cpu/step_call.h"

namespace fusednll::FUSEDNLL_ISA {

template <class T>
class RowTerms {
 public:
  // `elements` is the size of a group.
  void start(int parameter, const RowRegister& source, int elements, Arena& arena) {
    parameter_ = parameter, known_ = ~0u;
    is_per_column_ = source.varies_along, is_per_row_ = source.varies_across;
    table_ = arena.take<T>(is_per_column_ ? (elements / kSpan + 1) * kTableSize : kTableSize);
  }

  // Before each tile. `raw` is the parameter's stream.
  FUSEDNLL_INLINE void hand_to(StepCall<T>& call, Stream raw, int first, int count, bool is_first_batch) {
    if (!known_) return;
    T* values = is_per_column_ ? table_ + first / kSpan * kTableSize + first % kSpan : table_;
    if (is_per_column_ ? is_first_batch : first == 0 && (is_per_row_ || is_first_batch)) {
      const int distinct = is_per_column_ ? count : raw.wrap + 1;
      known_ &=
          call.recorder()(call.formula(), parameter_, static_cast<const T*>(raw.data), distinct, values);
    }
    call.set_terms(parameter_, {values, known_, raw.wrap});
  }

  int parameter() const { return parameter_; }

 private:
  static constexpr int kSpan = kMemoSpan<T>, kTableSize = kTermCount * Memo<T>::kPitch;

  int parameter_;
  bool is_per_column_, is_per_row_;
  uint32_t known_;
  T* table_;
};

}  // namespace fusednll::FUSEDNLL_ISA
