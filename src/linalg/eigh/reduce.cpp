// Reduction to band form, with two levels of blocking. Narrow strips are factored one at a time,
// but A is updated only once per wide panel. Between updates, a side's true matrix is
// A - V W^H - W' V'^H, where V' and W' are the opposite side's. A Hermitian matrix has one side,
// which is its own opposite.
#include <algorithm>

#include "base/eigh_sizes.h"
#include "linalg/eigh/band.h"
#include "linalg/eigh/large_product.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg::two_stage {
namespace {

// One side's panel so far.
struct Panel {
  Matrix v, w;
};

// A worker that holds blocks of the matrix. v, w and y use the whole matrix's row numbers.
struct Holder {
  Worker* worker;
  std::array<Panel, 2> panels{};
  Matrix y{};  // this worker's share of A times the latest strip of V
  std::optional<Slots> slots{};
};

// A block of columns, kept in its holder's memory or streamed there. The diagonal square at its top
// stores both triangles.
struct Block {
  std::array<Matrix, 2> sides;
  Index first;
  size_t holder;
};

class Reduction {
 public:
  Reduction(const Plan& plan, std::span<const Reflectors> sides) : plan_(plan), kept_(sides) {
    add_worker(plan.lead());
    for (int side = 0; side < plan.sides; ++side)
      t_[side] = lead().allocate(plan.dtype, plan.panel, plan.panel);
    const Index workspace = panel_workspace(plan.order, plan.band, plan.is_complex());
    workspace_ = lead().allocate(DType::uint8, workspace);
    for (Matrix& each : small_) each = lead().allocate(plan.dtype, plan.panel, plan.band);
    place_blocks();
  }

  void load() {
    for (int side = 0; side < plan_.sides; ++side) {
      const Reflectors& kept = kept_[side];
      for_each_block(side, 0, Use::write, [&](Holder& holder, Index first, const Matrix& tile) {
        plan_.team.is_alone() ? kept.load(*holder.worker, first, tile)
                              : holder.worker->copy(kept.to_band[first / plan_.block], tile);
        if (plan_.sides == 1) mirror_lower(*holder.worker, tile.row_range(0, tile.columns()));
      });
    }
  }

  void reduce_panel(Index first, const Matrix& band) {
    const Index width = std::min(plan_.panel, plan_.order - first);
    const Index number = first / plan_.block;
    const Index at = first % plan_.block;
    const auto v = [&](int side) { return panel(side).v.block(first, 0, plan_.order, width); };
    const auto part = [&](const Matrix& block) { return block.block(at, at, plan_.order, width); };
    for (int side = 0; side < plan_.sides; ++side) {
      if (owns(first)) lead().copy(part(blocks_[number].sides[side]), v(side));
      if (wants_vectors()) fill(lead(), t_[side], 0);
    }
    for (Index done = 0; done < width; done += plan_.band) {
      for (int side = plan_.sides - 1; side >= 0; --side) {
        if (owns(first)) factor_strip(side, first + done, done, band);
        extend_panel(side, first + done, done);
      }
    }
    for (int side = 0; side < plan_.sides && wants_vectors(); ++side) {
      fill(lead(), v(side).row_range(0, width), 0, Part::above);
      if (owns(first)) lead().copy(v(side), part(kept_[side].to_band[number]));
      lead().copy(t_[side], kept_[side].factors.column_range(first, plan_.panel));
    }
    if (first + width < plan_.order) update(first + width);
  }

 private:
  Worker& lead() const { return plan_.lead(); }
  const Panel& panel(int side) const { return holders_[0].panels[side]; }
  int opposite(int side) const { return plan_.sides - 1 - side; }
  bool owns(Index column) const { return plan_.team.owns(column / plan_.block); }
  bool wants_vectors() const { return !kept_[0].to_band.empty(); }

  // The opposite side's finished columns, when this one has `done`. The right side goes first.
  Index done_opposite(int side, Index row, Index done) const {
    return side < opposite(side) ? done + std::min(plan_.band, plan_.order - row) : done;
  }

  void add_worker(Worker& worker) {
    Holder& holder = holders_.emplace_back(Holder{&worker});
    for (int side = 0; side < plan_.sides; ++side) {
      const Index headroom = side * plan_.band;
      const Matrix v = plan_.allocate(worker, headroom + plan_.order, plan_.panel);
      holder.panels[side] = {v.row_range(headroom),
                             plan_.allocate(worker, plan_.order, plan_.panel)};
      if (side == 1 && &worker == &lead()) headed_v_ = v;
    }
    holder.y = plan_.allocate(worker, plan_.order, plan_.band);
  }

