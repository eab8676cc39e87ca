#include "linalg/ranks/screen.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "einfold/linalg.h"
#include "linalg/input.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg::spmd {
namespace {

double largest_entry(Team& team, const Sharded& matrix, DType dtype, Part part) {
  double largest = 0;
  for (const Patch& patch : matrix.patches) {
    largest = std::max(largest, sizes_of(team.session(), patch.matrix, dtype, part)[0].largest);
  }
  // Doubles that are not negative compare as their bits do, so an integer maximum serves.
  return std::bit_cast<double>(team.largest(std::bit_cast<Index>(largest)));
}

}  // namespace

double screen(Team& team, const Sharded& work, Part part, bool rescales) {
  const double factor = factor_for(largest_entry(team, work, work.dtype, part), work.dtype);
  if (std::isnan(factor)) throw Failure(EINFOLD_NOT_FINITE);
  if (!rescales) return 1;
  scale_patches(team.session(), work, factor);
  return factor;
}

void screen_right_side(Team& team, const Sharded& b, DType dtype) {
  const Index share = ceil_div(b.rows, team.size());
  const Sharded own = b.is_replicated ? b.row_range(team.rank() * share, share) : b;
  if (std::isinf(largest_entry(team, own, dtype, Part::full))) throw Failure(EINFOLD_NOT_FINITE, 1);
}

PivotLog::PivotLog(Team& team, Index blocks, Index width)
    : team_(team), width_(width), statuses_(team.session().host().allocate(DType::int32, blocks)) {
  team.session().host().send(std::vector<std::int32_t>(blocks).data(), DType::int32, statuses_);
}

void PivotLog::record(Worker& worker, const Matrix& status, Index first_column) {
  worker.copy(status, statuses_.row_range(first_column / width_, 1));
}

void PivotLog::check() {
  const Index own = first_failed_pivot(team_.session().host(), statuses_, width_);
  const Index pivot = team_.least(own == 0 ? size_limit : own);
  if (pivot < size_limit) throw Failure(pivot);
}

}  // namespace einfold::linalg::spmd
