#include "gpu/operands.h"

#include <algorithm>

namespace fusednll::gpu {

int64_t longest_run(const Axis* axes, int rank, int64_t limit) {
  if (rank == 0) return limit;
  const int64_t spacing = axes[0].stride;
  if (spacing > kMaxInterleaved) return 1;
  int64_t multiples = limit | (rank > 1 ? axes[0].size : 0);
  for (int axis = 1; spacing > 0 && axis < rank; ++axis) {
    if (axes[axis].stride % spacing) return 1;
    multiples |= axes[axis].stride / spacing;
  }
  return multiples & -multiples;
}

int OperandWriter::add_word(uint64_t word) {
  launch_.words[kind_.words] = word;
  return kind_.words++;
}

void OperandWriter::add_number(Access& access, double value) {
  access.is_number = true;
  access.data = add_word(number_word(value, kind_.in_double));
}

// Division by multiplication (Granlund and Montgomery), which is exact while the index's top bit is clear.
void OperandWriter::add_axis_words(const Axis* axes, int rank) {
  if (rank > 0) add_word(axes[0].stride);
  for (int axis = 1; axis < rank; ++axis) {
    const Axis& inner = axes[axis - 1];
    const int shift = log2_up(inner.size) - 1;
    add_word(1 + (kind_.wide_indices ? ((static_cast<unsigned __int128>(1) << (64 + shift)) - 1) / inner.size
                                     : ((uint64_t(1) << (32 + shift)) - 1) / inner.size));
    add_word(shift);
    add_word(axes[axis].stride - inner.size * inner.stride);
  }
}

// Operands that are laid out alike share their words, and so a kernel finds their offset once.
void OperandWriter::add_axes(Access& access, const Axis* rows, const Axis* columns) {
  access.axes = kind_.words;
  add_axis_words(rows, access.row_axes);
  add_axis_words(columns, access.column_axes);
  const bool straddles = access.column_axes > 1 && (access.spacing == 0 || access.spacing == 1) &&
                         2 * access.run < kind_.piece && columns[0].size >= kind_.piece;
  const uint64_t* words = launch_.words;
  for (const Access* other = kind_.operands; other < &access; ++other) {
    // Forward could not foresee how the upstream gradient lies.
    if (other == kind_.operands + kind_.formula.slots.upstream()) continue;
    if (other->axes && other->row_axes == access.row_axes && other->column_axes == access.column_axes &&
        (other->spacing == kAnySpacing) == (access.spacing == kAnySpacing) &&
        std::equal(words + access.axes, words + kind_.words, words + other->axes)) {
      kind_.words = std::exchange(access.axes, other->axes);
      if (straddles) access.straddled = other->straddled;
      break;
    }
  }
  if (straddles && !access.straddled) access.straddled = add_word(columns[0].size);
}

void OperandWriter::add_elementwise(int operand, const Strided& tensor, Dims apart) {
  Access& access = kind_.operands[operand];
  access.dtype = tensor.dtype, access.size = size_of(tensor.dtype);
  access.data = add_word(reinterpret_cast<uintptr_t>(tensor.data));
  access.run = 1;
  Axis rows[kMaxAxes], columns[kMaxAxes], all[kMaxAxes];
  access.row_axes = merge_axes(problem_, tensor, {matrix_.row_dims}, rows, apart);
  access.column_axes = merge_axes(problem_, tensor, {matrix_.column_dims}, columns, apart);
  if (access.column_axes > 0) {
    const int* const order = problem_.order;
    const int first =
        *std::find_if(order, order + problem_.rank, [&](int dim) { return matrix_.column_dims >> dim & 1; });
    const bool is_known = !(apart >> first & 1) && columns[0].stride <= kMaxInterleaved;
    access.spacing = is_known ? columns[0].stride : kAnySpacing;
    if (is_known) {
      const int rank = merge_axes(problem_, tensor, {matrix_.column_dims, matrix_.row_dims}, all, apart);
      access.run = longest_run(all, rank, kind_.piece);
    }
  }
  if (apart) {
    access.axes = kind_.words;
    add_axis_words(rows, access.row_axes), add_axis_words(columns, access.column_axes);
  } else if (access.row_axes + access.column_axes > 0) {
    add_axes(access, rows, columns);
  }
}

void OperandWriter::add_position(int slot, Strided position) {
  position.dtype = DType::kUInt8;
  add_elementwise(slot, position);
  kind_.operands[slot].is_position = true;
  kind_.operands[slot].run = 1;  // Nothing is loaded, so the row's length need not show in the kind.
}

void OperandWriter::add_vector(Access& access, const Strided& tensor, Dims dims, Dims apart) {
  access.dtype = tensor.dtype, access.size = size_of(tensor.dtype);
  access.data = add_word(reinterpret_cast<uintptr_t>(tensor.data));
  access.run = 1, access.spacing = kAnySpacing;
  Axis axes[kMaxAxes];
  access.column_axes = merge_axes(problem_, tensor, {dims}, axes, apart);
  access.axes = kind_.words;
  add_axis_words(axes, access.column_axes);
}

// Operands that lie side by side from `first` on, and leave no gap, can move together.
void OperandWriter::interleave(int first, int begin, int end) {
  const Access lead = kind_.operands[first];
  int32_t parts = first - begin;
  for (int part = 1; part < lead.spacing; ++part) {
    const uint64_t address = launch_.words[lead.data] + part * lead.size;
    const Access* found =
        std::find_if(kind_.operands + begin, kind_.operands + end, [&](const Access& other) {
          return other.axes == lead.axes && other.dtype == lead.dtype && other.spacing == lead.spacing &&
                 !other.parts && launch_.words[other.data] == address;
        });
    if (found == kind_.operands + end) return;
    parts |= (found - kind_.operands - begin) << 8 * part;
  }
  for (int part = 0; part < lead.spacing; ++part) {
    Access& access = kind_.operands[begin + (parts >> 8 * part & 0xff)];
    access.data = lead.data, access.part = part, access.parts = parts;
  }
}

void OperandWriter::settle_runs(int begin, int end) {
  for (int operand = begin; operand < end; ++operand) {
    const Access& access = kind_.operands[operand];
    if (access.spacing > 1 && access.run > 1 && !access.parts) interleave(operand, begin, end);
  }
  for (Access* access = kind_.operands + begin; access < kind_.operands + end; ++access) {
    if (access->spacing > 1 && !access->parts) access->run = 1;
    if (access->spacing < 1) continue;
    const int bytes = access->spacing * access->size;
    while (access->run > 1 && launch_.words[access->data] % access_bytes(access->run * bytes))
      access->run /= 2;
  }
}

}  // namespace fusednll::gpu
