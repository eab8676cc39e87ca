// Where a driver works: in the memory of the worker `only`, or, if that is null, off the GPUs with
// tiles streamed to all the team's workers. So the same code serves in-core, streamed and sharded
// matrices.
#pragma once

#include "linalg/input.h"

namespace einfold::linalg {

struct Residence {
  Team& team;
  Worker* only;

  Session& session() const { return team.session(); }
  Worker& worker() const { return only != nullptr ? *only : session().worker(); }

  // For work of too few flops to be worth a trip to a GPU.
  Worker& near() const { return only != nullptr ? *only : session().host(); }

  // `members` may exceed 1 only if `only` is set.
  Matrix allocate(DType dtype, Index rows, Index columns, Index members = 1) const;

  // c = alpha a b + beta c, in the type of a and b
  void product(double alpha, const Matrix& a, const Matrix& b, double beta, const Matrix& c) const;

  void factor_qr(const Input& a, const Matrix& q, const Matrix& r) const;
};

}  // namespace einfold::linalg
