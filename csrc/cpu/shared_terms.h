// Computes a broadcast parameter's own terms once for each of its values, not once for each element.
//
// The formula's own code computes them, so the bits are the same with and without.
#pragma once

#include "core/memo.h"
#include "cpu/formula_loop.h"
#include "cpu/source.h"

namespace fusednll::FUSEDNLL_ISA {

template <class T>
class SharedTerms {
 public:
  void start(const Formula& formula, int parameter, Recorder<T> recorder, const Grid& grid) {
    formula_ = &formula, parameter_ = parameter, recorder_ = recorder;
    held_ = Held::kNothing;
    is_worthwhile_ = formula.has(parameter) && grid.rows * grid.columns > 2 * kWidth<T>;
  }

  // For the tile that `reader` has just given as `raw`.
  FUSEDNLL_INLINE TermStream find(const SourceReader<T>& reader, Stream raw, int64_t first, int count) {
    if (!is_worthwhile_) return {};
    const T* values = static_cast<const T*>(raw.data);
    if (raw.is_uniform()) {
      hold(Held::kOneValue, bit_cast<typename Format<T>::Bits>(values[0]), values, kWidth<T>);
      return {table_, known_, /*wrap=*/0};
    }
    if (reader.phase >= 0) {
      hold(Held::kCycle, reader.cycle.version, reader.cycle.values, reader.cycle.length);
      return {table_ + reader.phase, known_, /*wrap=*/-1};
    }
    const View& view = reader.view();
    const Link link = formula_->links[parameter_];
    const int shortest = link == Link::kSoftplus || link == Link::kSigmoid ? kShortestRun : 3 * kShortestRun;
    if (view.axes[0].stride != 0 || view.axes[0].size < shortest) return {};
    spread_runs(values, count, view.locate(first).run, view.axes[0].size);
    return {table_, known_, /*wrap=*/-1};
  }

 private:
  static constexpr int kPitch = Memo<T>::kPitch;
  // In shorter runs, even a softplus is cheaper to compute than to spread.
  static constexpr int kShortestRun = 16;
  static_assert(Cycle<T>::kCapacity <= kPitch);

  enum class Held { kNothing, kOneValue, kCycle };

  void record(const T* values, int count, T* to) {
    known_ = recorder_(*formula_, parameter_, values, count, to);
    is_worthwhile_ = known_ != 0;
  }

  void hold(Held kind, uint64_t key, const T* values, int count) {
    if (held_ != kind || key_ != key) record(values, count, table_);
    held_ = kind, key_ = key;
  }

  // The tile is a run of `first_run` equal values, and then runs of `run`.
  void spread_runs(const T* values, int count, int64_t first_run, int64_t run) {
    constexpr int kMostRuns = kTile / kShortestRun + 1;
    T distinct[kMostRuns + kWidth<T>];
    int starts[kMostRuns + 1], runs = 0;
    for (int64_t start = 0; start < count; start += runs == 1 ? first_run : run) {
      starts[runs] = start;
      distinct[runs++] = values[start];
    }
    starts[runs] = count;
    Values<T>(distinct[0]).store(distinct + runs);

    constexpr int kAside = kTile + kSlack;
    record(distinct, runs, table_ + kAside);
    held_ = Held::kNothing;
    for (int term = 0; term < kTermCount; ++term) {
      if (!(known_ >> term & 1)) continue;
      T* spread = table_ + term * kPitch;
      for (int each = 0; each < runs; ++each)
        fill<T>(spread + starts[each], starts[each + 1] - starts[each],
                Lane<T>::splat(spread[kAside + each]));
    }
  }

  const Formula* formula_;
  int parameter_;
  Recorder<T> recorder_;
  bool is_worthwhile_;
  Held held_;
  uint64_t key_;
  uint32_t known_;
  alignas(64) T table_[kTermCount * kPitch];
};

}  // namespace fusednll::FUSEDNLL_ISA
