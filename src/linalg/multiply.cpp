// Products of matrices at any homes. Ranks split the longest of m, n and k, and the matrix without
// that dimension is broadcast or summed, in pieces no larger than a rank's share.
#include <algorithm>
#include <cmath>

#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// A product runs near its peak rate at product_depth, and transfers keep up at product_side.
constexpr Index product_depth = 1024;
constexpr Index product_side = 8192;

void multiply_by_tiles(Session& session, double alpha, const Matrix& a, const Matrix& b,
                       double beta, const Matrix& c) {
  if (c.is_row_major()) return multiply_by_tiles(session, alpha, b.t(), a.t(), beta, c.t());
  const DType dtype = promote(std::array{a.dtype, c.dtype});
  // Room for two tiles each of a, b and c. If c is narrow, its tiles grow taller to use the room.
  const Index room = session.worker().available() / size_of(dtype) / 7;
  const auto side = std::clamp<Index>(static_cast<Index>(std::sqrt(room)), 8, product_side);
  const Index area = side * side;
  const Index depth_needed = std::clamp<Index>(a.columns(), 1, std::min(side, product_depth));
  const Index width = std::min(c.columns(), side);
  const Index height =
      std::min(ceil_div(c.rows(), c.columns() > width ? 1 : session.worker_count()),
               area / std::max(width, depth_needed));
  const Index depth =
      std::clamp<Index>(a.columns(), 1, std::max(depth_needed, area / 8 / std::max(height, width)));

  // A factor stays in its home's order wherever BLAS can take it so.
  const auto load = [&](Slots& slots, const Matrix& home) {
    return home.is_row_major() ? slots.load(home.conjugated ? home.h() : home.t())
                               : slots.load(home);
  };
  const auto seen = [](const Matrix& tile, const Matrix& home) {
    if (!home.is_row_major()) return tile;
    return home.conjugated ? tile.h() : tile.t();
  };
  std::vector<std::array<Slots, 3>> slots;
  for (int number = 0; number < session.worker_count(); ++number) {
    Worker& worker = session.worker(number);
    slots.push_back({Slots(worker, dtype, height * depth), Slots(worker, dtype, depth * width),
                     Slots(worker, dtype, height * width)});
  }
  const Index tiles_down = ceil_div(c.rows(), height);
  session.repeat(tiles_down * ceil_div(c.columns(), width), [&](Index number) {
    const Index i = number % tiles_down * height;
    const Index j = number / tiles_down * width;
    Worker& worker = session.worker(number);
    auto& [for_a, for_b, for_c] = slots[number % session.worker_count()];
    const Matrix home = c.block(i, j, height, width);
    const Matrix sum = beta == 0 ? for_c.next(home.rows(), home.columns()) : for_c.load(home);
    session.repeat(std::max<Index>(ceil_div(a.columns(), depth), 1), [&](Index step) {
      const Index k = step * depth;
      const Matrix left = a.block(i, k, height, depth);
      const Matrix right = b.block(k, j, depth, width);
      gemm(worker, alpha, seen(load(for_a, left), left), seen(load(for_b, right), right),
           k == 0 ? beta : 1, sum);
    });
    worker.copy(sum, home);
  });
}

void multiply_dealing_rows(Team& team, double alpha, const Matrix& a, const Matrix& b, double beta,
                           const Matrix& c) {
  const DType dtype = promote(std::array{a.dtype, c.dtype});
  const Matrix left = own(team.by_rows(a, dtype));
  const Matrix result = team.by_rows(c, dtype, beta != 0);
  const Index depth = std::min(ceil_div(c.rows(), team.size()), b.rows());
  const Matrix buffer = team.session().allocate_home(dtype, depth, b.columns());
  for (Index k = 0; k < b.rows(); k += depth) {
    const Matrix right = buffer.row_range(0, b.rows() - k);
    team.move(b.row_range(k, depth), right);
    multiply(team.session(), alpha, left.column_range(k, depth), right, k == 0 ? beta : 1,
             own(result));
  }
  team.move(result, c);
}

void multiply_dealing_sum(Team& team, double alpha, const Matrix& a, const Matrix& b,
                          const Matrix& c) {
  const DType dtype = promote(std::array{a.dtype, c.dtype});
  const Matrix left = own(team.by_rows(a.t(), dtype)).t();
  const Matrix right = own(team.by_rows(b, dtype));
  const Index height = std::min(ceil_div(b.rows(), team.size()), c.rows());
  const Matrix buffer = team.session().allocate_home(dtype, height, c.columns());
  for (Index i = 0; i < c.rows(); i += height) {
    const Matrix partial = buffer.row_range(0, c.rows() - i);
    multiply(team.session(), alpha, left.row_range(i, height), right, 0, partial);
    team.sum(partial);
    team.move(partial, c.row_range(i, height));
  }
}

}  // namespace

void multiply(Session& session, double alpha, const Matrix& a, const Matrix& b, double beta,
              const Matrix& c) {
  if (c.empty()) return;
  const Scope scope(session);
  Team& team = session.team_of(a);
  if (team.is_alone()) return multiply_by_tiles(session, alpha, a, b, beta, c);
  if (c.columns() > c.rows()) return multiply(session, alpha, b.t(), a.t(), beta, c.t());
  if (beta == 0 && a.columns() > c.rows()) return multiply_dealing_sum(team, alpha, a, b, c);
  multiply_dealing_rows(team, alpha, a, b, beta, c);
}

}  // namespace einfold::linalg
