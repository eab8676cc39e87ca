// The two-stage eigensolver of linalg/eigh, with its blocks spread over the ranks.
//
// The owner of a block factors its strips, chases its sweeps, and keeps the resulting reflectors.
// Only the band and the merge tree are on every rank. Each worker then computes slabs of
// eigenvectors as the reflectors are broadcast. A decision that depends on rounding is made on one
// rank, and broadcast.
#include <algorithm>
#include <cmath>

#include "base/eigh_sizes.h"
#include "linalg/eigh/tridiagonal.h"
#include "linalg/ranks/columns.h"
#include "linalg/ranks/drivers.h"

namespace einfold::linalg::spmd {
namespace {

using two_stage::power_of_two;

// On each worker, the reduction needs about this many times plan.band whole columns.
constexpr Index bands_in_room = 18;

// A run with more strips would seem to hang, so a budget that small is refused.
constexpr Index most_strips = 256;

// A block is one panel, so that the ranks' shares stay even as the matrix shrinks.
two_stage::Plan plan_for(const Team& team, Index order, DType dtype) {
  two_stage::Plan plan{order, dtype, {}, 0, 0, 0, 0, 1, false};
  for (int number = 0; number < team.session().worker_count(); ++number) {
    plan.workers.push_back(&team.session().worker(number));
  }
  const Index columns = team.terms().room / plan.column_bytes();
  const Index share = order / team.worker_count();
  const Index least = power_of_two(order / most_strips, 2, full_band);
  plan.band = power_of_two(std::min(columns / bands_in_room, share / 4), least, full_band);
  plan.panel = 2 * plan.band;
  if (plan.band == full_band) {
    plan.panel = power_of_two(std::min(columns / 16, share / 8), sweeps_per_pass, 1024);
    plan.padding = 4;
  }
  plan.block = plan.panel;
  const auto side = static_cast<Index>(std::sqrt(std::min(columns, share) * order));
  plan.leaf = power_of_two(std::max(side / 4, 2 * least), 4, 256);
  return plan;
}

class TeamPeers : public two_stage::Peers {
 public:
  TeamPeers(Team& team, const two_stage::Plan& plan) : team_(team), plan_(plan) {
    if (plan.lead().is_cpu()) return;
    relay_ =
        team.session().allocate_home(plan.dtype, 2 * plan.band, std::max(plan.order, plan.band));
  }

  int count() const override { return team_.size(); }
  bool owns(Index block) const override { return team_.owns(block); }

  void share(const Matrix& held, Index block) override {
    const Matrix home = home_for(held);
    if (owns(block)) plan_.lead().finish(held, home);
    team_.broadcast(home, team_.owner(block));
    if (!owns(block)) plan_.lead().copy(home, held);
  }

  void sum(const Matrix& held) override {
    const Matrix home = home_for(held);
    plan_.lead().finish(held, home);
    team_.sum(home);
    plan_.lead().copy(home, held);
  }

  // Allocates the buffers of obtain(), which last until the innermost Scope ends.
  void make_broadcaster() {
    broadcaster_.emplace(team_, plan_.dtype, plan_.order * plan_.block_columns(0));
  }

  Matrix obtain(const Matrix& home, Index block) override {
    return broadcaster_->deliver(home, team_.owner(block));
  }

 private:
  Matrix home_for(const Matrix& held) const {
    return plan_.lead().is_cpu() ? held : relay_.reshaped(held.rows, held.columns);
  }

  Team& team_;
  const two_stage::Plan& plan_;
  Matrix relay_;
  std::optional<Broadcaster> broadcaster_;
};

two_stage::Tridiagonal tridiagonal_of(const two_stage::Plan& plan,
                                      const two_stage::Reflectors& reflectors) {
  const Scope scope(plan.lead());
  const auto load = [&](Worker& worker, Index first, const Matrix& block) {
    worker.copy(reflectors.to_band[first / plan.block], block);
  };
  const Matrix band = plan.lead().allocate(plan.dtype, 2 * plan.band, plan.order);
  reduce_to_band(plan, {plan.order, plan.dtype, {}, load}, band, reflectors);
  return chase_bulges(plan, band, reflectors);
}

// Rank 0 solves and broadcasts. The others solve a zero matrix, only to get the tree's shape.
two_stage::MergeTree agreed_tree(Team& team, const two_stage::Plan& plan,
                                 two_stage::Tridiagonal matrix, bool for_vectors) {
  if (team.rank() > 0) matrix = {std::vector<double>(plan.order), std::vector<double>(plan.order)};
  two_stage::MergeTree tree = divide_and_conquer(plan, std::move(matrix), for_vectors);
  team.broadcast(tree.values, 0);
  if (!for_vectors) return tree;
  team.broadcast(tree.numbers, 0);
  team.broadcast(tree.nodes, 0);
  team.broadcast(tree.leaves, 0);
  team.broadcast(tree.tables, 0);
  return tree;
}

Index vectors_in_slab(const Team& team, two_stage::Plan plan, Index count) {
  plan.workers.resize(1);
  const Index room =
      team.terms().room - (plan.block * plan.column_bytes());  // less the broadcast buffer
  return plan.slab_columns(ceil_div(count, team.worker_count()), room, false);
}

}  // namespace

std::vector<double> eigh(Team& team, Index order, DType dtype,
                         const std::function<void(const Sharded&)>& load, Index first,
                         const Sharded& v) {
  Session& session = team.session();
  const Scope scope(session);
  session.note("two-stage eigh over ranks");
  two_stage::Plan plan = plan_for(team, order, dtype);
  TeamPeers peers(team, plan);
  plan.peers = &peers;

  const Cyclic a(team, dtype, order, order, plan.block, true);
  load(a.whole);
  const double factor = screen(team, a.whole, Part::lower, true);
  const two_stage::Reflectors reflectors{
      a.blocks, session.allocate_home(dtype, plan.panel, round_up(order, plan.panel)),
      Cyclic(team, dtype, order, v.empty() ? 0 : order, plan.block, true).blocks};
  two_stage::MergeTree tree = agreed_tree(team, plan, tridiagonal_of(plan, reflectors), !v.empty());
  if (!v.empty()) {
    peers.make_broadcaster();
    const auto work = [&](std::span<const Slab> own, Index) {
      std::vector<Slab> slabs(own.begin(), own.end());
      for (Slab& slab : slabs) slab.first += first;
      expand(plan, tree, slabs);
      undo_chase(plan, reflectors, slabs);
      undo_reduction(plan, reflectors, slabs);
    };
    by_slabs(team, {}, v, vectors_in_slab(team, plan, v.columns), work);
  }
  for (double& value : tree.values) value /= factor;
  return std::move(tree.values);
}

}  // namespace einfold::linalg::spmd
