#include "linalg/slabs.h"

#include "linalg/routines.h"

namespace einfold::linalg {
namespace {

// Makes a slab the identity's columns at its place.
void set_identity(const Slab& slab, const Grid& grid) {
  fill(*slab.worker, slab.matrix, 0);
  const Index end = slab.first() + slab.matrix.columns();
  for (Index j = slab.first(), count = 0; j < end; j += count) {
    count = std::min(grid.tile_rows - (j % grid.tile_rows), end - j);
    if (!grid.has_row(j)) continue;
    const Matrix square = slab.matrix.block(grid.local_row(j), j - slab.first(), count, count);
    fill(*slab.worker, square.diagonal(), 1);
  }
}

}  // namespace

Feed::Feed(Team& team, std::span<const Slab> slabs, DType dtype, Index elements, bool row_major)
    : team_(team), dtype_(dtype), row_major_(row_major), receivers_(team.session().worker_count()) {
  Session& session = team.session();
  if (!team.is_alone() && session.machine().is_cpu()) {
    landings_ = {session.host().allocate(dtype, elements)};
    return;
  }
  // A GPU may still be reading one buffer while the next message arrives.
  const bool lands_on_gpu = team.terms().is_gpu_aware;
  while (!team.is_alone() && landings_.size() < 2) {
    landings_.push_back(lands_on_gpu ? session.worker().allocate(dtype, elements)
                                     : session.allocate_home(dtype, elements, 1));
  }
  for (const Slab& slab : slabs) {
    if (lands_on_gpu && slab.worker->holds(landings_.front())) continue;
    std::optional<Slots>& slots = receivers_[slab.worker->number()].slots;
    if (!slots) slots.emplace(*slab.worker, dtype, elements, 2, row_major);
  }
}

Matrix Feed::next_landing(Index rows, Index columns) {
  return landings_[deliveries_++ % landings_.size()].reshaped(rows, columns);
}

void Feed::deliver(const Matrix& home, Index block, const Slab& resident) {
  for (Receiver& receiver : receivers_) receiver.loaded.reset();
  if (team_.is_alone()) {
    latest_ = own(home);
    return;
  }
  Session& session = team_.session();
  const Grid grid = home.is_sharded() ? home.shards->grid : team_.line();
  const Span rows = grid.local_rows(home.row(), home.rows());
  latest_ = next_landing(rows.size(), home.columns());
  if (grid.has_block(block)) {
    Worker& holder = worker_near(session, latest_);
    if (holder.is_cpu()) {
      if (!session.machine().is_cpu() || holder.holds(own(home))) latest_ = own(home);
      holder.copy(own(home), latest_);
    } else if (resident.worker != nullptr && resident.first() == home.column()) {
      const Matrix panel =
          resident.matrix.block(rows.begin - resident.matrix.row(), 0, rows.size(), home.columns());
      if (holder.holds(panel)) latest_ = panel;
      holder.copy(panel, latest_);
    } else {
      holder.copy(own(home), latest_);
    }
  }
  std::vector<int> ranks = grid.row_from(grid.column_of(block));
  std::erase_if(ranks, [&, root = ranks.front()](int rank) {
    return rank != root && rank % grid.columns >= served_columns_;
  });
  team_.broadcast({&latest_, 1}, ranks);
  latest_ = latest_.at(rows.begin, home.column());
}

void Feed::spread(const Feed& source, const Grid& grid, std::span<const Span> tiles) {
  for (Receiver& receiver : receivers_) receiver.loaded.reset();
  const Matrix& panel = source.latest_;
  Index height = 0;
  for (const Span& tile : tiles) height += tile.size();
  latest_ = next_landing(height, panel.columns());
  std::vector<Matrix> places;
  std::vector<int> roots;
  for (Index top = 0; const Span& tile : tiles) {
    const Matrix& place = places.emplace_back(latest_.row_range(top, tile.size()));
    roots.push_back(grid.rank_at(grid.row_of(tile.begin), grid.column));
    top += tile.size();
    if (!grid.has_row(tile.begin)) continue;
    worker_near(team_.session(), place)
        .copy(panel.row_range(grid.local_row(tile.begin) - panel.row(), tile.size()), place);
  }
  team_.broadcast(places, grid.column_from(0), roots);
}

Matrix Feed::at(Worker& worker) {
  if (is_ready(worker, row_major_ ? latest_.t() : latest_, dtype_)) return latest_;
  auto& [slots, loaded] = receivers_[worker.number()];
  if (!loaded) loaded = slots.value().load(latest_);
  return *loaded;
}

void by_slabs(Team& team, const Matrix& start, const Matrix& result, const SlabPlan& plan,
              const std::function<void(std::span<const Slab>, Index)>& work) {
  Session& session = team.session();
  const Grid grid = plan.grid != nullptr ? *plan.grid : team.line();
  const Index rows = grid.local_row(result.rows());
  const Index round = plan.width * (plan.only != nullptr ? 1 : grid.columns * team.terms().workers);
  const Index rounds = ceil_div(result.columns(), round);
  const auto run_round = [&](Index step) {
    const Scope scope(session);
    const Index begin = (plan.is_backward ? rounds - 1 - step : step) * round;
    const Matrix target = result.column_range(begin, round);
    std::vector<Slab> slabs;
    // Messages come and go by way of these homes.
    Shards staged{.patch_rows = grid.tile_rows, .patch_columns = plan.width, .grid = grid};
    for (Index j = 0; j < target.columns(); j += plan.width) {
      if (!grid.has_block(j / plan.width)) continue;
      Worker& worker = plan.only != nullptr ? *plan.only : session.worker(std::ssize(slabs));
      Matrix slab = target.column_range(j, plan.width);
      if (!plan.in_place) {
        slab =
            worker
                .allocate(slab.dtype, plan.headroom + round_up(rows, plan.padding), slab.columns())
                .row_range(plan.headroom, rows);
      }
      slabs.push_back({&worker, slab.at(0, begin + j)});
      if (team.is_alone()) continue;
      if (!worker.is_cpu()) slab = session.allocate_home(slab.dtype, rows, slab.columns());
      staged.patches.push_back(slab.at(0, j));
    }
    const auto part_for = [&](const Slab& slab, const Matrix& homes) {
      return own(homes.column_range(slab.first() - begin, plan.width));
    };
    const Matrix homes = team.is_alone()
                             ? target
                             : team.sharded(result.dtype, result.rows(), target.columns(), staged);
    for (const Slab& slab : slabs) {
      if (plan.from_identity) set_identity(slab, grid);
    }
    if (const Matrix given = start.column_range(begin, round); !given.empty()) {
      const Matrix source =
          team.is_alone() ? given : homes.block(0, 0, given.rows(), given.columns());
      team.move(given, source);
      for (const Slab& slab : slabs) {
        if (slab.first() >= start.columns()) continue;
        const Matrix part = part_for(slab, source);
        slab.worker->copy(part, slab.matrix.block(0, 0, part.rows(), part.columns()));
      }
    }
    work(slabs, begin + target.columns());
    for (const Slab& slab : slabs) slab.worker->copy(slab.matrix, part_for(slab, homes));
    team.move(homes, target);
  };
  session.repeat(rounds, run_round, !plan.is_backward);
}

}  // namespace einfold::linalg
