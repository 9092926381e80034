// Panels, tiles, and the totals that are accumulated from tiles.
//
// A phase matrix has two operands. Rows of the *lane* operand are transposed into panels, one row
// to a vector lane. Rows of the *stream* operand are read as they lie, a block at a time. A tile
// holds one value for each stream row of a block and each lane of a panel.
#pragma once

#include "matmul.h"

namespace genfast {
namespace {

// Four vectors: the width of the register product, and enough chains to hide the trig's latency.
constexpr int kPanelVectors = 4;
template <class T>
constexpr Index kPanel = kPanelVectors * kLanes<T>;

// Rows of a matrix, optionally a picked subset, optionally multiplied by `scale`.
template <class T>
struct Operand {
  const T* data = nullptr;
  Index count = 0, width = 0, row_step = 0;
  const T* scale = nullptr;
  const Index* pick = nullptr;
  Index hadamard_block = 0;  // if `data` is a table of Hadamard frequencies, which has no rows
  bool is_rounded = false;   // whether products with it may be in bfloat16

  Index source(Index i) const { return pick ? pick[i] : i; }
  const T* row(Index i) const { return data + source(i) * row_step; }
  T at(Index i, Index k) const { return scale ? row(i)[k] * scale[k] : row(i)[k]; }
};

struct Tile {
  Span block;   // stream rows
  Span lanes;   // lane rows
  Index panel;  // among its worker's panels
  Index vectors;
};

// Calls body(Pack<T, tile.vectors>{}), for the type alone.
template <class T, class Body>
GENFAST_INLINE void with_pack(const Tile& tile, const Body& body) {
  with_count<kPanelVectors>(tile.vectors, [&](auto n) { body(Pack<T, decltype(n)::value>{}); });
}

// Summing a tile over its lanes against this many columns or more is done as a matrix product.
template <class T>
constexpr bool is_wide(Index width) {
  return width >= max(8, kLanes<T>);
}

// From 1 to kLanes rows of an operand, read a square at a time with one row to each lane.
template <class T>
class VectorOfRows {
 public:
  GENFAST_INLINE VectorOfRows(const Operand<T>& from, Span rows)
      : scale_(from.scale), count_(rows.size()), width_(from.width) {
    for (Index i = 0; i < kLanes<T>; ++i) rows_[i] = from.row(rows.begin + min(i, count_ - 1));
  }

  // `count` columns from the k-th on. Unused lanes and columns are zero.
  GENFAST_INLINE void read(Index k, Index count, Vec<T> (&columns)[kLanes<T>]) const {
    const auto part = [=](const T* row) GENFAST_INLINE_LAMBDA {
      return count == kLanes<T> ? load(row + k) : load_first(row + k, count);
    };
    for_each(columns, [&](int i, Vec<T>& v) GENFAST_INLINE_LAMBDA { v = part(rows_[i]); });
    // The next rows follow these, in more streams than the processor would fetch ahead by itself.
    const auto next = reinterpret_cast<std::uintptr_t>(rows_[kLanes<T> - 1] + width_);
    GENFAST_UNROLL
    for (Index byte = 0; byte < Index(sizeof columns); byte += kCacheLine) {
      prefetch(next + k * kVectorBytes + byte);
    }
    if (scale_) {
      const Vec<T> scale = part(scale_);
      for_each(columns, [&](int, Vec<T>& v) GENFAST_INLINE_LAMBDA { v *= scale; });
    }
    if (count_ < kLanes<T>) {
      for_each(columns,
               [&](int i, Vec<T>& v) GENFAST_INLINE_LAMBDA { v = i < count_ ? v : Vec<T>{}; });
    }
    transpose<T>(columns);
  }

