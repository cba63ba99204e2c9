// Works out how a kernel reaches each operand, and writes the words that it needs for that.
#pragma once

#include "gpu/launch.h"
#include "math/lane.h"

namespace fusednll::gpu {

// The most neighbours, up to `limit`, that lie evenly in memory wherever their first number is a multiple of
// their count. `axes` are an operand's over all the elements. Pointers play no part.
int64_t longest_run(const Axis* axes, int rank, int64_t limit);

class OperandWriter {
 public:
  // The kind's formula, compute type, index width and piece are set.
  OperandWriter(const Problem& problem, const Matrix& matrix, Launch& launch)
      : problem_(problem), matrix_(matrix), launch_(launch), kind_(launch.kind) {}

  void add_number(Access& access, double value);

  // A tensor with a value for each element. Its kind does not depend on its strides along `apart`.
  void add_elementwise(int operand, const Strided& tensor, Dims apart = 0);

  void add_position(int slot, Strided position);

  // A tensor with a value for each index along `dims`.
  void add_vector(Access& access, const Strided& tensor, Dims dims, Dims apart = 0);

  // Once the sources or the outputs, [begin, end), are in: finds the interleaved heads, and how wide each
  // access can be.
  void settle_runs(int begin, int end);

 private:
  int add_word(uint64_t word);
  void add_axes(Access& access, const Axis* rows, const Axis* columns);
  void add_axis_words(const Axis* axes, int rank);
  void interleave(int first, int begin, int end);

  const Problem& problem_;
  const Matrix& matrix_;
  Launch& launch_;
  KernelKind& kind_;
};

inline uint64_t number_word(double value, bool as_double) {
  return as_double ? bit_cast<uint64_t>(value) : bit_cast<uint32_t>(static_cast<float>(value));
}

}  // namespace fusednll::gpu
