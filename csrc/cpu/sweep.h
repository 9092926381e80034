// Walks a phase matrix tile by tile on several threads. Every kernel is a sweep with its own work
// on each block.
//
// Lane rows are taken in stripes that fit the cache. Within a stripe each worker owns a range of
// the stream, so stream-side outputs need no reduction and lane-side ones only a stripe's worth.
// When the stream is too short to share, workers split the stripe too. All partial results are
// added in a fixed order.
#pragma once

#include "bfloat16.h"
#include "hadamard.h"

namespace genfast {
namespace {

// Stream rows in a block: the cosine and sine tiles then take 24 KiB, and stay in L1.
constexpr Index kBlockRows = 48;

// A worker's panels and lane totals, which it revisits for every block, should stay in L2.
constexpr Index kStripeBytes = 512 << 10;
// Hadamard frequencies revisit them only once in many blocks, so L3 will do. Rounded products gain
// more by rounding each block for several panels.
constexpr Index kLargeStripeBytes = 1 << 20;
constexpr Index kMostStripePanels = 32;

// Up to this depth a product is too short to be worth a pass of its own.
constexpr Index kMostShallowDepth = 4;

// Outputs are added to, and null ones are skipped.
template <class T>
struct Sweep {
  Operand<T> lanes, stream;
  int threads;
  Index rank = 1;                // the width of lane_weights, lane_sums and stream_sums
  Operand<T> lane_weights = {};  // one row for each lane row
  T* lane_sums = nullptr;
  double* stream_sums = nullptr;  // the cosines' sums, then the sines'
  T* lane_grad = nullptr;
  T* stream_grad = nullptr;
  // Each worker sees every lane row, and keeps a block's tiles for all of them at once.
  bool whole_columns = false;
  // Each block of the stream is a whole Hadamard block.
  bool whole_blocks = false;

  // If set, a worker takes exactly so many lane rows at a time, and sees the whole stream.
  Index bundle = 0;
  // Whether `rank` counts multiples of the phases, each with one column of weights.
  bool harmonics = false;

  // Whether all phases were kept, so that only `stream_grad` would read the lane rows.
  bool recalls_all = false;

  // If set, each worker takes so many stream rows whenever it is free, and sees them with all lane
  // rows. Nothing may be summed, since which worker gets a row is left to chance.
  Index turn_rows = 0;

  // If set, the work is divided as for so many lane rows. A picked row's sums then keep their bits.
  Index planned_lanes = 0;

  // Workers' ranges of the stream start at multiples of this.
  Index grain() const { return max(kProductRows, stream.hadamard_block); }

  bool rounds() const {
    return RoundedProducts<T>::kExist && (lanes.is_rounded || stream.is_rounded) &&
           stream.count > kMostUnpackedRows && is_wide<T>(lanes.width);
  }

  bool packs_lanes() const {
    return stream.count > kMostUnpackedRows || lanes.width <= kMostShallowDepth || stream_grad ||
           stream.hadamard_block;
  }
};

// A tile's phases, a stream row at a time: from memory, or for shallow operands computed on the
// spot, where a pass through memory would cost more than the product.
template <class T>
struct Phases {
  const T* data;             // the phases, or else the panel of lane rows
  const T* block = nullptr;  // the stream rows, if the phases are still to be computed
  Index depth = 0;

  template <class P>
  GENFAST_INLINE P row(Index j) const {
    if (!block) return P::at(data + j * kPanel<T>);
    P sum = P::at(data) * P::all(block[j * depth]);
    for (Index k = 1; k < depth; ++k) {
      sum = multiply_add(P::at(data + k * kPanel<T>), P::all(block[j * depth + k]), sum);
    }
    return sum;
  }
};

template <class T>
class Worker {
 public:
  Panels<T> lane_weights;
  LaneTotals<T> lane_sums, lane_grad;
  StreamTotals<T> cos_sums, sin_sums;
  HadamardTiles<T> hadamard;
  // Where this worker's stream-side results go: the sweep's outputs, or its own copy of them.
  double* stream_sums = nullptr;
  T* stream_grad = nullptr;

