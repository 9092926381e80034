// Phases from Hadamard frequencies, and their gradient; genfast/frequencies/hadamard.py defines
// them. Each lane is a row of x, so a butterfly adds whole vectors and needs no shuffles.
#pragma once

#include "panels.h"
#include "trig.h"

namespace genfast {
namespace {

// One vector for each of a block's n positions, transformed in place while it stays in cache.
template <class T>
class WalshColumn {
 public:
  void allocate(Index size) {
    size_ = size;
    data_.allocate(place(size));
  }

  GENFAST_INLINE Vec<T> operator[](Index k) const { return load<T>(data_ + place(k)); }

  // Becomes √n H times the vectors value_of(k), which may read this column at k.
  template <class ValueOf>
  void transform(const ValueOf value_of) {
    for (Index run = 0; run < size_; run += kRun) {
      T* const at = data_ + place(run);
      for (Index i = 0; i < kRun; i += 8) {
        butterflies<8>(at + i * kLanes<T>, kLanes<T>, [&](int j) { return value_of(run + i + j); });
      }
      for (Index i = 0; i < 8; ++i) in_place<8>(at + i * kLanes<T>, 8 * kLanes<T>);
    }
    across_runs();
  }

  void flip_and_transform(const T* signs) {
    transform([data = static_cast<const T*>(data_), signs](Index k) {
      return load(data + place(k)) * signs[k];
    });
  }

 private:
  // The first six rounds stay within a run. A spare vector after each keeps the later rounds'
  // strides off a single cache set.
  static constexpr Index kRun = 64;
  static GENFAST_INLINE Index place(std::uint64_t k) { return (k + k / kRun) * kLanes<T>; }

  template <int N, class ValueOf>
  static GENFAST_INLINE void butterflies(T* to, Index step, const ValueOf& value_of) {
    auto p = Pack<T, N>::each(value_of);
    GENFAST_UNROLL
    for (int half = 1; half < N; half *= 2) {
      GENFAST_UNROLL
      for (int i = 0; i < N; ++i) {
        if (i & half) continue;
        // The multipliers take the differences, beside the adders.
        const Vec<T> difference = madd(p.v[i + half], splat(T{-1}), p.v[i]);
        p.v[i] += p.v[i + half];
        p.v[i + half] = difference;
      }
    }
    GENFAST_UNROLL
    for (int i = 0; i < N; ++i) store(to + i * step, p.v[i]);
  }

  template <int N>
  static GENFAST_INLINE void in_place(T* at, Index step) {
    butterflies<N>(at, step, [=](int j) { return load(at + j * step); });
  }

  __attribute__((noinline)) void across_runs() {
    for (Index apart = kRun; apart < size_; apart *= 16) {
      with_count<4>(__builtin_ctzll(size_ / apart), [&](auto rounds) {
        constexpr int kRadix = 1 << decltype(rounds)::value;
        T* const data = data_;
        const Index step = place(apart);
        for (Index first = 0, size = size_; first < size; first += kRadix * apart) {
          for (Index k = first; k < first + apart; ++k) in_place<kRadix>(data + place(k), step);
        }
      });
    }
  }

  Buffer<T> data_;
  Index size_ = 0;
};

// Holds one Hadamard block's phases for each of a worker's panels, and serves them a tile at a
// time. The tiles' slopes take their place, and go back through the transform with the last one.
template <class T>
class HadamardTiles {
 public:
  void allocate(const Operand<T>& freq, Index panels) {
    freq_ = freq;
    size_ = freq.hadamard_block;
    norm_ = T(1 / (size_ * __builtin_sqrt(double(size_))));
    column_.allocate(size_);
    tiles_.allocate(panels * size_ * kPanel<T>);
  }

  T* at(const Tile& tile) const {
    return tiles_ + (tile.panel * size_ + tile.block.begin % size_) * kPanel<T>;
  }
  bool ends_block(Span tile) const { return tile.end % size_ == 0 || tile.end == freq_.count; }

  const T* project(const Tile& tile, const T* panel) {
    if (tile.block.begin % size_) return at(tile);
    const Block block = block_of(tile);
    const Index dims = freq_.width, size = size_;
    for (Index lane = 0; lane < tile.vectors * kLanes<T>; lane += kLanes<T>) {
      column_.transform([=](Index k) {
        return k < dims ? load(panel + k * kPanel<T> + lane) * block.signs[0][k] : Vec<T>{};
      });
      column_.flip_and_transform(block.signs[1]);
      column_.flip_and_transform(block.signs[2]);
      write_phases(block, at(tile) + lane);
      for (Index k = block.count; k < size; ++k) store(at(tile) + lane + k * kPanel<T>, Vec<T>{});
    }
    return at(tile);
  }

  // With a block's last tile, adds slopes @ freq to a panel of totals.
  void pull_back(const Tile& tile, const T* slopes, T* totals) {
    if (slopes != at(tile))
      std::memcpy(at(tile), slopes, tile.block.size() * kPanel<T> * sizeof(T));
    if (!ends_block(tile.block)) return;
    const Block block = block_of(tile);
    const T* const all = tiles_ + tile.panel * size_ * kPanel<T>;
    const Index dims = freq_.width;
    const T norm = norm_;
    for (Index lane = 0; lane < tile.vectors * kLanes<T>; lane += kLanes<T>) {
      column_.transform([=](Index k) {
        return k < block.count ? load(all + k * kPanel<T> + lane) * block.lengths[k] : Vec<T>{};
      });
      column_.flip_and_transform(block.signs[2]);
      column_.flip_and_transform(block.signs[1]);
      for (Index k = 0; k < dims; ++k) {
        T* const to = totals + k * kPanel<T> + lane;
        store(to, madd(column_[k], splat(block.signs[0][k] * norm), load(to)));
      }
    }
  }

 private:
  struct Block {
    const T *signs[3], *lengths;
    Index count;
  };

  Block block_of(const Tile& tile) const {
    const Index first = tile.block.begin / size_ * size_;
    const T* part = freq_.data + 4 * first;
    return {
        {part, part + size_, part + 2 * size_}, part + 3 * size_, min(size_, freq_.count - first)};
  }

  void write_phases(const Block block, T* to) const {
    const T norm = norm_;
    Bits<T> large{};
    for (Index k = 0; k < block.count; ++k) {
      const Vec<T> phase = column_[k] * norm * block.lengths[k];
      large |= (Bits<T>)(magnitude<T>(phase) > Trig<T>::kLimit);
      store(to + k * kPanel<T>, phase);
    }
    bool any = false;
    for (Index lane = 0; lane < kLanes<T>; ++lane) any |= large[lane] != 0;
    for (Index k = 0; any && k < block.count; ++k) tame_phases(to + k * kPanel<T>, kLanes<T>);
  }

  Operand<T> freq_;
  WalshColumn<T> column_;
  Buffer<T> tiles_;
  Index size_ = 0;
  T norm_ = 0;
};

}  // namespace
}  // namespace genfast