 private:
  const T *rows_[kLanes<T>], *scale_;
  Index count_, width_;
};

// For so few stream rows, a panel would be read too few times to be worth writing.
constexpr Index kMostUnpackedRows = 8;

// So few frequencies or planes would leave most lanes idle, so the rows of x take those instead.
template <class T>
constexpr bool are_few_columns(Index columns, Index rows) {
  return columns <= kLanes<T> / 4 && columns < rows;
}

// A tile of block @ lanes.T without a panel. It adds in `multiply`'s order, so a row's result does
// not depend on how many rows came with it.
template <class T>
void multiply_unpacked(const T* block, Index rows, const Operand<T>& from, Span lanes, T* tile) {
  const Index depth = from.width, slab = slab_depth(depth);
  for (Index lane = 0; lane < lanes.size(); lane += kLanes<T>) {
    const Index first = lanes.begin + lane;
    const VectorOfRows<T> source(from, {first, min(first + kLanes<T>, lanes.end)});
    for (Index start = 0; start < depth; start += slab) {
      Vec<T> sums[kMostUnpackedRows] = {};
      const auto add_square = [&](Index k, Index count) GENFAST_INLINE_LAMBDA {
        Vec<T> columns[kLanes<T>];
        source.read(k, count, columns);
        for (Index r = 0; r < rows; ++r) {
          Vec<T> sum = sums[r];
          const T* const row = block + r * depth + k;
          for_each(columns, [&](int i, Vec<T> column) GENFAST_INLINE_LAMBDA {
            if (i < count) sum = madd(splat(row[i]), column, sum);
          });
          sums[r] = sum;
        }
      };
      Index k = start;
      const Index end = min(start + slab, depth);
      for (; k + kLanes<T> <= end; k += kLanes<T>) add_square(k, kLanes<T>);
      if (k < end) add_square(k, end - k);
      for (Index r = 0; r < rows; ++r) {
        T* const to = tile + r * kPanel<T> + lane;
        store(to, start ? sums[r] + load(to) : sums[r]);
      }
    }
  }
}

// Lane rows as [panel][column][lane], with zeros in the unused lanes.
template <class T>
class Panels {
 public:
  // `for_stream_totals` also keeps the row-major copy that a wide StreamTotals multiplies by.
  void allocate(Index panels, Index width, bool for_stream_totals) {
    width_ = width;
    data_.allocate(panels * width * kPanel<T>);
    if (for_stream_totals && is_wide<T>(width)) rows_.allocate(panels * kPanel<T> * row_step());
  }

  // Without `fills_panel`, the last panel's unused vectors are left unwritten.
  void pack(const Operand<T>& from, Span lanes, bool fills_panel = true) {
    const Index padded = round_up(lanes.size(), fills_panel ? kPanel<T> : kLanes<T>);
    for (Index i = 0; i < padded; i += kLanes<T>) {
      pack_vector(from, {lanes.begin + i, min(lanes.begin + i + kLanes<T>, lanes.end)},
                  data_ + i / kPanel<T> * width_ * kPanel<T> + i % kPanel<T>);
    }
    for (Index i = 0; rows_ && i < lanes.size(); ++i) {
      T* row = rows_ + i * row_step();
      for (Index k = 0; k < width_; ++k) row[k] = from.at(lanes.begin + i, k);
      fill_zero(row + width_, row_step() - width_);
    }
  }

  const T* panel(Index p) const { return data_ + p * width_ * kPanel<T>; }
  Vectors<const T> panel_rows(Index p) const {
    return {rows_ + p * kPanel<T> * row_step(), row_step()};
  }

 private:
  Index row_step() const { return round_up(width_, kLanes<T>); }

  void pack_vector(const Operand<T>& from, Span rows, T* to) const {
    Index k = 0;
    // A few last columns are not worth a transpose.
    constexpr Index kFew = kLanes<T> / 4;
    if (rows.size() > 0 && width_ > kFew) {
      const VectorOfRows<T> source(from, rows);
      const auto pack_square = [&](Index count) GENFAST_INLINE_LAMBDA {
        Vec<T> columns[kLanes<T>];
        source.read(k, count, columns);
        for_each(columns, [&](int i, Vec<T> column) GENFAST_INLINE_LAMBDA {
          if (i < count) store(to + (k + i) * kPanel<T>, column);
        });
        k += count;
      };
      while (width_ - k >= kLanes<T>) pack_square(kLanes<T>);
      if (width_ - k > kFew) pack_square(width_ - k);
    }
    for (; k < width_; ++k) {
      store(to + k * kPanel<T>, Vec<T>{});
      for (Index i = 0; i < rows.size(); ++i) to[k * kPanel<T> + i] = from.at(rows.begin + i, k);
    }
  }

  Buffer<T> data_, rows_;
  Index width_ = 0;
};

// A row of totals for each lane, summed over the stream and laid out as Panels are. A long stream
// is summed in two levels, so that rounding error does not grow with D.
template <class T>
class LaneTotals {
 public:
  void allocate(Index panels, Index width, Index blocks) {
    width_ = width;
    // A wide total costs as much to carry as a block costs to add, so it is carried less often.
    blocks_per_carry_ = is_wide<T>(width) ? 64 : 8;
    recent_.allocate(panels * width * kPanel<T>);
    if (blocks > blocks_per_carry_) carried_.allocate(recent_.size());
  }

  void start() {
    recent_.zero();
    carried_.zero();
    blocks_ = 0;
  }

  T* panel(Index p) const { return recent_ + p * width_ * kPanel<T>; }

