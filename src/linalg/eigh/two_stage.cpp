#include "linalg/eigh/two_stage.h"

#include "linalg/eigh/tridiagonal.h"
#include "linalg/no_solver.h"
#include "linalg/tiles.h"

namespace einfold::linalg::two_stage {
namespace {

Reflectors make_room_for_reflectors(const Plan& plan) {
  const auto allocate = [&](Index rows, Index columns) {
    return plan.keeps_reflectors ? plan.allocate(plan.lead(), rows, columns)
                                 : plan.lead().session().allocate_home(plan.dtype, rows, columns);
  };
  Reflectors reflectors;
  reflectors.factors = allocate(plan.panel, round_up(plan.order, plan.panel));
  for (auto* triangle : {&reflectors.to_band, &reflectors.to_tridiagonal}) {
    for (Index number = 0; number < plan.block_count(); ++number) {
      triangle->push_back(allocate(plan.block_rows(number), plan.block_columns(number)));
    }
  }
  return reflectors;
}

Tridiagonal tridiagonalize(const Plan& plan, const Hermitian& a, const Reflectors& reflectors) {
  const Scope scope(plan.lead());
  const Matrix band = plan.lead().allocate(plan.dtype, 2 * plan.band, plan.order);
  reduce_to_band(plan, a, band, reflectors);
  return chase_bulges(plan, band, reflectors);
}

void make_vectors(const Plan& plan, const MergeTree& tree, const Reflectors& reflectors,
                  Index first, const Matrix& vectors) {
  const bool in_place = is_ready(plan.lead(), vectors, plan.dtype);
  const Index width = plan.slab_columns(vectors.columns, plan.lead().available(), in_place);
  const Index together = width * count_of(plan.workers);
  plan.lead().session().repeat(
      ceil_div(vectors.columns, together),
      [&](Index round) {
        const Scope scope(plan.lead());
        std::vector<Slab> slabs;
        Index done = round * together;
        for (Worker* worker : plan.workers) {
          const Matrix home = vectors.column_range(done, width);
          if (home.empty()) break;
          const Matrix room = in_place ? home : plan.allocate(*worker, home.rows, home.columns);
          slabs.push_back({worker, room, first + done});
          done += home.columns;
        }
        expand(plan, tree, slabs);
        undo_chase(plan, reflectors, slabs);
        undo_reduction(plan, reflectors, slabs);
        for (const Slab& slab : slabs) {
          slab.worker->copy(slab.columns, vectors.column_range(slab.first - first, width));
        }
      },
      true);
}

}  // namespace
}  // namespace einfold::linalg::two_stage

namespace einfold::linalg {

// In float64 on an H100, the two stages run at 0.9x the vendor's speed at order 4096, and 2x at
// 8192. Their kernels need fast float64, and gain less from float32 than the vendor's routine does.
bool two_stage_wins(const Machine& machine, DType dtype, Index order) {
  if (gpu::is_portable(machine.devices.front().place)) return order > most_order_for_host;
  const Index least_order = real_type_of(dtype) == DType::float64 ? 4608 : 6144;
  return !machine.is_cpu() && order >= least_order &&
         4 * machine.rates.float64_flops >= machine.rates.float32_flops;
}

std::vector<double> two_stage_eigh(Session& session, const Hermitian& a, Index first,
                                   const Matrix& vectors) {
  using namespace two_stage;
  const Scope scope(session);
  session.note("two-stage eigh");
  const Plan plan = make_plan(session, a.order, a.dtype, a.device, vectors);
  const Reflectors reflectors = vectors.empty() ? Reflectors{} : make_room_for_reflectors(plan);
  MergeTree tree = divide_and_conquer(plan, tridiagonalize(plan, a, reflectors), !vectors.empty());
  if (!vectors.empty()) make_vectors(plan, tree, reflectors, first, vectors);
  return std::move(tree.values);
}

}  // namespace einfold::linalg