  void allocate(const Sweep<T>& sweep, Index panels, Index block_rows, Index blocks) {
    sweep_ = &sweep;
    block_rows_ = block_rows;
    const Index depth = sweep.lanes.width;
    if (sweep.packs_lanes()) packed_.allocate(panels, depth, sweep.stream_grad);
    tiles_.allocate(2 * block_rows * kPanel<T> * (sweep.whole_columns ? panels : 1));
    if_rounded([&](auto& products) {
      products.allocate(panels, block_rows, depth, sweep.lane_grad, sweep.stream_grad);
    });
    if (is_hadamard()) hadamard.allocate(sweep.stream, panels);
    if (sweep.stream.scale) scaled_block_.allocate(block_rows * depth);
    const Index columns = sweep.lane_weights.width;
    if (sweep.lane_weights.data) lane_weights.allocate(panels, columns, sweep.stream_sums);
    if (sweep.lane_sums) lane_sums.allocate(panels, sweep.rank, blocks);
    if (sweep.lane_grad) lane_grad.allocate(panels, depth, blocks);
    if (sweep.stream_grad) block_grad_.allocate(block_rows, depth);
    if (sweep.stream_sums || sweep.bundle) {
      cos_sums.allocate(block_rows * multiples(), sweep.rank / multiples());
      sin_sums.allocate(block_rows * multiples(), sweep.rank / multiples());
    }
  }

  template <class Work>
  void run(Span lanes, Span stream, Interruption& interruption, const Work& work) {
    lanes_ = lanes;
    if (lanes.size() == 0) return;
    const bool reads_whole_panels = is_bounded() || is_hadamard() || sweep_->rounds();
    const bool reads_lanes = !sweep_->recalls_all || sweep_->stream_grad;
    if (reads_lanes && sweep_->packs_lanes())
      packed_.pack(sweep_->lanes, lanes, reads_whole_panels);
    if (reads_lanes)
      if_rounded([&](auto& products) { products.take_lanes(packed_, lanes.size()); });
    if (sweep_->lane_weights.data) lane_weights.pack(sweep_->lane_weights, lanes);
    if (reads_lanes && is_bounded()) {
      lane_reach_ = depth() * largest_magnitude(packed_.panel(0), panels() * depth() * kPanel<T>);
    }
    lane_sums.start();
    lane_grad.start();
    for (Index j = stream.begin; j < stream.end; j = block_.end) {
      if (interruption.has_come(blocks_done_++)) return;
      const Index end = min(j + block_rows_, stream.end);
      start_block({j, is_hadamard() ? min(end, round_up(j + 1, sweep_->grain())) : end});
      upcoming_ = rows_after(block_, stream);
      work(*this);
      if (stream_grad) block_grad_.add_block_to(block_, stream_grad);
      lane_sums.end_block();
      if (!is_hadamard() || hadamard.ends_block(block_)) lane_grad.end_block();
    }
    lane_sums.finish();
    lane_grad.finish();
  }

  const Sweep<T>& sweep() const { return *sweep_; }
  Index depth() const { return sweep_->lanes.width; }
  bool is_hadamard() const { return sweep_->stream.hadamard_block; }
  Span lanes() const { return lanes_; }
  Span block() const { return block_; }
  const T* block_data() const { return block_data_; }
  const T* lane_rows(Index panel) const { return packed_.panel(panel); }
  // No phase of the block is larger, nor the sum of its terms' sizes. Infinite if it is not known.
  T phase_bound() const { return phase_bound_; }
  Index panels() const { return ceil_div(lanes_.size(), kPanel<T>); }

  Tile tile(Index panel) const {
    const Index first = lanes_.begin + panel * kPanel<T>;
    const Span lanes{first, min(first + kPanel<T>, lanes_.end)};
    return {block_, lanes, panel, ceil_div(lanes.size(), kLanes<T>)};
  }

  // Two tiles of scratch. Phases, and later their gradient, take the cosines' place.
  T* cos(const Tile& tile) const {
    return tiles_ + (sweep_->whole_columns ? tile.panel : 0) * 2 * block_rows_ * kPanel<T>;
  }
  T* sin(const Tile& tile) const { return cos(tile) + block_rows_ * kPanel<T>; }

