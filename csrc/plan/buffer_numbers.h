// Numbers the tile buffers of a program's registers.
#pragma once

#include "core/program.h"

namespace fusednll {

// The latest to be given back is taken first, since it is still in L1.
class BufferNumbers {
 public:
  FUSEDNLL_INLINE int take() { return spare_count_ ? spare_[--spare_count_] : count_++; }
  FUSEDNLL_INLINE void give_back(int number) { spare_[spare_count_++] = number; }
  FUSEDNLL_INLINE int count() const { return count_; }

 private:
  int count_ = 0, spare_count_ = 0;
  int spare_[kMaxRegisters];
};

}  // namespace fusednll
