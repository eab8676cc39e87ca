#include "linalg/eigh/two_stage.h"

#include "device/gpu/card.h"
#include "linalg/eigh/tridiagonal.h"
#include "linalg/no_solver.h"

namespace einfold::linalg::two_stage {

// The slabs are those of all the columns, so that the run takes no more memory than its dry run.
void make_vectors(const Plan& plan, const MergeTree& tree, const Reflectors& reflectors,
                  Index first, const Matrix& vectors, Index needed) {
  const Matrix home = vectors.conjugated ? vectors.conj() : vectors;
  const SlabPlan slab_plan = plan.slabs_for(home);
  const Index end = first + needed;
  const auto make = [&](std::span<const Slab> made, Index) {
    std::vector<Slab> slabs(made.begin(), made.end());
    for (Slab& slab : slabs) slab.matrix = slab.matrix.at(0, first + slab.first());
    expand(plan, tree, slabs, end);
    for (Slab& slab : slabs) slab.matrix = slab.matrix.column_range(0, end - slab.first());
    apply_chase(plan, reflectors, slabs, Way::back);
    apply_reduction(plan, reflectors, slabs, Way::back);
    for (const auto& [worker, x] : slabs) {
      if (vectors.conjugated) add(*worker, 1, x.conj(), 0, x);
    }
  };
  by_slabs(plan.team, {}, home.column_range(0, round_up(needed, slab_plan.width)), slab_plan, make);
}

}  // namespace einfold::linalg::two_stage

namespace einfold::linalg {

Load load_of(const Input& a) {
  return [a](Worker& worker, Index at, const Matrix& block) {
    a.with(a.matrix.block(at, at, block.rows(), block.columns())).load(worker, block);
  };
}

Hermitian hermitian_of(Session& session, const Input& a, DType dtype) {
  return {a.matrix.rows(), dtype, a.matrix.storage.device, load_of(a), &session.team_of(a.matrix)};
}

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
  const Reflectors reflectors = make_room_for_reflectors(plan, a.load, vectors.empty() ? 0 : 2);
  MergeTree tree = agreed_tree(plan, condense(plan, {&reflectors, 1}), !vectors.empty());
  if (!vectors.empty()) make_vectors(plan, tree, reflectors, first, vectors, vectors.columns());
  return std::move(tree.values);
}

}  // namespace einfold::linalg
