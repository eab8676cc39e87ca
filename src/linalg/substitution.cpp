#include "linalg/substitution.h"

#include <algorithm>

#include "linalg/drivers.h"

namespace einfold::linalg {
namespace {

// Products of this depth run near their peak rate, and a run with more panels would seem to hang.
constexpr Index ample_depth = 512;
constexpr Index most_steps = 256;

// Each slab reads all of L, so fewer columns than this are not shared among the workers.
constexpr Index least_shared_columns = 32;

Index room_of(Team& team) {
  return team.is_alone() ? team.session().room_beside_homes() : team.terms().room;
}

Index panel_for(Team& team, DType dtype, Index order) {
  const Index fitting = std::max(room_of(team) / size_of(dtype) / order / 8, order / most_steps);
  return std::clamp<Index>(std::min(fitting, ceil_div(order, Index{4} * team.size())), 1,
                           ample_depth);
}

Matrix room_for_triangle(Team& team, DType dtype, Index order, Index panel) {
  if (team.is_alone()) return team.session().allocate_home(dtype, order, order);
  return team.deal_blocks(dtype, order, order, panel, BlockRows::from_diagonal, team.line());
}

}  // namespace

// Not every home has a view of its diagonal, so squares on it come to the host.
std::vector<Scalar> diagonal_of(Session& session, const Matrix& home) {
  constexpr Index side = 32;
  std::vector<Scalar> diagonal(home.rows());
  const auto fetch = [&](Index number) {
    const Index first = number * side;
    const Matrix block = home.block(first, first, side, side);
    const auto square = worker_near(session, home).fetch<Scalar>(block, DType::complex128);
    for (Index i = 0; i < block.rows(); ++i) diagonal[first + i] = square[i * (block.rows() + 1)];
  };
  session.repeat(ceil_div(home.rows(), side), fetch, true);
  return diagonal;
}

Substitution::Substitution(Team& team, DType dtype, Index order)
    : team_(team),
      dtype_(dtype),
      panel_(panel_for(team, dtype, order)),
      l_(room_for_triangle(team, dtype, order, panel_)) {}

Substitution::Substitution(Team& team, DType dtype, const Matrix& given, Part part)
    : team_(team),
      dtype_(dtype),
      panel_(panel_for(team, dtype, given.rows())),
      part_(part),
      l_(team.is_alone() ? given.at(0, 0) : room_for_triangle(team, dtype, given.rows(), panel_)) {
  if (!team.is_alone()) team.move(given, l_);
}

Index Substitution::factor(Input a) const {
  Session& session = team_.session();
  const Scope scope(session);
  const Matrix status = session.host().allocate(DType::int32, 1);
  a.stays_scaled = true;
  cholesky(session, Operands::screened(a), l_, status);
  return session.host().fetch<Index>(status, DType::int64).front();
}

SlabPlan Substitution::slabs_for(const Matrix& x) const {
  const Index room = team_.is_alone() ? team_.session().least_available() : team_.terms().room;
  const Index columns = (room - (4 * Stack::alignment)) / size_of(dtype_) / x.rows();
  const Index most = std::max(columns - (2 * panel_) - 1, panel_);
  const Index slabs = round_up(ceil_div(x.columns(), most), team_.worker_count());
  return {std::max(ceil_div(x.columns(), slabs), std::min(most, least_shared_columns))};
}

void Substitution::solve(const Matrix& b, const Matrix& x, const Steps& steps) const {
  Session& session = team_.session();
  const SlabPlan plan = slabs_for(x);
  by_slabs(team_, b, x, plan, [&](std::span<const Slab> slabs, Index end) {
    const Index n = steps.only_upper ? end : x.rows();
    const Index panels = ceil_div(n, panel_);
    Feed feed(team_, slabs, dtype_, x.rows() * panel_);
    feed.serve_only(ceil_div(x.columns(), plan.width));
    const auto substitute = [&](Index number, bool is_forward) {
      const Index k = number * panel_;
      const Index width = std::min(panel_, n - k);
      feed.deliver(l_.block(k, k, n - k, width), number);
      for (const auto& [worker, c] : slabs) {
        const Matrix panel = feed.at(*worker);
        const Triangle square{panel.row_range(0, width), part_};
        const Matrix top = c.row_range(k, width);
        const Matrix rest = c.row_range(k + width, n - k - width);
        if (!is_forward) gemm(*worker, -1, panel.row_range(width).h(), rest, 1, top);
        trsm(*worker, is_forward ? square : square.h(), top);
        if (is_forward) gemm(*worker, -1, panel.row_range(width), top, 1, rest);
      }
    };
    for (const auto& [worker, c] : slabs) scale(*worker, c, steps.before);
    session.repeat(steps.forward ? panels : 0, [&](Index step) { substitute(step, true); });
    session.repeat(steps.backward ? panels : 0,
                   [&](Index step) { substitute(panels - 1 - step, false); });
    for (const auto& [worker, c] : slabs) scale(*worker, c, steps.after);
  });
}

}  // namespace einfold::linalg
