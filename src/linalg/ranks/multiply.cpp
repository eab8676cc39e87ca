// Products of distributed matrices. The longest of m, n and k is split among the ranks. The matrix
// without that dimension is broadcast or summed, in pieces no larger than a rank's share.
#include <algorithm>

#include "linalg/ranks/drivers.h"
#include "linalg/tiles.h"

namespace einfold::linalg::spmd {
namespace {

void multiply_dealing_columns(Team& team, double alpha, const Sharded& a, const Sharded& b,
                              double beta, const Sharded& c) {
  Session& session = team.session();
  const DType dtype = promote(std::array{a.dtype, c.dtype});
  const Distributed right = team.deal_columns(dtype, b.rows, b.columns);
  const Distributed result = team.deal_columns(dtype, c.rows, c.columns);
  team.move(b, right.whole);
  if (beta != 0) team.move(c, result.whole);
  const Index depth = std::min(ceil_div(c.columns, team.size()), a.columns);
  const Matrix buffer = session.allocate_home(dtype, a.rows, depth);
  for (Index k = 0; k < a.columns; k += depth) {
    const Matrix left = buffer.column_range(0, a.columns - k);
    team.move(a.column_range(k, depth), Sharded::replicated(left));
    linalg::multiply(session, alpha, left, right.own.row_range(k, depth), k == 0 ? beta : 1,
                     result.own);
  }
  team.move(result.whole, c);
}

void multiply_dealing_sum(Team& team, double alpha, const Sharded& a, const Sharded& b,
                          const Sharded& c) {
  Session& session = team.session();
  const DType dtype = promote(std::array{a.dtype, c.dtype});
  const Distributed left = team.deal_columns(dtype, a.rows, a.columns);
  const Distributed right = team.deal_rows(dtype, b.rows, b.columns);
  team.move(a, left.whole);
  team.move(b, right.whole);
  const Index width = std::min(ceil_div(a.columns, team.size()), c.columns);
  const Matrix buffer = session.allocate_home(dtype, c.rows, width);
  for (Index j = 0; j < c.columns; j += width) {
    const Matrix partial = buffer.column_range(0, c.columns - j);
    linalg::multiply(session, alpha, left.own, right.own.column_range(j, width), 0, partial);
    team.sum(partial);
    team.move(Sharded::replicated(partial), c.column_range(j, width));
  }
}

}  // namespace

void multiply(Team& team, double alpha, const Sharded& a, const Sharded& b, double beta,
              const Sharded& c) {
  if (c.empty()) return;
  if (c.rows > c.columns) return multiply(team, alpha, b.t(), a.t(), beta, c.t());
  const Scope scope(team.session());
  if (beta == 0 && a.columns > c.columns) return multiply_dealing_sum(team, alpha, a, b, c);
  multiply_dealing_columns(team, alpha, a, b, beta, c);
}

}  // namespace einfold::linalg::spmd