  // Deep phases of a dense freq are written to `phases`.
  Phases<T> project(const Tile& tile, T* phases) {
    if (is_hadamard()) return {hadamard.project(tile, packed_.panel(tile.panel))};
    const bool are_small = phase_bound_ <= Trig<T>::kLimit;
    if (are_small && depth() <= kMostShallowDepth) {
      return {packed_.panel(tile.panel), block_data_, depth()};
    }
    const Index rows = block_.size();
    if (sweep_->rounds()) {
      if_rounded([&](auto& products) { products.project(tile, phases, take_upcoming()); });
    } else if (sweep_->packs_lanes()) {
      multiply<T>({block_data_, depth(), 1}, {packed_.panel(tile.panel), kPanel<T>}, rows, depth(),
                  tile.vectors, {phases, kPanel<T>}, false, take_upcoming());
    } else {
      multiply_unpacked(block_data_, rows, sweep_->lanes, tile.lanes, phases);
    }
    if (are_small) return {phases};
    const Index used = tile.vectors * kLanes<T>;
    for (Index j = 0; used < kPanel<T> && j < rows; ++j) {
      fill_zero(phases + j * kPanel<T> + used, kPanel<T> - used);
    }
    tame_phases(phases, rows * kPanel<T>);
    return {phases};
  }

  // Passes the gradient of a tile's phases on to both operands.
  void pull_back(const Tile& tile, const T* slopes) {
    if (is_hadamard()) {
      if (sweep_->lane_grad) hadamard.pull_back(tile, slopes, lane_grad.panel(tile.panel));
      return;
    }
    if (sweep_->rounds()) {
      return if_rounded([&](auto& products) {
        if (sweep_->lane_grad)
          products.add_lane_grad(tile, slopes, lane_grad.panel(tile.panel), take_upcoming());
        if (stream_grad) products.add_stream_grad(tile, slopes, block_grad_.wide_totals());
      });
    }
    if (sweep_->lane_grad) lane_grad.add(tile, slopes, {block_data_, 1, depth()}, take_upcoming());
    if (stream_grad) block_grad_.add(tile, slopes, packed_);
  }

  // Has the next product fetch this memory, unless it is to fetch the next block.
  void fetch_soon(Upcoming memory) {
    if (!upcoming_.data) upcoming_ = memory;
  }

  // Once all of a block's tiles are in cos_sums and sin_sums.
  void write_stream_sums() const {
    const Span rows{block_.begin * multiples(), block_.end * multiples()};
    cos_sums.add_block_to(rows, stream_sums);
    sin_sums.add_block_to(rows, stream_sums + sweep_->stream.count * sweep_->rank);
  }

  // Adds one of `parts` shares of this worker's lane totals to the sweep's outputs.
  void hand_over(Index part, Index parts) const {
    const Span share = Span{0, panels()}.piece(part, parts, 1);
    for (Index p = share.begin; p < share.end; ++p) {
      const Span lanes = tile(p).lanes;
      if (sweep_->lane_sums) lane_sums.add_panel_to(p, sweep_->lanes, lanes, sweep_->lane_sums);
      if (sweep_->lane_grad) lane_grad.add_panel_to(p, sweep_->lanes, lanes, sweep_->lane_grad);
    }
  }

 private:
  template <class Use>
  void if_rounded([[maybe_unused]] const Use& use) {
    if constexpr (RoundedProducts<T>::kExist) {
      if (sweep_->rounds()) use(rounded_);
    }
  }

  // Each harmonic of a stream row has a row of its own in cos_sums and sin_sums.
  Index multiples() const { return sweep_->harmonics ? sweep_->rank : 1; }

  // Up to this depth, bounding the phases from the operands is cheaper than scanning them.
  bool is_bounded() const { return depth() <= 64 && sweep_->packs_lanes(); }

  Upcoming rows_after(Span block, Span stream) const {
    if (is_hadamard() || block.end == stream.end) return {};
    const Index rows = min(block_rows_, stream.end - block.end);
    return {sweep_->stream.row(block.end), rows * depth() * Index(sizeof(T))};
  }

  // A block's first product fetches the next block.
  Upcoming take_upcoming() {
    const Upcoming taken = upcoming_;
    upcoming_ = {};
    return taken;
  }

