// The loops that serve any evaluation of a family, be it built in (formula_loop.cpp) or a user's
// (own_family.h).
#pragma once

#include "core/element.h"
#include "cpu/formula_loop.h"

namespace fusednll::FUSEDNLL_ISA {

// A user's family is compiled for its links, and specialises this.
template <class F>
FUSEDNLL_INLINE Formula with_known_links(Formula formula) {
  return formula;
}

FUSEDNLL_INLINE bool is_same_kind(FormulaKind a, FormulaKind b) { return memcmp(&a, &b, sizeof a) == 0; }

// How far a loop has come through a tile.
template <class T>
struct Progress {
  int64_t done = 0;
  Vector<T> loss = Vector<T>{};
  int32_t error = 0;
};

// Goes on to the end of the tile, or to the first pack that misses a detour.
// Takes copies of the formula and the streams, which the compiler then knows that no store can change.
template <class F, class T, bool kHasTerms, class Detours>
FUSEDNLL_INLINE Progress<T> advance(const Formula formula, const TileStreams streams, T gradient_scale,
                                    int count, Progress<T> progress) {
  using V = Values<T>;
  CacheLines ahead = streams.ahead;
  const Stream upstream = streams.sources[Slots{F::kParameters}.upstream()];
  const bool upstream_may_be_zero =
      upstream.kind != Stream::Kind::kUniform || *static_cast<const T*>(upstream.data) == 0;
  for (int64_t& i = progress.done; i < count; i += kWidth<T>) {
    ahead.prefetch_some();
    const auto read = [&](int source) FUSEDNLL_INLINE_LAMBDA { return streams.sources[source].read<T>(i); };
    const auto write = [&](int output, V pack) FUSEDNLL_INLINE_LAMBDA {
      if (output == kLoss && !streams.outputs[kLoss].data) {
        progress.loss += sum_parts(pack);
      } else {
        streams.outputs[output].write<T>(i, pack);
      }
    };
    Memos<F, T> memos;
    FUSEDNLL_UNROLL
    for (int parameter = 0; kHasTerms && parameter < F::kParameters; ++parameter) {
      const TermStream& terms = streams.terms[parameter];
      memos.of_parameter[parameter] = {static_cast<T*>(terms.values) + (i & terms.wrap), terms.known};
    }
    if (!evaluate_pack<F>(formula, V(gradient_scale), read, write, progress.error, memos, Detours{},
                          upstream_may_be_zero))
      break;
  }
  return progress;
}

// The one loop that has the careful steps. Where they are not needed, its bits are those of the others.
template <class F, class T>
__attribute__((noinline)) TileResult finish_carefully(const Evaluation& evaluation,
                                                      const TileStreams& streams, int count,
                                                      Progress<T> progress) {
  progress = advance<F, T, /*kHasTerms=*/true, TakeDetours>(with_known_links<F>(evaluation.formula), streams,
                                                            evaluation.gradient_scale, count, progress);
  return {sum_lanes<T>(progress.loss), progress.error};
}

template <class F, class T>
TileResult careful_tile(const Evaluation& evaluation, const TileStreams& streams, int count) {
  return finish_carefully<F, T>(evaluation, streams, count, {});
}

// `formula` and `settled` are the evaluation's and `streams`, with what is known of them at compile time.
template <class F, class T, bool kHasTerms>
FUSEDNLL_INLINE TileResult fast_tile(const Evaluation& evaluation, const TileStreams& streams, int count,
                                     Formula formula, const TileStreams& settled) {
  formula.small_floors = 0;
  const Progress<T> progress = advance<F, T, kHasTerms, MissDetours<Values<T>>>(
      formula, settled, evaluation.gradient_scale, count, {});
  if (progress.done < count) return finish_carefully<F, T>(evaluation, streams, count, progress);
  return {sum_lanes<T>(progress.loss), 0};
}

template <class F, class T, bool kHasTerms = true>
__attribute__((noinline)) TileResult any_tile(const Evaluation& evaluation, const TileStreams& streams,
                                              int count) {
  return fast_tile<F, T, kHasTerms>(evaluation, streams, count, with_known_links<F>(evaluation.formula),
                                    streams);
}

// Nothing else that the formula computes is used, so the compiler leaves it out.
template <class F, class T>
uint32_t record_terms(const Formula& general, int parameter, const T* raw, int count, T* table) {
  const Formula formula = with_known_links<F>(general);
  using V = Values<T>;
  uint32_t always = ~0u;
  for (int i = 0; i < count; i += kWidth<T>) {
    uint32_t recorded = 0;
    Parameter<V> parameters[F::kParameters];
    FUSEDNLL_UNROLL
    for (int each = 0; each < F::kParameters; ++each) {
      parameters[each] = each == parameter
                             ? link_parameter<F>(formula, each, V::load(raw + i), {table + i, 0, &recorded})
                             : Parameter<V>(1, {}, {});
    }
    TakeDetours detours;
    F::terms(parameters, V(1), formula, detours);
    always &= recorded;
  }
  return always;
}

}  // namespace fusednll::FUSEDNLL_ISA
