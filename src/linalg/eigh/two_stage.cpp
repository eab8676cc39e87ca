#include "linalg/eigh/two_stage.h"

#include "device/gpu/card.h"
#include "linalg/eigh/tridiagonal.h"
#include "linalg/no_solver.h"

namespace einfold::linalg::two_stage {
namespace {

// Ranks load the matrix here, into the blocks that will hold the first stage's reflectors.
Reflectors make_room_for_reflectors(const Plan& plan, const Hermitian& a, bool for_vectors) {
  Team& team = plan.team;
  if (team.is_alone() && !for_vectors) return {};
  const Index n = plan.order;
  const auto allocate = [&](Index rows, Index columns) {
    return plan.keeps_reflectors ? plan.allocate(plan.lead(), rows, columns)
                                 : team.session().allocate_home(plan.dtype, rows, columns);
  };
  const auto add_triangle = [&](std::vector<Matrix>& blocks) {
    const Matrix dealt = team.is_alone() ? Matrix{}
                                         : team.deal_blocks(plan.dtype, n, n, plan.block,
                                                            BlockRows::from_diagonal, team.line());
    for (Index j = 0; j < n; j += plan.block) {
      const Matrix block = team.is_alone() ? allocate(n - j, std::min(plan.block, n - j))
                                           : dealt.block(j, j, n, plan.block);
      blocks.push_back(team.owns(j / plan.block) ? own(block) : block);
    }
    return dealt;
  };
  Reflectors reflectors{{}, allocate(plan.panel, round_up(n, plan.panel)), {}};
  const Matrix lower = add_triangle(reflectors.to_band);
  if (!team.is_alone()) a.load(plan.lead(), 0, lower);
  if (for_vectors) add_triangle(reflectors.to_tridiagonal);
  return reflectors;
}

Tridiagonal tridiagonalize(const Plan& plan, const Hermitian& a, const Reflectors& reflectors) {
  const Scope scope(plan.lead());
  const Matrix band = plan.lead().allocate(plan.dtype, 2 * plan.band, plan.order);
  reduce_to_band(plan, a, band, reflectors);
  return chase_bulges(plan, band, reflectors);
}

// Rank 0 solves and broadcasts. The others solve a zero matrix, only to get the tree's shape.
MergeTree agreed_tree(const Plan& plan, Tridiagonal matrix, bool for_vectors) {
  Team& team = plan.team;
  MergeTree tree = divide_and_conquer(plan, std::move(matrix), for_vectors);
  team.broadcast(tree.values, 0);
  if (!for_vectors) return tree;
  team.broadcast(tree.numbers, 0);
  team.broadcast(tree.nodes, 0);
  team.broadcast(tree.leaves, 0);
  team.broadcast(tree.tables, 0);
  return tree;
}

void make_vectors(const Plan& plan, const MergeTree& tree, const Reflectors& reflectors,
                  Index first, const Matrix& vectors) {
  by_slabs(plan.team, {}, vectors, plan.slabs_for(vectors), [&](std::span<const Slab> made, Index) {
    std::vector<Slab> slabs(made.begin(), made.end());
    for (Slab& slab : slabs) slab.matrix = slab.matrix.at(0, first + slab.first());
    expand(plan, tree, slabs);
    undo_chase(plan, reflectors, slabs);
    undo_reduction(plan, reflectors, slabs);
  });
}

}  // namespace
}  // namespace einfold::linalg::two_stage

namespace einfold::linalg {

// In float64 on an H100, the two stages run at 0.9x the vendor's speed at order 4096, and 2x at
// 8192. Their kernels need fast float64, and gain less from float32 than the vendor's routine does.
bool two_stage_wins(const Machine& machine, DType dtype, Index order) {
  if (gpu::is_portable(machine.devices.front().place)) return order > most_order_for_host;
  const Index least_order = real_type_of(dtype) == DType::float64 ? 4608 : 6144;
  return !machine.is_cpu() && order >= least_order && !gpu::has_slow_float64(machine.rates);
}

std::vector<double> two_stage_eigh(Session& session, const Hermitian& a, Index first,
                                   const Matrix& vectors) {
  using namespace two_stage;
  const Scope scope(session);
  Team& team = a.team != nullptr ? *a.team : session.alone();
  session.note(team.is_alone() ? "two-stage eigh" : "two-stage eigh over ranks");
  const Plan plan = make_plan(team, a.order, a.dtype, a.device, vectors);
  const Reflectors reflectors = make_room_for_reflectors(plan, a, !vectors.empty());
  MergeTree tree = agreed_tree(plan, tridiagonalize(plan, a, reflectors), !vectors.empty());
  if (!vectors.empty()) make_vectors(plan, tree, reflectors, first, vectors);
  return std::move(tree.values);
}

}  // namespace einfold::linalg
