// Where most counts are 0, a family's cheap loop takes the whole tile, and its full loop only the others.
//
// Both are the formula's own code, so an element's bits do not depend on which of them it met.
#pragma once

#include "cpu/formula_loop.h"

namespace fusednll::FUSEDNLL_ISA {

// A bit for each of 64 values that is anything but +0.
FUSEDNLL_INLINE uint64_t nonzero_bits(const float* values) {
  uint64_t bits = 0;
  FUSEDNLL_UNROLL
  for (int i = 0; i < 64; i += kStep) {
    const Words words = load<Words>(values + i);
#if defined(__AVX512F__)
    bits |= uint64_t(_mm512_test_epi32_mask(bit_cast<__m512i>(words), bit_cast<__m512i>(words))) << i;
#elif defined(__AVX2__)
    bits |= uint64_t(_mm256_movemask_ps(bit_cast<__m256>(words != 0))) << i;
#else
    for (int lane = 0; lane < kStep; ++lane) bits |= uint64_t(words[lane] != 0) << (i + lane);
#endif
  }
  return bits;
}

class ZerosApart {
 public:
  // As a TileFunction, where `full` is the loop that needs no terms. False, with nothing done, if it would
  // not pay.
  __attribute__((noinline)) bool run(TileFunction at_zero, TileFunction full, const Evaluation& evaluation,
                                     const TileStreams& streams, int count, int32_t& error) {
    const Formula& formula = evaluation.formula;
    const Stream target = streams.sources[formula.slots.target()];
    bool suits = target.wrap == -1;
    for_each_bit(formula.outputs,
                 [&](int output) { suits &= streams.outputs[output].kind == Stream::Kind::kComputeType; });
    if (!suits || !find_others(as_floats(target, count), count)) return false;

    error = at_zero(evaluation, streams, count).error;
    if (!others_) return true;
    Few* unused = few_;
    for (int slot = 0; slot < formula.slots.count(); ++slot) {
      const Stream source = streams.sources[slot];
      dense_.sources[slot] =
          source.is_uniform() ? source : gather(as_floats(source, count), source.wrap, *unused++);
    }
    for (int output = 0; output < formula.slots.outputs(); ++output) {
      dense_.outputs[output] = formula.wants(output) ? Stream::of(unused++) : Stream{};
    }
    for (int i = 0; i < formula.slots.parameters; ++i) dense_.terms[i] = {};
    dense_.ahead = {};
    const int32_t own = full(evaluation, dense_, others_).error;
    error = own > error ? own : error;
    for_each_bit(formula.outputs,
                 [&](int output) { scatter(dense_.outputs[output], streams.outputs[output]); });
    return true;
  }

 private:
  static constexpr int kMostOthers = kTile * 5 / 16;

  struct alignas(64) Few {
    float values[kMostOthers + kSlack];
  };

  const float* as_floats(Stream stream, int count) {
    if (stream.kind == Stream::Kind::kComputeType) return static_cast<const float*>(stream.data);
    copy_stream<float>(stream, Stream::of(converted_.values), count);
    return converted_.values;
  }

  bool find_others(const float* target, int count) {
    uint64_t words[kTile / 64];
    const int whole = count / 64;
    int found = 0;
    for (int i = 0; i < whole; ++i) found += __builtin_popcountll(words[i] = nonzero_bits(target + 64 * i));
    if (found + count % 64 > count * kMostOthers / kTile) return false;
    found = 0;
    for (int i = 0; i < whole; ++i) {
      for (uint64_t bits = words[i]; bits; bits &= bits - 1)
        places_[found++] = 64 * i + __builtin_ctzll(bits);
    }
    for (int place = 64 * whole; place < count; ++place) {
      places_[found] = place;
      found += bit_cast<uint32_t>(target[place]) != 0;
    }
    others_ = found;
    return true;
  }

  Stream gather(const float* from, int32_t wrap, Few& to) const {
    const int count = others_;
    FUSEDNLL_UNROLL
    for (int i = 0; i < count; ++i) to.values[i] = from[places_[i] & wrap];
    Values<float>(to.values[count - 1]).store(to.values + count);
    return Stream::of(to.values);
  }

  void scatter(Stream from, Stream to) const {
    const int count = others_;
    FUSEDNLL_UNROLL
    for (int i = 0; i < count; ++i)
      static_cast<float*>(to.data)[places_[i]] = static_cast<float*>(from.data)[i];
  }

  int others_;  // How many counts are not 0.
  int32_t places_[kMostOthers + 1];
  TileStreams dense_;
  Tile<float> converted_;
  Few few_[Slots{kMaxParameters}.count() + Slots{kMaxParameters}.outputs()];
};

}  // namespace fusednll::FUSEDNLL_ISA