  // The last blocks are read most often, so they get device memory first. A matrix that fits one
  // device uses no others, since copying each strip to them would cost more than it saves.
  void place_blocks() {
    Session& session = lead().session();
    const bool in_place = wants_vectors() && lead().holds(kept_[0].to_band.back());
    const bool fits = plan_.sides * plan_.triangle_bytes() <= lead().available();
    if (!(wants_vectors() && plan_.keeps_reflectors) &&
        (in_place || plan_.team.size() > 1 || !fits)) {
      for (size_t i = 1; i < plan_.workers.size(); ++i) add_worker(*plan_.workers[i]);
      for (Holder& holder : holders_) {
        holder.slots.emplace(*holder.worker, plan_.dtype, plan_.order * plan_.block_columns(0));
      }
    }
    if (holders_.size() > 2 && session.machine().peer_bandwidth == 0)
      relay_ = session.allocate_home(plan_.dtype, plan_.order, plan_.panel);
    for (Index number = plan_.block_count() - 1; number >= 0; --number) {
      Block block{{}, number * plan_.block, number / plan_.team.size() % holders_.size()};
      for (int side = 0; side < plan_.sides; ++side)
        block.sides[side] = place_block(*holders_[block.holder].worker, side, number);
      blocks_.push_back(block);
    }
    std::ranges::reverse(blocks_);
  }

  Matrix place_block(Worker& worker, int side, Index number) const {
    const Index rows = plan_.block_rows(number);
    const Index columns = plan_.block_columns(number);
    const bool is_there = wants_vectors() && worker.holds(kept_[side].to_band[number]);
    if (!is_there && plan_.team.owns(number)) {
      if (const auto room = worker.rest(plan_.dtype, round_up(rows, plan_.padding), columns))
        return room->row_range(0, rows);
    }
    return wants_vectors() ? kept_[side].to_band[number]
                           : plan_.allocate_home(plan_.dtype, rows, columns);
  }

  // Calls visit(holder, row, tile) for the part of each block past row and column `from`.
  template <class Visit>
  void for_each_block(int side, Index from, Use use, const Visit& visit) {
    for (const Block& block : std::span(blocks_).subspan(from / plan_.block)) {
      if (!owns(block.first)) continue;
      Holder& holder = holders_[block.holder];
      const Index at = std::max<Index>(from - block.first, 0);
      const Matrix home = block.sides[side].from(at, at);
      Matrix tile = home;
      if (!holder.worker->holds(home)) {
        tile = use == Use::write ? holder.slots->next(home.rows(), home.columns())
                                 : holder.slots->load(home);
      }
      visit(holder, block.first + at, tile);
      if (use != Use::read) holder.worker->copy(tile, home);
    }
  }

  // Copies columns of a panel from the lead to the other workers.
  void share(int side, Matrix Panel::* factor, Index row, Index column, Index count) {
    if (holders_.size() == 1) return;
    const auto part = [&](const Holder& holder) {
      return (holder.panels[side].*factor).block(row, column, plan_.order, count);
    };
    const Matrix between =
        relay_.empty() ? part(holders_[0]) : relay_.reshaped(plan_.order - row, count);
    lead().copy(part(holders_[0]), between);
    for (const Holder& holder : std::span(holders_).subspan(1)) {
      holder.worker->copy(between, part(holder));
    }
  }

  // Applies a whole panel to the matrix from row and column `from` on.
  void update(Index from) {
    for (int side = 0; side < plan_.sides; ++side) {
      for (const auto factor : {&Panel::v, &Panel::w}) share(side, factor, from, 0, plan_.panel);
    }
    for (int side = 0; side < plan_.sides; ++side) {
      for_each_block(side, from, Use::update, [&](Holder& holder, Index row, const Matrix& tile) {
        const Panel& mine = holder.panels[side];
        const Panel& theirs = holder.panels[opposite(side)];
        for (const auto& [left, right] : {std::tie(mine.v, mine.w), std::tie(theirs.w, theirs.v)}) {
          large_product(*holder.worker, -1, left.row_range(row),
                        right.row_range(row, tile.columns()).h(), true, tile);
        }
      });
    }
  }

  // Sets the lead worker's y = A^H v from `row` on, with this side's A as last updated. `spare` has
  // y's shape.
  void multiply_strip(int side, Index row, Index column, const Matrix& spare) {
    share(side, &Panel::v, row, column, plan_.band);
    for (const Holder& holder : holders_) fill(*holder.worker, holder.y.row_range(row), 0);
    for (int each = 0; each < plan_.sides; ++each) {
      for_each_block(each, row, Use::read, [&](Holder& holder, Index first, const Matrix& tile) {
        const Matrix v = holder.panels[side].v.block(first, column, tile.rows(), plan_.band);
        const Matrix y = holder.y.row_range(first);
        const Index width = tile.columns();
        if (each == opposite(side)) gemm(*holder.worker, 1, tile, v.row_range(0, width), 1, y);
        if (each != side) return;
        gemm(*holder.worker, 1, tile.row_range(width).h(), v.row_range(width), 1,
             y.row_range(0, width));
      });
    }
    for (const Holder& holder : std::span(holders_).subspan(1)) {
      lead().copy(holder.y.row_range(row), spare);
      add(lead(), 1, spare, 1, holders_[0].y.row_range(row));
    }
    plan_.team.sum(holders_[0].y.row_range(row));
  }