  // Adds weights.T @ values, where `weights` has a row of `width` entries for each stream row.
  void add(const Tile& tile, const T* values, Scalars<T> weights, Upcoming upcoming = {}) {
    multiply<T>(weights, {values, kPanel<T>}, width_, tile.block.size(), tile.vectors,
                {panel(tile.panel), kPanel<T>}, true, upcoming);
  }

  void end_block() {
    if (!carried_ || ++blocks_ % blocks_per_carry_) return;
    for (Index i = 0; i < recent_.size(); ++i) carried_[i] += recent_[i];
    recent_.zero();
  }

  void finish() {
    for (Index i = 0; i < carried_.size(); ++i) recent_[i] = T(carried_[i] + recent_[i]);
  }

  // Adds one panel to the rows of `out` that its lanes came from.
  void add_panel_to(Index p, const Operand<T>& operand, Span lanes, T* out) const {
    for (Index first = lanes.begin; first < lanes.end; first += kLanes<T>) {
      const T* from = panel(p) + (first - lanes.begin);
      const Index rows = min(kLanes<T>, lanes.end - first);
      Index k = 0;
      for (; k + kLanes<T> <= width_; k += kLanes<T>) {
        Vec<T> square[kLanes<T>];
        GENFAST_UNROLL
        for (Index i = 0; i < kLanes<T>; ++i) square[i] = load(from + (k + i) * kPanel<T>);
        transpose<T>(square);
        for (Index i = 0; i < rows; ++i) {
          T* to = out + operand.source(first + i) * width_ + k;
          store(to, load(to) + square[i]);
        }
      }
      for (; k < width_; ++k) {
        for (Index i = 0; i < rows; ++i) {
          out[operand.source(first + i) * width_ + k] += from[k * kPanel<T> + i];
        }
      }
    }
  }

 private:
  Buffer<T> recent_;
  Buffer<double> carried_;
  Index width_ = 0, blocks_ = 0, blocks_per_carry_ = 1;
};

// A row of totals for each stream row of the current block, summed over lanes. Narrow totals stay
// spread over a vector until the block ends, so that lanes are added up once and not once a tile.
template <class T>
class StreamTotals {
 public:
  void allocate(Index block_rows, Index width) {
    width_ = width;
    row_step_ = is_wide<T>(width) ? round_up(width, kLanes<T>) : width * kLanes<T>;
    totals_.allocate(block_rows * row_step_);
  }

  // Adds values @ weights. A block's tiles come in order, and its first one restarts the totals.
  void add(const Tile& tile, const T* values, const Panels<T>& weights) {
    if (is_wide<T>(width_)) {
      return multiply<T>({values, kPanel<T>, 1}, weights.panel_rows(tile.panel), tile.block.size(),
                         tile.lanes.size(), row_step_ / kLanes<T>, {totals_, row_step_},
                         tile.panel > 0);
    }
    with_pack<T>(tile, [&](auto pack) {
      using P = decltype(pack);
      for (Index k = 0; k < width_; ++k) {
        const P weight = P::at(weights.panel(tile.panel) + k * kPanel<T>);
        const Column sums = column(tile, k);
        for (Index j = 0; j < tile.block.size(); ++j)
          sums.add(j, P::at(values + j * kPanel<T>), weight);
      }
    });
  }

  // One column of narrow totals, for a loop that has a tile's values in registers.
  struct Column {
    T* totals;
    Index row_step;
    bool restart;

    template <int N>
    GENFAST_INLINE void add(Index j, const Pack<T, N>& values, const Pack<T, N>& weights) const {
      Vec<T> sum = values.v[0] * weights.v[0];
      GENFAST_UNROLL
      for (int v = 1; v < N; ++v) sum = madd(values.v[v], weights.v[v], sum);
      store(totals + j * row_step, restart ? sum : sum + load(totals + j * row_step));
    }
  };
  Column column(const Tile& tile, Index k) const {
    return {totals_ + k * kLanes<T>, row_step_, tile.panel == 0};
  }

  Vectors<T> wide_totals() const { return {totals_, row_step_}; }

  // Of one column: the totals of stream row j, still spread over a vector's lanes.
  Vec<T> spread(Index j) const { return load<T>(totals_ + j * row_step_); }

  template <class Sum>
  void add_block_to(Span block, Sum* out) const {
    for (Index j = 0; j < block.size(); ++j) {
      const T* from = totals_ + j * row_step_;
      Sum* to = out + (block.begin + j) * width_;
      if (is_wide<T>(width_)) {
        for (Index k = 0; k < width_; ++k) to[k] += from[k];
      } else {
        for (Index k = 0; k < width_; ++k) to[k] += sum_lanes<T>(load(from + k * kLanes<T>));
      }
    }
  }

 private:
  Buffer<T> totals_;
  Index width_ = 0, row_step_ = 0;
};

}  // namespace
}  // namespace genfast
