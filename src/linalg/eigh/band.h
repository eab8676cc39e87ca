// The two orthogonal stages: from a dense matrix to a band, from there to a tridiagonal, and back.
//
// A general matrix is kept as two lower triangles, its own and its adjoint's. Each of these sides
// has its own reflectors, and they end in a lower band and a lower bidiagonal matrix.
#pragma once

#include "linalg/eigh/plan.h"
#include "linalg/eigh/two_stage.h"

namespace einfold::linalg::two_stage {

// Of one side. Each stage's reflectors form a lower triangle, stored in the Plan's blocks of
// columns. A single process keeps none if no vectors are wanted. Another rank's block is sharded.
struct Reflectors {
  Load load;     // of the triangle that the first stage's replace
  Index offset;  // of those below the diagonal: the band's half-width, or on the right side 0
  std::vector<Matrix> to_band;
  Matrix factors;  // the T of each panel, side by side
  std::vector<Matrix> to_tridiagonal;
};

// It is symmetric, or with two sides it has nothing above the diagonal.
struct Tridiagonal {
  std::vector<double> diagonal;
  std::vector<double> beside;  // the off-diagonal, with a 0 at its end
};

// From the matrix's own basis towards that of its eigenvectors, or back.
enum class Way : std::uint8_t { there, back };

// With room for the reflectors of the first `stages` stages.
Reflectors make_room_for_reflectors(const Plan& plan, const Load& load, int stages, int side = 0);

// Fills `band`, which plan.lead() holds, with the band form. Of several ranks, the first gets the
// band, and later the tridiagonal matrix.
void reduce_to_band(const Plan& plan, std::span<const Reflectors> sides, const Matrix& band);

// Collective. Fills the first rank's `columns` with each block's, as its owner has them.
void gather_on_first_rank(const Plan& plan, const Matrix& columns);

// Both stages.
Tridiagonal condense(const Plan& plan, std::span<const Reflectors> sides);

// These multiply the slabs by Q2 and by Q1 (see two_stage.h), or on the way there by the adjoints.
void apply_chase(const Plan& plan, const Reflectors& reflectors, std::span<const Slab> slabs,
                 Way way);
void apply_reduction(const Plan& plan, const Reflectors& reflectors, std::span<const Slab> slabs,
                     Way way);

// A chase that keeps the band as it was before each segment of sweeps, in a fraction of the room of
// their reflectors. The way back makes those again, so the lead's chase must repeat to the bit.
class RepeatedChase {
 public:
  RepeatedChase(const Plan& plan, const Matrix& band);

  Tridiagonal there(const Matrix& x) const;  // x = Q2^H x
  void back(const Matrix& x) const;          // x = Q2 x

 private:
  void run(const Matrix& x, Way way) const;

  const Plan& plan_;
  Matrix band_;
  Index segment_;
  std::vector<Matrix> saved_;
};

}  // namespace einfold::linalg::two_stage