  // Updates the strip at `row`, `done` columns into its panel, and turns it into reflectors.
  void factor_strip(int side, Index row, Index done, const Matrix& band) {
    const Index width = std::min(plan_.band, plan_.order - row);
    const Index other_done = done_opposite(side, row, done);
    const Index top = row + other_done - done;  // the right side has finished the rows above
    const auto subtract = [&](const Matrix& left, const Matrix& right, Index count) {
      gemm(lead(), -1, left.block(top, 0, plan_.order, count),
           right.block(row, 0, width, count).h(), 1,
           panel(side).v.block(top, done, plan_.order, width));
    };
    subtract(panel(side).v, panel(side).w, done);
    subtract(panel(opposite(side)).w, panel(opposite(side)).v, other_done);

    // The right side's QR begins on the diagonal, so spare rows stand in for the square above it.
    // Its R is the adjoint of the left strip's square.
    const Matrix strip = (side == 0 ? panel(0).v : headed_v_).block(row, done, size_limit, width);
    const Matrix columns = band.column_range(row, width);
    lead().run({Dense::band_panel},
               {written(strip), written(columns), written(t_[side].block(done, done, width, width)),
                written(workspace_)},
               2.0 * static_cast<double>(strip.elements() * width));
    if (side == 0) return;
    Matrix r = columns.row_range(plan_.band, width);
    r.strides[1] -= 1;  // which makes the band look dense
    add(lead(), 1, r.h(), 0, panel(0).v.block(row, done, width, width), Part::lower);
    fill(lead(), columns, 0);
  }

  // Adds a factored strip's columns to the panel's T and W.
  void extend_panel(int side, Index row, Index done) {
    const Index width = std::min(plan_.band, plan_.order - row);
    const Panel& mine = panel(side);
    const Panel& theirs = panel(opposite(side));
    const auto part = [&](const Matrix& factor, Index top, Index count) {
      return factor.block(top, 0, plan_.order, count);
    };
    const Matrix t = t_[side].block(done, done, width, width);
    const int owner = plan_.team.owner(row / plan_.block);
    plan_.team.broadcast(mine.v.block(row, done, plan_.order, width), owner);
    plan_.team.broadcast(t, owner);
    const Index top = row + kept_[side].offset;
    if (top >= plan_.order) return;

    // The panel's T gains the columns -T (V^H v) t.
    const Matrix v = mine.v.block(top, done, plan_.order, width);
    const Matrix along_v = small_[0].reshaped(done, width);
    gemm(lead(), 1, part(mine.v, top, done).h(), v, 0, along_v);
    if (wants_vectors()) {
      const Matrix product = small_[1].reshaped(done, width);
      gemm(lead(), 1, along_v, t, 0, product);
      gemm(lead(), -1, t_[side].block(0, 0, done, done), product, 0,
           t_[side].block(0, done, done, width));
    }
    const Index below = row + width;
    if (below == plan_.order) return;

    // w = (A - V W^H - W' V'^H)^H v t
    const Index other_done = done_opposite(side, row, done);
    const Matrix along_w = small_[1].reshaped(other_done, width);
    const Matrix w = mine.w.block(below, done, plan_.order, width);
    const Matrix y = holders_[0].y.row_range(below);
    multiply_strip(side, top, done, mine.w.block(top, done, plan_.order, width));
    gemm(lead(), 1, part(theirs.w, top, other_done).h(), v, 0, along_w);
    gemm(lead(), -1, part(mine.w, below, done), along_v, 1, y);
    gemm(lead(), -1, part(theirs.v, below, other_done), along_w, 1, y);
    gemm(lead(), 1, y, t, 0, w);
    if (plan_.sides == 2) return;

    // The strip acts from both sides at once, so w loses v (t^H v^H w) / 2.
    const Matrix form = small_[0].reshaped(width, width);
    const Matrix weighted = small_[1].reshaped(width, width);
    gemm(lead(), 1, v.h(), w, 0, form);
    gemm(lead(), 1, t.h(), form, 0, weighted);
    gemm(lead(), -0.5, v, weighted, 1, w);
  }

  const Plan& plan_;
  std::span<const Reflectors> kept_;
  std::vector<Holder> holders_;
  std::vector<Block> blocks_;
  Matrix headed_v_;  // the lead's V of the right side, with a band of spare rows above it
  Matrix relay_;     // without peers, so that a panel for several devices leaves the lead once
  std::array<Matrix, 2> t_;
  Matrix workspace_;
  std::array<Matrix, 2> small_;
};

}  // namespace

void reduce_to_band(const Plan& plan, std::span<const Reflectors> sides, const Matrix& band) {
  const Scope scope(plan.lead());
  fill(plan.lead(), band, 0);
  Reduction reduction(plan, sides);
  reduction.load();
  plan.lead().session().repeat(ceil_div(plan.order, plan.panel), [&](Index panel) {
    reduction.reduce_panel(panel * plan.panel, band);
  });
  gather_on_first_rank(plan, band);
}

}  // namespace einfold::linalg::two_stage
