#include "linalg/elimination.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "linalg/resting_blocks.h"
#include "linalg/routines.h"

namespace einfold::linalg {
namespace {

// On an H100, a panel of 512 columns reaches 90% of the best rate. With panels narrower than
// least_panel, or more than most_panels, a run would seem to hang, so such a budget is refused.
constexpr Index best_panel = 512;
constexpr Index least_panel = 2;
constexpr Index most_panels = 256;
constexpr Index most_dealt_blocks = 65536;

// Products of this depth run near a CPU's peak rate. Wider panels keep the other ranks waiting.
constexpr Index best_cpu_panel = 128;

// Each worker gets this many blocks, unless too narrow, so that no worker idles near the end.
constexpr Index blocks_for_balance = 4;
constexpr Index narrow_panel = 32;

// Dealt blocks are so narrow that a worker has room for this many beside them. Resting blocks may
// take two of those, and are not worth keeping if they would be narrower than least_resting_block.
constexpr Index panels_in_room = 8;
constexpr Index least_resting_block = 8;

// The widths of a panel and of a slab, so that a worker can hold a slab of `rows` by at most
// `columns`, plus either two panels and their products with the slab, or the workspace of
// `routine`.
std::pair<Index, Index> widths_alone(Session& session, Dense routine, DType dtype, Index rows,
                                     Index columns) {
  const Worker& worker = session.worker();
  // 2% of the memory is left for vectors and for alignment.
  const Index room = (worker.available() - (4 * Stack::alignment)) / size_of(dtype) / 50 * 49;
  const Index panels = worker.is_cpu() ? 3 : 2;  // the CPU reserves a panel for later homes
  const Index products = routine == Dense::geqrf ? 2 : 0;
  const auto slab_beside = [&](Index width) {
    return (room - (width * ((panels * rows) + (4 * width)))) / (rows + (products * width) + 2);
  };
  const Index least = std::max(least_panel, std::min(rows, columns) / most_panels);
  Index panel = std::clamp<Index>(rows, 1, best_panel);
  while (panel > least && slab_beside(panel) < std::min(4 * panel, columns)) panel /= 2;
  const Index share = round_up(ceil_div(columns, session.worker_count()), panel);
  Index slab = std::clamp(round_down(slab_beside(panel), panel), panel, std::max(share, panel));
  const auto leaves_workspace = [&] {
    const Index workspace = worker.workspace_bytes(routine, dtype, rows, slab) / size_of(dtype);
    return workspace + (rows * (slab + ((panels - 2) * panel))) + slab <= room;
  };
  while (routine != Dense::potrf && slab > least && !leaves_workspace()) {
    if (slab == panel) panel /= 2;
    slab = std::max(round_down(slab * 7 / 8, panel), panel);
  }
  return {panel, slab};
}

Index dealt_width(const Team& team, const Resources& terms, Index workers, DType dtype, Index rows,
                  Index columns) {
  const Index balanced =
      std::max(columns / blocks_for_balance / workers,
               std::min(narrow_panel, ceil_div(columns, team.is_alone() ? workers : team.size())));
  const Index fitting =
      std::max({terms.room / size_of(dtype) / rows / panels_in_room,
                std::min(rows, columns) / most_panels, columns / most_dealt_blocks});
  const Index most = std::min({terms.has_gpus ? best_panel : best_cpu_panel, balanced, fitting,
                               most_getrf_elements / rows});
  return static_cast<Index>(std::bit_floor(static_cast<size_t>(std::max<Index>(most, 1))));
}

}  // namespace

void with_best_blocks(Session& session, const Matrix& a,
                      const std::function<void(Blocks)>& eliminate) {
  if (a.is_sharded()) return eliminate(Blocks::on_ranks);
  if (session.worker_count() == 1 || !session.attempt([&] { eliminate(Blocks::on_gpus); }))
    eliminate(Blocks::streamed);
}

Elimination::Elimination(Session& session, const Input& a, DType dtype, Dense routine,
                         Blocks blocks)
    : session_(session),
      team_(session.team_of(a.matrix)),
      a_(a.with(a.matrix.at(0, 0))),
      dtype_(dtype),
      routine_(routine),
      blocks_(blocks == Blocks::on_ranks && team_.is_alone() ? Blocks::streamed : blocks) {
  if (streams()) return;
  const Index rows = a.matrix.rows();
  const Index columns = a.matrix.columns();
  const BlockRows kept = routine == Dense::potrf ? BlockRows::from_diagonal : BlockRows::all;
  if (blocks == Blocks::on_gpus) {
    const Resources terms{.room = room_beside_blocks(session, dtype, rows, columns, kept),
                          .has_gpus = true};
    panel_ = block_ = dealt_width(team_, terms, workers_across(), dtype, rows, columns);
    if (block_ < least_resting_block) throw Shortage(Tier::device, "blocks are too narrow.", 0, 0);
    dealt_ = rest_blocks(session, dtype, rows, columns, block_, kept,
                         (panels_in_room - 2) * block_ * rows * size_of(dtype));
    return;
  }
  // LU's pivot rows pass down a column of ranks twice: to be collected, and to be broadcast.
  grid_ = routine == Dense::geqrf ? team_.line() : team_.grid(routine == Dense::getrf ? 2 : 1);
  panel_ = block_ = dealt_width(team_, team_.terms(), workers_across(), dtype, rows, columns);
  // On a grid, LU's owner holds a whole panel beside its own part, so a line needs less room.
  const bool is_cramped =
      routine == Dense::getrf && team_.terms().room / size_of(dtype) / rows < block_;
  if (is_cramped || ceil_div(rows, block_) < grid_.rows) grid_ = team_.line();
  if (grid_.rows > 1) {
    grid_.tile_rows = block_;
    headroom_ = routine == Dense::getrf ? block_ : 0;
  }
  a_.matrix = dealt_ = team_.deal_blocks(dtype, rows, columns, block_, kept, grid_, headroom_);
  team_.move(a.matrix, a_.matrix);
}

void Elimination::note(std::string_view method) const {
  session_.note(streams() ? concat("streamed ", method)
                          : concat(method, team_.is_alone() ? " over GPUs" : " over ranks"));
}

void Elimination::choose_widths(Index columns) {
  if (!streams()) return;
  std::tie(panel_, block_) = widths_alone(session_, routine_, dtype_, a_.matrix.rows(), columns);
}

Index Elimination::room_beside_panels() const {
  const Index rows = a_.matrix.rows();
  const Index elements = panel_ * ((9 * rows / 4) + (6 * std::min(panel_, rows)));
  const Index room = team_.is_alone() ? session_.least_available() : team_.terms().room;
  return room - (elements * size_of(dtype_)) - (rows * size_of(DType::int64)) -
         (12 * Stack::alignment);
}

SlabPlan Elimination::slabs_for(const Matrix& result) const {
  if (streams()) return {block_};
  const Index rows = headroom_ + grid_.most_rows(result.rows());
  const Index column_bytes = (rows + (2 * panel_) + 1) * size_of(dtype_);
  const Index most = std::max(room_beside_panels() / column_bytes, panel_);
  const Index slabs = round_up(ceil_div(result.columns(), most), workers_across());
  return {.width = ceil_div(result.columns(), slabs), .grid = &grid_, .headroom = headroom_};
}

void Elimination::eliminate() {
  const Index columns = a_.matrix.columns();
  const Index rows = headroom_ + grid_.most_rows(a_.matrix.rows());
  const Index bytes = round_up(rows * block_ * size_of(dtype_), Stack::alignment);
  Index round = blocks_ == Blocks::on_gpus ? columns : block_;
  if (!team_.is_alone())
    round *= workers_across() * std::max<Index>(room_beside_panels() / bytes, 1);
  session_.repeat(ceil_div(columns, round), [&](Index number) {
    run_round(number, {number * round, std::min((number + 1) * round, columns)});
  });
}

Matrix Elimination::load(Worker& worker, const Matrix& block) const {
  const Matrix home = own(block);
  Matrix tile = home;
  if (blocks_ == Blocks::on_gpus) {
    tile = own(dealt_.block(block.row(), block.column(), block.rows(), block.columns()));
  } else if (streams() || !worker.holds(home)) {
    const Index rows = headroom_ + home.rows();
    tile = Slots(worker, dtype_, rows * home.columns(), 1, row_major_)
               .next(rows, home.columns())
               .row_range(headroom_);
  }
  a_.with(home).load(worker, tile);
  return tile.at(grid_.local_row(block.row()), block.column());
}

void Elimination::run_round(Index number, Span columns) {
  const Scope scope(session_);
  std::vector<Slab> slabs;
  for (Index j = columns.begin; j < columns.end; j += block_) {
    if (!grid_.has_block(j / block_)) continue;
    Worker& worker = blocks_ == Blocks::on_gpus
                         ? worker_near(session_, own(dealt_.column_range(j, block_)))
                         : session_.worker(streams() ? number : std::ssize(slabs));
    slabs.push_back({&worker, load(worker, a_.matrix.block(top_of(j), j, size_limit, block_))});
  }
  std::span<const Slab> rest = slabs;
  Index unfactored = columns.begin;
  const auto factor_at = [&](Index column) {
    if (column != unfactored || column >= columns.end) return;
    const Scope step(session_);
    const bool is_own = !rest.empty() && rest.front().first() == column;
    factor(column, is_own ? rest.front() : Slab{});
    unfactored += block_;
    if (!is_own) return;
    factored_ = rest.front();
    rest = rest.subspan(1);
  };
  // Other workers wait for the next panel, which travels while the GPUs update the other blocks. A
  // collective factor() would instead keep a CPU from those blocks, and LU from its next pivots.
  const bool looks_ahead =
      !streams() && (grid_.rows == 1 || (routine_ == Dense::potrf && team_.terms().has_gpus));
  const auto apply_panel = [&](Index column) {
    deliver(column, std::max(column + panel_, columns.begin), rest);
    for (const Slab& slab : std::span(rest)) {
      apply(slab);
      if (looks_ahead && slab.first() == column + panel_) factor_at(slab.first());
    }
  };
  std::optional<Scope> feeds(session_);
  open_feeds(slabs, columns.begin);
  const Index end = std::min(round_down(columns.end - 1, block_), a_.matrix.rows());
  session_.repeat(ceil_div(std::min(columns.begin, end), panel_),
                  [&](Index step) { apply_panel(step * panel_); });
  for (Index column = columns.begin; column < end; column += panel_) {
    factor_at(column);
    apply_panel(column);
  }
  if (routine_ != Dense::potrf) feeds.reset();  // the workspace for a wide block needs their room
  while (unfactored < columns.end) factor_at(unfactored);
  factored_ = {};
}

// Each block has its own status on a worker, so that no routine waits for an earlier one's copy.
PivotLog::PivotLog(Team& team, const Grid& grid, Index columns, Index width)
    : team_(team),
      grid_(grid),
      width_(width),
      recorded_(team.session().host().allocate(DType::int32, ceil_div(columns, width))) {
  for (int number = 0; number < team.session().worker_count(); ++number) {
    on_workers_.push_back(team.session().worker(number).allocate(DType::int32, recorded_.rows()));
  }
}

Matrix PivotLog::status(const Worker& worker, Index column) const {
  return on_workers_[worker.number()].row_range(column / width_, 1);
}

void PivotLog::record(Worker& worker, Index column) const {
  worker.copy(status(worker, column), recorded_.row_range(column / width_, 1));
}

Index PivotLog::failure_before(Index column) const {
  const Matrix before = recorded_.row_range(0, ceil_div(column, width_));
  const auto codes = team_.session().host().fetch<Index>(before, DType::int64);
  Index pivot = size_limit;
  for (Index block = 0; block < before.rows() && pivot == size_limit; ++block) {
    const bool is_own = grid_.owner(block) == team_.rank();
    if (is_own && codes[block] != 0) pivot = (block * width_) + codes[block];
  }
  pivot = team_.least(pivot);
  return pivot == size_limit ? 0 : pivot;
}

}  // namespace einfold::linalg
