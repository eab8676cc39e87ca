// Copies operands in for Cholesky and LU, and gathers each member's status.
//
// Screening for NaN and infinity takes a pass over the data and a wait for the device, which a
// factorization of a millisecond cannot afford. So an unscreened Input is checked by the copy that
// loads it, and a bad entry is reported together with the routine's status.
#pragma once

#include "linalg/input.h"

namespace einfold::linalg {

// Whether the operands are on the session's only GPU, and small enough to check while loading.
bool checks_while_loading(Session& session, DType dtype, std::initializer_list<Matrix> operands);

class Admission {
 public:
  Admission(Worker& worker, const Input& a);

  // Where the routine is to leave its status.
  Matrix info() const { return marks_.reshaped(1, 1, marks_.rows()); }

  // Copies `part` of a into `target`. The other elements may be copied too.
  void load(const Matrix& target, Part part = Part::full) const;

  // target = P b, where P is the permutation of getrf's pivots. The worker holds `b`.
  void load_permuted(const Matrix& b, const Matrix& pivots, const Matrix& target) const;

  void finish(const Matrix& status) const;

 private:
  Matrix flaws() const;

  Worker& worker_;
  Input a_;
  Matrix marks_;  // the routine's statuses; if unscreened, also the not-finite flags
};

}  // namespace einfold::linalg
