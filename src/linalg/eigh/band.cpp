#include "linalg/eigh/band.h"

#include <cmath>

#include "base/eigh_sizes.h"
#include "linalg/eigh/large_product.h"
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

// With two sides, the rows above these take the bulges above the diagonal.
Matrix from_diagonal(const Plan& plan, const Matrix& band) {
  return band.row_range(band.rows() - (2 * plan.band));
}

// Runs the sweeps from `first` on. `made` gets each side's reflectors, and may be empty.
void chase(const Plan& plan, const Matrix& band, Index first, Index sweeps,
           const std::array<Matrix, 2>& made) {
  Worker& worker = plan.lead();
  const Scope scope(worker);
  const Matrix workspace = worker.allocate(DType::uint8, chase_workspace(plan.order));
  const Matrix rest = band.column_range(first);
  const double each = (plan.sides == 1 ? 12 : 16) * static_cast<double>(plan.band);
  worker.run({.routine = Dense::chase, .integers = {sweeps}},
             {written(from_diagonal(plan, rest)), written(made[0]), written(workspace),
              written(made[1]), written(rest.row_range(0, rest.rows() - (2 * plan.band)))},
             each * swept_area(plan.order - first, sweeps));
}

// Applies the reflectors of some sweeps to the last rows of a slab.
void apply_sweeps(const Plan& plan, const Matrix& sweeps, const Slab& slab, Way way) {
  Worker& worker = *slab.worker;
  const Scope scope(worker);
  const Matrix x = slab.matrix.row_range(plan.order - sweeps.rows());
  const Matrix workspace =
      worker.allocate(DType::uint8, unchase_workspace(plan.order, plan.band, plan.is_complex()));
  worker.run(way == Way::back ? unchase_call(worker, plan.dtype, plan.band)
                              : DenseCall{.routine = Dense::unchase, .integers = {plan.band, 0, 1}},
             {written(x), read(sweeps), written(workspace)},
             4 * static_cast<double>(x.columns()) * swept_area(sweeps.rows(), sweeps.columns()));
}

// Of a band whose chase is done. Only the first rank gets the numbers.
Tridiagonal tridiagonal_of(const Plan& plan, const Matrix& band) {
  const bool is_dry = plan.lead().session().dry();
  std::vector<Scalar> both(is_dry ? 0 : 2 * plan.order);
  const Matrix finished = host_matrix(both.data(), DType::complex128, 2, plan.order);
  if (plan.team.rank() == 0) plan.lead().fetch(band.row_range(0, 2), finished);
  Tridiagonal result;
  for (Index i = 0; i < plan.order && !is_dry; ++i) {
    result.diagonal.push_back(both[2 * i].real());
    result.beside.push_back(both[(2 * i) + 1].real());
  }
  return result;
}

// The band passes from the owner of one block of sweeps to the next.
void chase_bulges(const Plan& plan, const Matrix& band, std::span<const Reflectors> sides) {
  Worker& worker = plan.lead();
  Team& team = plan.team;
  const Scope scope(worker);
  if (sides[0].to_tridiagonal.empty()) {
    if (team.owns(0)) chase(plan, band, 0, plan.order, {});
    return;
  }
  Slots slots(worker, plan.dtype, buffer_elements(plan, plan.block_columns(0)), 2 * plan.sides);
  for (Index number = 0; number < plan.block_count(); ++number) {
    const Matrix rest = band.column_range(number * plan.block);
    if (number > 0 && !team.is_alone())
      team.broadcast({&rest, 1}, std::array{team.owner(number - 1), team.owner(number)});
    if (!team.owns(number)) continue;
    std::array<Matrix, 2> made;
    for (int side = 0; side < plan.sides; ++side) {
      const Matrix& home = sides[side].to_tridiagonal[number];
      made[side] = worker.holds(home) ? home : slots.next(home.rows(), home.columns());
    }
    chase(plan, band, number * plan.block, plan.block_columns(number), made);
    for (int side = 0; side < plan.sides; ++side)
      worker.copy(made[side], sides[side].to_tridiagonal[number]);
  }
  gather_on_first_rank(plan, from_diagonal(plan, band).row_range(0, 2));
}

// As larfb().
void reflect_slab(Worker& worker, const Matrix& v, const Matrix& t, const Matrix& x) {
  const Matrix projected = worker.allocate(x.dtype, v.columns(), x.columns());
  const Matrix weighted = worker.allocate(x.dtype, v.columns(), x.columns());
  large_product(worker, 1, v.h(), x, false, projected);
  large_product(worker, -1, t, projected, false, weighted);
  large_product(worker, 1, v, weighted, true, x);
}

Index in_order(Way way, Index step, Index count) {
  return way == Way::there ? step : count - 1 - step;
}

}  // namespace

