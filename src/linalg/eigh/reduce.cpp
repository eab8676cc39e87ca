// Reduction to band form, with two levels of blocking. Narrow strips are factored one at a time,
// but A is updated only once per wide panel. Between updates the true matrix is A - V W^H - W V^H.
#include <algorithm>

#include "base/eigh_sizes.h"
#include "linalg/eigh/band.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg::two_stage {
namespace {

// A worker that holds blocks of the matrix. v, w and y use the whole matrix's row numbers.
struct Holder {
  Worker* worker;
  Matrix v, w;  // the panel so far
  Matrix y;     // this worker's share of A times the latest strip of V
  std::optional<Slots> slots{};
};

// A block of columns, kept in its holder's memory or streamed there. The diagonal square at its top
// stores both triangles.
struct Block {
  Matrix matrix;
  Index first;
  size_t holder;
};

class Reduction {
 public:
  Reduction(const Plan& plan, const Reflectors& reflectors) : plan_(plan), kept_(reflectors) {
    add_worker(plan.lead());
    t_ = lead().allocate(plan.dtype, plan.panel, plan.panel);
    const Index workspace = panel_workspace(plan.order, plan.band, plan.is_complex());
    workspace_ = lead().allocate(DType::uint8, workspace);
    for (Matrix& each : small_) each = lead().allocate(plan.dtype, plan.panel, plan.band);
    place_blocks();
  }

  void load(const Hermitian& a) {
    for_each_block(0, Use::write, [&](Holder& holder, Index first, const Matrix& tile) {
      plan_.team.is_alone() ? a.load(*holder.worker, first, tile)
                            : holder.worker->copy(kept_.to_band[first / plan_.block], tile);
      mirror_lower(*holder.worker, tile.row_range(0, tile.columns()));
    });
  }

  void reduce_panel(Index first, const Matrix& band) {
    const Index width = std::min(plan_.panel, plan_.order - first);
    const Block& block = blocks_[first / plan_.block];
    const Index at = first - block.first;
    const Matrix v = holders_[0].v.block(first, 0, plan_.order, width);
    if (owns(first)) lead().copy(block.matrix.block(at, at, v.rows(), width), v);
    if (wants_vectors()) fill(lead(), t_, 0);
    for (Index done = 0; done < width; done += plan_.band) reduce_strip(first, done, band);

    if (wants_vectors()) {
      fill(lead(), v.row_range(0, width), 0, Part::above);
      if (owns(first))
        lead().copy(v, kept_.to_band[first / plan_.block].block(at, at, v.rows(), width));
      lead().copy(t_, kept_.factors.column_range(first, plan_.panel));
    }
    if (first + width == plan_.order) return;
    share(&Holder::v, first + width, 0, width);
    share(&Holder::w, first + width, 0, width);
    for_each_block(first + width, Use::update, [&](Holder& holder, Index row, const Matrix& tile) {
      for (const auto& [left, right] :
           {std::tie(holder.v, holder.w), std::tie(holder.w, holder.v)}) {
        gemm(*holder.worker, -1, left.row_range(row), right.row_range(row, tile.columns()).h(), 1,
             tile);
      }
    });
  }

 private:
  Worker& lead() const { return plan_.lead(); }
  bool owns(Index column) const { return plan_.team.owns(column / plan_.block); }
  bool wants_vectors() const { return !kept_.to_band.empty(); }

  void add_worker(Worker& worker) {
    const auto columns = [&](Index count) { return plan_.allocate(worker, plan_.order, count); };
    holders_.push_back({&worker, columns(plan_.panel), columns(plan_.panel), columns(plan_.band)});
  }

  // The last blocks are read most often, so they get device memory first. A matrix that fits one
  // device uses no others, since copying each strip to them would cost more than it saves.
  void place_blocks() {
    Session& session = lead().session();
    const bool in_place = wants_vectors() && lead().holds(kept_.to_band.back());
    if (!(wants_vectors() && plan_.keeps_reflectors) &&
        (in_place || plan_.team.size() > 1 || plan_.triangle_bytes() > lead().available())) {
      for (size_t i = 1; i < plan_.workers.size(); ++i) add_worker(*plan_.workers[i]);
      for (Holder& holder : holders_) {
        holder.slots.emplace(*holder.worker, plan_.dtype, plan_.order * plan_.block_columns(0));
      }
    }
    if (holders_.size() > 2 && session.machine().peer_bandwidth == 0)
      relay_ = session.allocate_home(plan_.dtype, plan_.order, plan_.panel);
    for (Index number = plan_.block_count() - 1; number >= 0; --number) {
      const size_t holder = number / plan_.team.size() % holders_.size();
      Worker& worker = *holders_[holder].worker;
      const Index rows = plan_.block_rows(number);
      const Index columns = plan_.block_columns(number);
      const bool is_there = wants_vectors() && worker.holds(kept_.to_band[number]);
      std::optional<Matrix> matrix;
      if (!is_there && plan_.team.owns(number))
        matrix = worker.rest(plan_.dtype, round_up(rows, plan_.padding), columns);
      if (!matrix) {
        matrix = wants_vectors() ? kept_.to_band[number]
                                 : session.allocate_home(plan_.dtype, rows, columns);
      }
      blocks_.push_back({matrix->row_range(0, rows), number * plan_.block, holder});
    }
    std::ranges::reverse(blocks_);
  }