  void start_block(Span block) {
    const Operand<T>& stream = sweep_->stream;
    block_ = block;
    if (is_hadamard()) return;
    block_data_ = stream.scale ? scaled_block_ : stream.row(block.begin);
    for (Index j = 0; stream.scale && j < block.size(); ++j) {
      const T* row = stream.row(block.begin + j);
      for (Index k = 0; k < depth(); ++k) scaled_block_[j * depth() + k] = row[k] * stream.scale[k];
    }
    if_rounded([&](auto& products) { products.take_block(block_data_, block.size()); });
    if (is_bounded()) {
      phase_bound_ = lane_reach_ * largest_magnitude(block_data_, block.size() * depth());
    }
  }

  const Sweep<T>* sweep_ = nullptr;
  Panels<T> packed_;
  RoundedProducts<T> rounded_;
  StreamTotals<T> block_grad_;
  Buffer<T> tiles_, scaled_block_;
  Span lanes_{}, block_{};
  Upcoming upcoming_;
  Index block_rows_ = 0, blocks_done_ = 0;
  const T* block_data_ = nullptr;
  T lane_reach_ = 0, phase_bound_ = T(__builtin_inf());
};

// How a sweep is divided among its workers.
struct Grid {
  Index lane_groups, stream_groups, panels, block_rows;
  Index workers() const { return lane_groups * stream_groups; }
};

template <class T>
Grid plan_grid(const Sweep<T>& sweep) {
  // Transposing a lane row costs as much as multiplying it by so many stream rows.
  constexpr Index kPackingRows = 6;
  const Index lanes = max(sweep.lanes.count, sweep.planned_lanes);
  const Index depth = sweep.lanes.width, all_panels = ceil_div(lanes, kPanel<T>);
  const Index hadamard = sweep.stream.hadamard_block,
              grains = ceil_div(sweep.stream.count, sweep.grain());
  const double work = double(ceil_div(lanes, kLanes<T>)) * (sweep.stream.count + kPackingRows) *
                      ((hadamard ? 32 : depth) + 16 + 4 * (sweep.rank - 1));
  const Index threads = tasks_for(work, sweep.threads);
  const Index column_bytes = all_panels * kPanel<T> * sizeof(T);

  if (sweep.bundle) {
    // All workers but the first have a copy of the stream's gradient.
    const Index copy_bytes = sweep.stream_grad ? sweep.stream.count * depth * sizeof(T) : 1;
    return {min(min(threads, lanes / sweep.bundle), 1 + kScratchBytes / copy_bytes), 1,
            ceil_div(sweep.bundle, kPanel<T>), min(kBlockRows, sweep.stream.count)};
  }
  if (sweep.whole_columns) {
    const Index rows = kStripeBytes / 2 / (2 * column_bytes) / kProductRows * kProductRows;
    return {1, min(threads, grains), all_panels, min(kBlockRows, max(2 * kProductRows, rows))};
  }
  // Workers that share a stripe each pack it, which pays only over a few blocks.
  const Index least_range = max(4 * kBlockRows, 8 * hadamard);
  Index stream_groups = threads;
  while (stream_groups > 1 &&
         (threads % stream_groups || (sweep.stream.count < stream_groups * least_range &&
                                      threads / stream_groups < all_panels))) {
    --stream_groups;
  }
  stream_groups = min(stream_groups, grains);
  const Index lane_groups = min(threads / stream_groups, all_panels);
  const Index packed = sweep.rounds() ? depth / 2 : depth * sweep.packs_lanes();
  const Index panel_bytes =
      (packed + depth * bool(sweep.lane_grad) + 2 * sweep.rank + hadamard) * kPanel<T> * sizeof(T);
  const Index panels =
      min(min(kMostStripePanels, ceil_div(all_panels, lane_groups)),
          max(1, (hadamard || sweep.rounds() ? kLargeStripeBytes : kStripeBytes) / panel_bytes));
  return {lane_groups, stream_groups, panels,
          sweep.whole_blocks ? hadamard : min(kBlockRows, sweep.stream.count)};
}

// Copies of a stream-side output for all lane groups but the first, which writes the output itself.
template <class Sum>
class GroupCopies {
 public:
  GroupCopies(Sum* out, Index size, Index groups)
      : out_(out), size_(size), copies_(out ? size * (groups - 1) : 0) {
    copies_.zero();
  }
  Sum* of(Index group) const { return out_ && group ? copies_ + (group - 1) * size_ : out_; }
  void add_up() const {
    for (Index first = 0; first < copies_.size(); first += size_) {
      for (Index i = 0; i < size_; ++i) out_[i] += copies_[first + i];
    }
  }

