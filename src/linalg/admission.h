// Copies operands in for Cholesky and LU, and gathers each member's status.
//
// Screening for NaN and infinity takes a pass over the data and a wait for the device, which a
// factorization of a millisecond cannot afford. So an unscreened Input is checked by the copy that
// loads it, and a bad entry is reported together with the routine's status. If that copy finds
// that the entries need scaling, the work is done again.
#pragma once

#include "linalg/input.h"

namespace einfold::linalg {

// Whether the operands are on the session's only GPU, and small enough to check while loading.
bool checks_while_loading(Session& session, DType dtype, std::initializer_list<Matrix> operands);

// A matrix and any right side, whose entries may not have been scanned yet.
struct Operands {
  Matrix a, b;
  std::function<std::array<Input, 2>()> screen;  // scans both, once
  bool is_screened = false;

  static Operands screened(const Input& a);
};

// As in_chunks(), with the operands screened first or checked while loading. `status` is the
// host's.
using Admitted = std::function<void(Worker&, const Input& a, const Input& b, const Chunk&)>;
bool admit_in_chunks(Session& session, const Operands& operands, const Matrix& result,
                     const Matrix& status, const Admitted& body);

class Admission {
 public:
  Admission(Worker& worker, const Input& a);

  // Where the routine is to leave its status.
  Matrix info() const { return marks_.reshaped(1, 1, marks_.rows()); }

  // Copies `part` of a into `target`. The other elements may be copied too.
  void load(const Matrix& target, Part part = Part::full) const;

  // target = b. With getrf's pivots it is P b, and the worker must hold `b`.
  void load_side(const Input& b, const Matrix& target, const Matrix& pivots = {}) const;

  void finish(const Matrix& status) const;

 private:
  Matrix flaws() const;

  Worker& worker_;
  Input a_;
  Matrix marks_;  // the routine's statuses; if unscreened, then the marks of Dense::admit
};

}  // namespace einfold::linalg