  // Calls visit(holder, row, tile) for the part of each block past row and column `from`.
  template <class Visit>
  void for_each_block(Index from, Use use, const Visit& visit) {
    for (const Block& block : std::span(blocks_).subspan(from / plan_.block)) {
      if (!owns(block.first)) continue;
      Holder& holder = holders_[block.holder];
      const Index at = std::max<Index>(from - block.first, 0);
      const Matrix home = block.matrix.from(at, at);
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
  void share(Matrix Holder::* panel, Index row, Index column, Index count) {
    if (holders_.size() == 1) return;
    const auto part = [&](const Holder& holder) {
      return (holder.*panel).block(row, column, plan_.order, count);
    };
    const Matrix between =
        relay_.empty() ? part(holders_[0]) : relay_.reshaped(plan_.order - row, count);
    lead().copy(part(holders_[0]), between);
    for (const Holder& holder : std::span(holders_).subspan(1)) {
      holder.worker->copy(between, part(holder));
    }
  }

  // Sets the lead worker's y = A v from `row` on, with A as last updated. `spare` has y's shape.
  void multiply_strip(Index row, Index column, const Matrix& spare) {
    share(&Holder::v, row, column, plan_.band);
    for (const Holder& holder : holders_) fill(*holder.worker, holder.y.row_range(row), 0);
    for_each_block(row, Use::read, [&](Holder& holder, Index first, const Matrix& tile) {
      const Matrix v = holder.v.block(first, column, tile.rows(), plan_.band);
      const Matrix y = holder.y.row_range(first);
      const Index width = tile.columns();
      gemm(*holder.worker, 1, tile, v.row_range(0, width), 1, y);
      gemm(*holder.worker, 1, tile.row_range(width).h(), v.row_range(width), 1,
           y.row_range(0, width));
    });
    for (const Holder& holder : std::span(holders_).subspan(1)) {
      lead().copy(holder.y.row_range(row), spare);
      add(lead(), 1, spare, 1, holders_[0].y.row_range(row));
    }
    plan_.team.sum(holders_[0].y.row_range(row));
  }

  // Reduces the strip that starts `done` columns into the panel at column `first`.
  void reduce_strip(Index first, Index done, const Matrix& band) {
    const Holder& own = holders_[0];
    const Index row = first + done;
    const Index width = std::min(plan_.band, plan_.order - row);
    const Matrix strip = own.v.block(row, done, plan_.order, width);
    const Matrix t = t_.block(done, done, width, width);
    Matrix old_v = own.v.block(row, 0, plan_.order, done);
    Matrix old_w = own.w.block(row, 0, plan_.order, done);
    if (owns(first)) {
      gemm(lead(), -1, old_v, old_w.row_range(0, width).h(), 1, strip);
      gemm(lead(), -1, old_w, old_v.row_range(0, width).h(), 1, strip);
      lead().run(
          {Dense::band_panel},
          {written(strip), written(band.column_range(row, width)), written(t), written(workspace_)},
          2.0 * static_cast<double>(strip.elements() * width));
    }
    plan_.team.broadcast(strip, plan_.team.owner(first / plan_.block));
    plan_.team.broadcast(t, plan_.team.owner(first / plan_.block));
    if (strip.rows() == width) return;

    // y = (A - V W^H - W V^H) v
    const Matrix v = strip.row_range(width);
    const Matrix w = own.w.block(row + width, done, plan_.order, width);
    const Matrix y = own.y.row_range(row + width);
    old_v = old_v.row_range(width);
    old_w = old_w.row_range(width);
    multiply_strip(row + width, done, w);
    const Matrix along_v = small_[0].reshaped(done, width);
    const Matrix along_w = small_[1].reshaped(done, width);
    gemm(lead(), 1, old_v.h(), v, 0, along_v);
    gemm(lead(), 1, old_w.h(), v, 0, along_w);
    gemm(lead(), -1, old_w, along_v, 1, y);
    gemm(lead(), -1, old_v, along_w, 1, y);

    // The panel's T gains the columns -T (V^H v) t.
    if (wants_vectors()) {
      gemm(lead(), 1, along_v, t, 0, along_w);
      gemm(lead(), -1, t_.block(0, 0, done, done), along_w, 0, t_.block(0, done, done, width));
    }

    // w = y t - v (t^H v^H y t) / 2
    const Matrix form = small_[0].reshaped(width, width);
    const Matrix weighted = small_[1].reshaped(width, width);
    gemm(lead(), 1, y, t, 0, w);
    gemm(lead(), 1, v.h(), w, 0, form);
    gemm(lead(), 1, t.h(), form, 0, weighted);
    gemm(lead(), -0.5, v, weighted, 1, w);
  }

  const Plan& plan_;
  const Reflectors& kept_;
  std::vector<Holder> holders_;
  std::vector<Block> blocks_;
  Matrix relay_;  // without peers, so that a panel for several devices leaves the lead once
  Matrix t_;
  Matrix workspace_;
  std::array<Matrix, 2> small_;
};

}  // namespace

void reduce_to_band(const Plan& plan, const Hermitian& a, const Matrix& band,
                    const Reflectors& reflectors) {
  const Scope scope(plan.lead());
  fill(plan.lead(), band, 0);
  Reduction reduction(plan, reflectors);
  reduction.load(a);
  plan.lead().session().repeat(ceil_div(plan.order, plan.panel), [&](Index panel) {
    reduction.reduce_panel(panel * plan.panel, band);
  });
  gather_on_first_rank(plan, band);
}

}  // namespace einfold::linalg::two_stage