// Ranks load the matrix here, into the blocks that will hold the first stage's reflectors.
Reflectors make_room_for_reflectors(const Plan& plan, const Load& load, int stages, int side) {
  Team& team = plan.team;
  Reflectors reflectors{load, side == 0 ? plan.band : 0, {}, {}, {}};
  if (team.is_alone() && stages == 0) return reflectors;
  const Index n = plan.order;
  const auto allocate = [&](Index rows, Index columns) {
    return plan.keeps_reflectors ? plan.allocate(plan.lead(), rows, columns)
                                 : plan.allocate_home(plan.dtype, rows, columns);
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
  reflectors.factors = allocate(plan.panel, round_up(n, plan.panel));
  const Matrix lower = add_triangle(reflectors.to_band);
  if (!team.is_alone()) load(plan.lead(), 0, lower);
  if (stages == 2) add_triangle(reflectors.to_tridiagonal);
  return reflectors;
}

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

Tridiagonal condense(const Plan& plan, std::span<const Reflectors> sides) {
  const Scope scope(plan.lead());
  const Matrix band = plan.lead().allocate(plan.dtype, (plan.sides + 1) * plan.band, plan.order);
  fill(plan.lead(), band.row_range(0, (plan.sides - 1) * plan.band), 0);
  reduce_to_band(plan, sides, from_diagonal(plan, band));
  chase_bulges(plan, band, sides);
  return tridiagonal_of(plan, from_diagonal(plan, band));
}

// Both of these give every slab its work at each step, so that no device is left idle.
void apply_chase(const Plan& plan, const Reflectors& reflectors, std::span<const Slab> slabs,
                 Way way) {
  const Scope scope(plan.lead());
  Feed feed(plan.team, slabs, plan.dtype, buffer_elements(plan, plan.block_columns(0)));
  for (Index step = 0; step < plan.block_count(); ++step) {
    const Index number = in_order(way, step, plan.block_count());
    feed.deliver(reflectors.to_tridiagonal[number], number);
    for (const Slab& slab : slabs) apply_sweeps(plan, feed.at(*slab.worker), slab, way);
  }
}

void apply_reduction(const Plan& plan, const Reflectors& reflectors, std::span<const Slab> slabs,
                     Way way) {
  const Scope scope(plan.lead());
  Feed feed(plan.team, slabs, plan.dtype, buffer_elements(plan, plan.panel));
  const Index panels = ceil_div(plan.order, plan.panel);
  plan.lead().session().repeat(panels, [&](Index step) {
    const Index first = in_order(way, step, panels) * plan.panel;
    if (first + reflectors.offset >= plan.order) return;
    const Index at = first % plan.block;
    const Index number = first / plan.block;
    const Matrix v =
        reflectors.to_band[number].block(at + reflectors.offset, at, plan.order, plan.panel);
    feed.deliver(v, number);
    const Matrix home = reflectors.factors.block(0, first, v.columns(), v.columns());
    for (const auto& [worker, x] : slabs) {
      const Scope for_slab(*worker);
      const Matrix t = bring(*worker, home, plan.dtype);
      reflect_slab(*worker, feed.at(*worker), way == Way::there ? t.h() : t,
                   x.row_range(first + reflectors.offset));
    }
  });
}

// The saved bands and one segment's reflectors take the least room where they take the same.
RepeatedChase::RepeatedChase(const Plan& plan, const Matrix& band)
    : plan_(plan),
      band_(band),
      segment_(round_up(static_cast<Index>(std::sqrt(plan.order * plan.band)), 2 * plan.band)) {
  for (Index first = 0; first < plan.order; first += segment_)
    saved_.push_back(plan.lead().allocate(plan.dtype, band.rows(), plan.order - first));
}

Tridiagonal RepeatedChase::there(const Matrix& x) const {
  run(x, Way::there);
  return tridiagonal_of(plan_, band_);
}

void RepeatedChase::back(const Matrix& x) const { run(x, Way::back); }

void RepeatedChase::run(const Matrix& x, Way way) const {
  Worker& worker = plan_.lead();
  const Scope scope(worker);
  const Matrix room = plan_.allocate(worker, plan_.order, std::min(segment_, plan_.order));
  for (Index step = 0; step < std::ssize(saved_); ++step) {
    const Index number = in_order(way, step, std::ssize(saved_));
    const Index first = number * segment_;
    const Matrix rest = band_.column_range(first);
    way == Way::there ? worker.copy(rest, saved_[number]) : worker.copy(saved_[number], rest);
    const Matrix made = room.block(0, 0, rest.columns(), rest.columns());
    chase(plan_, band_, first, made.columns(), {made, Matrix{}});
    apply_sweeps(plan_, made, {&worker, x}, way);
  }
}

}  // namespace einfold::linalg::two_stage
