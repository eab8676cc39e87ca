// Solves with a lower triangle L that no worker holds. Slabs of the right side stay on the workers,
// and L's panels of columns stream past them. Ranks own the panels in turn.
#pragma once

#include <complex>

#include "linalg/input.h"
#include "linalg/slabs.h"

namespace einfold::linalg {

// Collective. The diagonal of one square matrix at any home, on every rank.
std::vector<std::complex<double>> diagonal_of(Session& session, const Matrix& home);

class Substitution {
 public:
  // With room for L until the innermost Scope ends, for factor() to fill.
  Substitution(Team& team, DType dtype, Index order);

  // `part` is lower, or below for ones on the diagonal.
  Substitution(Team& team, DType dtype, const Matrix& given, Part part);

  // Makes L the Cholesky factor of `a` times its scale factor. Returns the pivot that failed, or 0.
  Index factor(Input a) const;

  struct Steps {
    bool forward = false;   // by L^-1
    bool backward = false;  // and then by L^-H
    double before = 1;      // factors for the right side, and for the solution
    double after = 1;
    bool only_upper = false;  // of a square x, forward only. The rest means nothing.
  };

  // Collective. `x` may be `b` itself.
  void solve(const Matrix& b, const Matrix& x, const Steps& steps) const;

 private:
  SlabPlan slabs_for(const Matrix& x) const;

  Team& team_;
  DType dtype_;
  Index panel_;
  Part part_ = Part::lower;
  Matrix l_;
};

}  // namespace einfold::linalg
