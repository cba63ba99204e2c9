// Where each register of a row program is during one batch, and how operands get there and back.
#pragma once

#include "cpu/arena.h"
#include "cpu/row_sums.h"

namespace fusednll::FUSEDNLL_ISA {

template <class T>
class RowRegisters {
 public:
  explicit RowRegisters(const Launch& launch)
      : batch(launch.grid.columns, launch.whole_rows->width),
        period(period_of(batch.width)),
        plan_(*launch.whole_rows),
        position_(launch.formula.slots.position()),
        whole_tiles_(batch.length % kWidth<T> ? batch.length & -kTile : batch.length) {}

  void lay_out(Arena& arena) {
    Tile<T>* tiles = arena.take<Tile<T>>(plan_.tiles);
    for (int number = 0; number < kMaxRowRegisters; ++number) {
      const RowRegister& planned = plan_.registers[number];
      Place& place = buffers_[number];
      switch (planned.storage) {
        case Storage::kUnused: continue;
        case Storage::kNumber: place = {of_rows_[number] = Stream::uniform(arena.take<T>(kWidth<T>))}; break;
        case Storage::kTile: place = {Stream::of(tiles + planned.tile)}; break;
        case Storage::kPerRow:
          of_rows_[number] = Stream::of(arena.take<T>(period + kSlack));
          place = {Stream::repeating(of_rows_[number].data, period)};
          if (batch.width == 1)
            place = {Stream::uniform(arena.take<T>(plan_.groups * kWidth<T>)), sizeof(Values<T>)};
          break;
        case Storage::kBatch:
          place = {Stream::of(arena.take<T>((planned.varies_across ? plan_.groups : 1) * batch.pitch)),
                   planned.varies_across ? batch.pitch * int64_t(sizeof(T)) : 0, kTile * sizeof(T)};
          break;
      }
      places_[number] = tails_[number] = place;
    }
    if (batch.width > 1) batch.staging = reinterpret_cast<T*>(arena.take<int64_t>(batch.pitch));
  }

  // A tile of a group, for a sweep.
  FUSEDNLL_INLINE Stream tile(int number, int group, int first) const {
    const Place& place = (first < whole_tiles_ ? places_ : tails_)[number];
    Stream stream = place.start;
    stream.data =
        static_cast<char*>(stream.data) + group * place.group_step + first / kTile * place.tile_step;
    return stream;
  }

  // A value for each row, for the steps between the sweeps. They take `row_lanes` of them.
  FUSEDNLL_INLINE Stream of_rows(int number) const { return of_rows_[number]; }
  FUSEDNLL_INLINE T* row_values(int number) const { return static_cast<T*>(of_rows_[number].data); }
  FUSEDNLL_INLINE int row_lanes(Rows rows) const { return batch.width == 1 ? rows.count : period; }

  // Fills the lanes after a register's first `count` rows.
  FUSEDNLL_INLINE void pad_rows(int number, int count) {
    T* values = row_values(number);
    repeat(values, 1, count, batch.width == 1 ? (count + kWidth<T> - 1) & -kWidth<T> : batch.width);
    if (batch.width > 1) repeat(values, batch.width, batch.width, period);
  }

  // Makes a register's new row values ready for the sweeps.
  FUSEDNLL_INLINE void spread(int number, int count) {
    if (batch.width > 1 || !plan_.registers[number].is_swept) return;
    T* packs = static_cast<T*>(buffers_[number].start.data);
    for (int row = 0; row < count; ++row) Values<T>(row_values(number)[row]).store(packs + row * kWidth<T>);
  }

  void read(int slot, const View& view, Rows rows, bool may_overrun) {
    const RowView& layout = plan_.sources[slot];
    switch (plan_.registers[slot].storage) {
      case Storage::kUnused: return;
      case Storage::kNumber: return read_number(view, row_values(slot));
      case Storage::kPerRow:
        read_tile(layout.starts, rows.first, rows.count, row_values(slot));
        pad_rows(slot, rows.count);
        return spread(slot, rows.count);
      default:
        if (!plan_.registers[slot].varies_across) return batch.read(view, layout, {0, 1}, 0, buffer(slot));
        const int done = use_in_place(slot, layout, rows, may_overrun);
        if (done < batch.length) batch.read(view, layout, rows, done, buffer(slot));
    }
  }

