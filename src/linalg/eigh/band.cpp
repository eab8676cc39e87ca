#include "linalg/eigh/band.h"

#include "base/eigh_sizes.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg::two_stage {
namespace {

// The size of a buffer for this many columns of stored reflectors.
Index buffer_elements(const Plan& plan, Index columns) {
  return plan.keeps_reflectors ? 0 : plan.order * columns;
}

// The number of elements in the reflectors of `sweeps` sweeps: about the sum of rows - i.
double swept_area(Index rows, Index sweeps) {
  return static_cast<double>(sweeps) * static_cast<double>((2 * rows) - sweeps) / 2;
}

}  // namespace

void gather_on_first_rank(const Plan& plan, const Matrix& columns) {
  Team& team = plan.team;
  if (team.is_alone()) return;
  std::vector<Shipment> sends;
  std::vector<Shipment> receives;
  for (Index number = 0; number < plan.block_count(); ++number) {
    const Matrix block = columns.column_range(number * plan.block, plan.block);
    if (team.owns(number)) sends.push_back({0, block});
    if (team.rank() == 0) receives.push_back({team.owner(number), block});
  }
  team.exchange(sends, receives);
}

// The band passes from the owner of one block of sweeps to the next.
Tridiagonal chase_bulges(const Plan& plan, const Matrix& band, const Reflectors& reflectors) {
  Worker& worker = plan.lead();
  const Scope scope(worker);
  const Matrix workspace = worker.allocate(DType::uint8, chase_workspace(plan.order));
  const auto chase = [&](Index first, Index sweeps, const Matrix& made) {
    worker.run({.routine = Dense::chase, .integers = {sweeps}},
               {written(band.column_range(first)), written(made), written(workspace)},
               12 * static_cast<double>(plan.band) * swept_area(plan.order - first, sweeps));
  };
  Team& team = plan.team;
  const bool is_dry = worker.session().dry();
  std::vector<Scalar> both(is_dry ? 0 : 2 * plan.order);
  const Matrix finished = host_matrix(both.data(), DType::complex128, 2, plan.order);
  if (reflectors.to_tridiagonal.empty()) {
    if (team.owns(0)) chase(0, plan.order, {});
  } else {
    Slots slots(worker, plan.dtype, buffer_elements(plan, plan.block_columns(0)));
    for (Index number = 0; number < plan.block_count(); ++number) {
      const Matrix& home = reflectors.to_tridiagonal[number];
      const Matrix rest = band.column_range(number * plan.block);
      if (number > 0 && !team.is_alone())
        team.broadcast({&rest, 1}, std::array{team.owner(number - 1), team.owner(number)});
      if (!team.owns(number)) continue;
      const Matrix made = worker.holds(home) ? home : slots.next(home.rows(), home.columns());
      chase(number * plan.block, home.columns(), made);
      worker.copy(made, home);
    }
    gather_on_first_rank(plan, band.row_range(0, 2));
  }
  if (team.rank() == 0) worker.fetch(band.row_range(0, 2), finished);
  Tridiagonal result;
  for (Index i = 0; i < plan.order && !is_dry; ++i) {
    result.diagonal.push_back(both[2 * i].real());
    result.beside.push_back(both[(2 * i) + 1].real());
  }
  return result;
}

// Both undo functions give every slab its work at each step, so that no device is left idle.
void undo_chase(const Plan& plan, const Reflectors& reflectors, std::span<const Slab> slabs) {
  const Scope scope(plan.lead());
  Feed feed(plan.team, slabs, plan.dtype, buffer_elements(plan, plan.block_columns(0)));
  std::vector<Matrix> workspaces;
  for (const Slab& slab : slabs) {
    workspaces.push_back(slab.worker->allocate(
        DType::uint8, unchase_workspace(plan.order, plan.band, plan.is_complex())));
  }
  for (Index number = plan.block_count() - 1; number >= 0; --number) {
    const Matrix& home = reflectors.to_tridiagonal[number];
    feed.deliver(home, number);
    for (size_t i = 0; i < slabs.size(); ++i) {
      const Matrix x = slabs[i].matrix.row_range(number * plan.block);
      slabs[i].worker->run(
          unchase_call(*slabs[i].worker, plan.dtype, plan.band),
          {written(x), read(feed.at(*slabs[i].worker)), written(workspaces[i])},
          4 * static_cast<double>(x.columns()) * swept_area(home.rows(), home.columns()));
    }
  }
}

void undo_reduction(const Plan& plan, const Reflectors& reflectors, std::span<const Slab> slabs) {
  const Scope scope(plan.lead());
  Feed feed(plan.team, slabs, plan.dtype, buffer_elements(plan, plan.panel));
  plan.lead().session().repeat(ceil_div(plan.order, plan.panel), [&](Index step) {
    const Index first = round_down(plan.order - 1, plan.panel) - (step * plan.panel);
    if (first + plan.band >= plan.order) return;
    const Index at = first % plan.block;
    const Index number = first / plan.block;
    const Matrix v = reflectors.to_band[number].block(at + plan.band, at, plan.order, plan.panel);
    feed.deliver(v, number);
    const Matrix t = reflectors.factors.block(0, first, v.columns(), v.columns());
    for (const auto& [worker, x] : slabs) {
      const Scope for_slab(*worker);
      larfb(*worker, feed.at(*worker), bring(*worker, t, plan.dtype),
            x.row_range(first + plan.band));
    }
  });
}

}  // namespace einfold::linalg::two_stage
