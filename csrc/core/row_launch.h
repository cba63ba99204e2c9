// What a CPU launch needs besides, to take whole rows at a time. The rows are those of the launch's grid.
//
// A block goes through its rows in batches. A batch is `groups` groups of `width` rows, and a buffer holds a
// group as [length][width]:
//   - Long rows that lie along the innermost dimension have a width of 1, and are read in place.
//   - Others lie side by side in one group, so that a sum along the rows adds whole vectors. If the width is
//   a
//     tile, as for the pixels of a few planes, they are read in place too.
//
// Or a block is a slab: all `width` rows that lie side by side in memory. Its elements are numbered as
// [length][width] too, and cut into segments, which threads share.
#pragma once

#include "core/launch.h"

namespace fusednll {

constexpr int kMaxPicks = 16;

// The program's registers, one for each output that needs a place of its own, and the picks' results.
constexpr int kMaxRowRegisters = kMaxRegisters + kMaxOutputs + kMaxPicks;

struct RowRegister {
  enum class Storage : uint8_t {
    kUnused,
    kNumber,  // One pack.
    kPerRow,  // A value for each row of the batch.
    kTile,    // Used only within one tile of one sweep.
    kBatch,   // Every element of the batch.
  };

  Storage storage;
  bool varies_along, varies_across;  // Along a row, and from one row to the next.
  bool is_swept;                     // A sweep reads it.
  bool is_kept;                      // A step's result that a later sweep reads.
  int16_t tile;                      // Which tile buffer.
};

struct RowAction {
  // A pick takes one element of each row.
  enum class Kind : uint8_t { kStep, kPick, kSum, kMaximum, kCopy, kColumnSum };

  Kind kind;
  bool repeats;    // If not, the first batch's result serves all.
  int16_t number;  // The step, the output whose columns are summed, or the register of a pick's positions.
  int16_t source, result;  // Registers, except in a step, which has its own.

  bool reduces() const { return kind == Kind::kSum || kind == Kind::kMaximum; }
};

// Steps on the rows' own values, and then a sweep along the rows that takes each tile through some actions.
// The next phase has the sweep's sums.
struct RowPhase {
  int begin, sweep_begin, end;
  uint32_t sources, outputs;  // A bit for each that the sweep reads or writes along the rows.
};

// Where an operand's rows are.
struct RowView {
  View starts;   // Indexed by row.
  int64_t step;  // From one element of a row to the next.
};

struct WholeRows {
  static constexpr int kMaxActions = kMaxSteps + kMaxOutputs + kMaxPicks;

  int width, groups;     // One of them is 1. The width is a power of two, unless it is a slab's.
  int segments;          // Of a slab, or 0.
  int64_t segment_size;  // In elements. It is whole tiles.
  RowView sources[kMaxSlots], outputs[kMaxOutputs];

  RowRegister registers[kMaxRowRegisters];
  int16_t output_registers[kMaxOutputs];  // Of those that are elementwise or summed along the row.
  int tiles;                              // How many tile buffers there are.
  int phase_count;
  RowPhase phases[kMaxStatistics + 2];
  RowAction actions[kMaxActions];
  // If all that the second sweep needs of the first is one result that is usually 0: the action that gives
  // it, which lies between the two, and its register. Or -1.
  int assumed_action, assumed_register;

  int action_count() const { return phases[phase_count - 1].end; }
};

}  // namespace fusednll
