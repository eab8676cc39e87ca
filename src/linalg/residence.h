// Where a driver's working copies and its work are: with one worker, or else at homes and with all.
// So one text serves a matrix that fits and one that streams.
#pragma once

#include "linalg/input.h"

namespace einfold::linalg {

struct Residence {
  Session& session;
  Worker* only;

  Worker& worker() const { return only != nullptr ? *only : session.worker(); }

  // For work of too few flops to be worth a trip to a GPU.
  Worker& near() const { return only != nullptr ? *only : session.host(); }

  // Only a single worker takes several members.
  Matrix allocate(DType dtype, Index rows, Index columns, Index members = 1) const;

  // c = alpha a b + beta c
  void product(double alpha, const Matrix& a, const Matrix& b, double beta, const Matrix& c) const;

  void factor_qr(const Input& a, const Matrix& q, const Matrix& r) const;
};

}  // namespace einfold::linalg
