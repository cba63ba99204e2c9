// Shares a flat loop out among torch's threads.
#pragma once

#include <algorithm>

#include "cpu/team.h"
#include "plan/matrices.h"
#include "python/tensor.h"

namespace fusednll::flat {

constexpr int64_t kBlock = 1 << 15;
constexpr int64_t kChunk = 256;  // What a loop takes at a time, to stay in L1 or to stop early.

// Calls `work(first, end)` for each block of the elements. The blocks depend on their number alone.
template <class Work>
void for_blocks(int64_t elements, const Work& work) {
  if (elements <= kBlock) return work(0, elements);
  const int64_t blocks = divide_up(elements, kBlock);
  cpu::run_on_team(thread_count(), [&](int member, int members) {
    for (int64_t block = blocks * member / members; block < blocks * (member + 1) / members; ++block) {
      work(block * kBlock, std::min((block + 1) * kBlock, elements));
    }
  });
}

}  // namespace fusednll::flat