 private:
  Sum* out_;
  Index size_;
  Buffer<Sum> copies_;
};

// Calls work(worker) once for each block of each worker.
template <class T, class Work>
void run_sweep(const Sweep<T>& sweep, const Work& work) {
  if (sweep.lanes.count == 0 || sweep.stream.count == 0) return;
  const Grid grid = plan_grid(sweep);
  const Span stream{0, sweep.stream.count};
  const GroupCopies<double> sums(sweep.stream_sums, 2 * stream.end * sweep.rank, grid.lane_groups);
  const GroupCopies<T> grads(sweep.stream_grad, stream.end * sweep.stream.width, grid.lane_groups);

  struct Team {
    Worker<T>* workers;
    ~Team() { delete[] workers; }
  } team{new Worker<T>[grid.workers()]};
  for (Index w = 0; w < grid.workers(); ++w) {
    team.workers[w].allocate(sweep, grid.panels, grid.block_rows,
                             ceil_div(stream.end, grid.stream_groups * grid.block_rows));
    team.workers[w].stream_sums = sums.of(w / grid.stream_groups);
    team.workers[w].stream_grad = grads.of(w / grid.stream_groups);
  }

  Interruption interruption;
  if (sweep.turn_rows) {
    const Index step = grid.panels * kPanel<T>;
    Index taken = 0;
    run_tasks(grid.workers(), sweep.threads, [&](Index w) {
      while (!interruption.has_come(0)) {
        const Index first = __atomic_fetch_add(&taken, sweep.turn_rows, __ATOMIC_RELAXED);
        if (first >= stream.end) return;
        for (Index lane = 0; lane < sweep.lanes.count; lane += step) {
          team.workers[w].run({lane, min(lane + step, sweep.lanes.count)},
                              {first, min(first + sweep.turn_rows, stream.end)}, interruption,
                              work);
        }
      }
    });
    return interruption.throw_if_come();
  }
  const Index grain = sweep.bundle ? sweep.bundle : kPanel<T>;
  const Index stripe_rows = grid.lane_groups * (sweep.bundle ? grain : grid.panels * grain);
  const auto sweep_stripe = [&](Index w, Index first) {
    const Span stripe{first, min(first + stripe_rows, sweep.lanes.count)};
    team.workers[w].run(stripe.piece(w / grid.stream_groups, grid.lane_groups, grain),
                        stream.piece(w % grid.stream_groups, grid.stream_groups, sweep.grain()),
                        interruption, work);
  };
  const auto hand_over = [&](Index w) {
    const Index part = w % grid.stream_groups;
    for (Index from = w - part; from < w - part + grid.stream_groups; ++from) {
      team.workers[from].hand_over(part, grid.stream_groups);
    }
  };
  // Workers wait for each other after a stripe only if they have lane totals in common.
  const bool share_totals = grid.stream_groups > 1 && (sweep.lane_sums || sweep.lane_grad);
  const Index round_rows = share_totals ? stripe_rows : sweep.lanes.count;
  for (Index start = 0; start < sweep.lanes.count; start += round_rows) {
    run_tasks(grid.workers(), sweep.threads, [&](Index w) {
      for (Index first = start; first < start + round_rows; first += stripe_rows) {
        sweep_stripe(w, first);
        if (interruption.has_come(0)) return;
        if (grid.stream_groups == 1) hand_over(w);
      }
    });
    interruption.throw_if_come();
    if (share_totals) run_tasks(grid.workers(), sweep.threads, hand_over);
  }
  sums.add_up();
  grads.add_up();
}

}  // namespace
}  // namespace genfast
