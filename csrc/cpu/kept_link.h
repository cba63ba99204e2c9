// Keeps a parameter's link and its slope for every element of a batch, from a stage for a later family.
#pragma once

#include "core/memo.h"
#include "cpu/arena.h"
#include "cpu/formula_loop.h"

namespace fusednll::FUSEDNLL_ISA {

// A Memo has room for a few tiles, so a long row takes several.
template <class T>
constexpr int kMemoSpan = Memo<T>::kPitch / kTile * kTile;

// Whether the stage writes those two to the terms of its first input, if it is given any.
bool keeps_link(const Step& stage);

// Which of the family's parameters is the stage's first input, with the same link, or -1.
inline int parameter_sharing_link(const Step& stage, const Step& family) {
  for (int i = 0; i < family.formula.slots.parameters; ++i) {
    if (family.sources[i] == stage.sources[0] && family.formula.links[i] == stage.formula.links[0]) return i;
  }
  return -1;
}

template <class T>
class KeptLink {
 public:
  // `elements` is the size of a group.
  void start(int groups, int elements, Arena& arena) {
    group_size_ = (elements / kMemoSpan<T> + 1) * kTableSize;
    tables_ = arena.take<T>(groups * group_size_);
  }

  FUSEDNLL_INLINE TermStream terms(int group, int first) const {
    T* const table = tables_ + group * group_size_ + first / kMemoSpan<T> * kTableSize;
    return {table + first % kMemoSpan<T>, 1u << kValue | 1u << kSlope, /*wrap=*/-1};
  }

 private:
  static constexpr int kTableSize = kCommonTerms * Memo<T>::kPitch;

  T* tables_;
  int64_t group_size_;
};

}  // namespace fusednll::FUSEDNLL_ISA
