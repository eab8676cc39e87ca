#include "linalg/slabs.h"

#include "linalg/routines.h"

namespace einfold::linalg {

void set_identity(const Slab& slab) {
  fill(*slab.worker, slab.matrix, 0);
  fill(*slab.worker, slab.matrix.row_range(slab.first()).diagonal(), 1);
}

Feed::Feed(Team& team, std::span<const Slab> slabs, DType dtype, Index elements, bool row_major)
    : team_(team), dtype_(dtype), row_major_(row_major), receivers_(team.session().worker_count()) {
  Session& session = team.session();
  if (!team.is_alone() && session.machine().is_cpu()) {
    landings_ = {session.host().allocate(dtype, elements)};
    return;
  }
  // A GPU may still be loading from one buffer while the next message arrives.
  while (!team.is_alone() && landings_.size() < 2) {
    landings_.push_back(session.allocate_home(dtype, elements, 1));
  }
  for (const Slab& slab : slabs) {
    std::optional<Slots>& slots = receivers_[slab.worker->number()].slots;
    if (!slots) slots.emplace(*slab.worker, dtype, elements, 2, row_major);
  }
}

void Feed::deliver(const Matrix& home, Index block) {
  for (Receiver& receiver : receivers_) receiver.loaded.reset();
  latest_ = home;
  if (team_.is_alone()) return;
  Session& session = team_.session();
  latest_ = landings_[deliveries_++ % landings_.size()].reshaped(home.rows(), home.columns());
  if (team_.owns(block)) {
    if (!session.machine().is_cpu() || session.host().holds(own(home))) latest_ = own(home);
    session.host().copy(own(home), latest_);
  }
  team_.broadcast(latest_, team_.owner(block));
  latest_ = latest_.at(home.row(), home.column());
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
  const Index rows = result.rows();
  const Index round = plan.width * (plan.only != nullptr ? 1 : team.worker_count());
  const Index rounds = ceil_div(result.columns(), round);
  const auto run_round = [&](Index step) {
    const Scope scope(session);
    const Index begin = (plan.is_backward ? rounds - 1 - step : step) * round;
    const Matrix target = result.column_range(begin, round);
    std::vector<Slab> slabs;
    Shards staged{.patch_columns = plan.width};  // messages come and go by way of these homes
    for (Index j = team.rank() * plan.width; j < target.columns(); j += team.size() * plan.width) {
      Worker& worker = plan.only != nullptr ? *plan.only : session.worker(std::ssize(slabs));
      Matrix slab = target.column_range(j, plan.width);
      if (!plan.in_place) {
        slab = worker.allocate(slab.dtype, round_up(rows, plan.padding), slab.columns())
                   .row_range(0, rows);
      }
      slabs.push_back({&worker, slab.at(0, begin + j)});
      if (team.is_alone()) continue;
      if (!worker.is_cpu()) slab = session.allocate_home(slab.dtype, rows, slab.columns());
      staged.patches.push_back(slab.at(0, j));
    }
    const auto part_for = [&](const Slab& slab, const Matrix& homes) {
      return own(homes.column_range(slab.first() - begin, plan.width));
    };
    const Matrix homes =
        team.is_alone() ? target : team.sharded(result.dtype, rows, target.columns(), staged);
    if (!start.empty()) {
      const Matrix source = team.is_alone() ? start.column_range(begin, round) : homes;
      team.move(start.column_range(begin, round), source);
      for (const Slab& slab : slabs) slab.worker->copy(part_for(slab, source), slab.matrix);
    }
    work(slabs, begin + target.columns());
    for (const Slab& slab : slabs) slab.worker->copy(slab.matrix, part_for(slab, homes));
    team.move(homes, target);
  };
  session.repeat(rounds, run_round, !plan.is_backward);
}

}  // namespace einfold::linalg