  // Lets the sweeps use the tensor's own memory for as much of each row as they can, and returns how much.
  // If it `may_overrun`, a row's last pack may reach into the next row, which this thread takes later.
  int use_in_place(int number, const RowView& layout, Rows rows, bool may_overrun) {
    if (batch.width == kTile) return use_planes_in_place(number, layout, rows);
    if (batch.width > 1 || layout.step != 1) return 0;
    places_[number] = tails_[number] = buffers_[number];
    const View::Place place = layout.starts.locate(rows.first);
    const int64_t size = size_of(layout.starts.dtype), pitch = layout.starts.axes[0].stride;
    const Stream stream = Stream::of_dtype<T>(layout.starts.data + place.offset * size, layout.starts.dtype);
    if (!stream.data || place.run < rows.count) return 0;
    places_[number] = {stream, pitch * size, kTile * size};
    if (!may_overrun || pitch != batch.length || place.run == rows.count || pitch < kWidth<T>)
      return whole_tiles_;
    tails_[number] = places_[number];
    return batch.length;
  }

  // What `use_in_place` left.
  void write(int number, const View& view, const RowView& layout, Rows rows) {
    const int done = places_[number].start.data == buffer(number) ? 0 : whole_tiles_;
    if (done < batch.length && tails_[number].start.data == buffer(number))
      batch.write(buffer(number), view, layout, rows, done);
  }

  // Takes the element of each row at its value in `positions`.
  void pick(int source, int positions, int result, Rows rows) {
    T* values = row_values(result);
    find_positions(positions == kNoRegister ? Stream{} : of_rows_[positions], rows.count, batch.length,
                   values);
    if (source == position_) return pad_rows(result, rows.count);
    if (batch.width > 1) {
      const T* const elements = static_cast<const T*>(places_[source].start.data);
      const int64_t step = places_[source].tile_step * batch.width / int64_t(kTile * sizeof(T));
      for (int row = 0; row < rows.count; ++row) values[row] = elements[int(values[row]) * step + row];
    } else {
      for (int row = 0; row < rows.count; ++row) {
        const int index = values[row];
        T pack[kWidth<T>];
        tile(source, row, index & -kTile).template read<T>(index % kTile & -kWidth<T>).store(pack);
        values[row] = pack[index % kWidth<T>];
      }
    }
    pad_rows(result, rows.count);
  }

  Batch<T> batch;
  const int period;  // Of row values, as the sweeps read them.

 private:
  using Storage = RowRegister::Storage;

  struct Place {
    Stream start;
    int64_t group_step, tile_step;  // In bytes.
  };

  // Each tile is then a piece of one plane.
  int use_planes_in_place(int number, const RowView& layout, Rows rows) {
    const View& starts = layout.starts;
    const View::Place place = starts.locate(rows.first);
    const bool suits = starts.dtype == kDTypeOf<T> && starts.axes[0].stride == 1 && place.run >= rows.count &&
                       rows.count % kWidth<T> == 0;
    const Place own{Stream::of(reinterpret_cast<T*>(starts.data) + place.offset), 0,
                    layout.step * int64_t(sizeof(T))};
    places_[number] = tails_[number] = suits ? own : buffers_[number];
    return suits ? batch.length : 0;
  }

  T* buffer(int number) const { return static_cast<T*>(buffers_[number].start.data); }

  const WholeRows& plan_;
  const int position_;     // That slot.
  const int whole_tiles_;  // The elements of a row before the tile, if any, that ends within a pack.
  Place buffers_[kMaxRowRegisters];
  Place places_[kMaxRowRegisters], tails_[kMaxRowRegisters];  // Of those elements, and of the rest.
  Stream of_rows_[kMaxRowRegisters];
};

}  // namespace fusednll::FUSEDNLL_ISA
