// einfold's own Hermitian eigensolver, for matrices that fit a device and for those that stream.
//
//   A = Q1 B Q1^H   to a band, by blocks of reflectors      band.h
//   B = Q2 T Q2^H   to a real tridiagonal, by bulge chasing  band.h
//   T = Z W Z^T     by divide and conquer                    tridiagonal.h
//
// Each slab of columns of Q1 Q2 Z is then computed independently, on any device.
//
// Over ranks, the owner of a block factors its strips, chases its sweeps, and keeps the resulting
// reflectors. Only the merge tree is on every rank. A decision that depends on
// rounding is made on one rank, and broadcast.
#pragma once

#include "linalg/input.h"
#include "linalg/routines.h"

namespace einfold::linalg {

// Fills `block` from a matrix's element (first, first) on. The entries must already be scaled to a
// safe range, as by Input::factors.
using Load = std::function<void(Worker&, Index first, const Matrix& block)>;

// Of one matrix, whose factors must outlive the result.
Load load_of(const Input& a);

struct Hermitian {
  Index order;
  DType dtype;
  DeviceId device;  // where `load` reads
  Load load;        // which may leave out what is above the diagonal

  // The ranks that share the work, if any. They load one sharded block, of the whole matrix.
  Team* team = nullptr;
};

// Of the lower triangle of one matrix, whose factors must outlive the result.
Hermitian hermitian_of(Session& session, const Input& a, DType dtype);

// Whether two_stage_eigh() is faster than the vendor's routine, where both fit.
bool two_stage_wins(const Machine& machine, DType dtype, Index order);

// All the eigenvalues, ascending. `vectors`, at any home, gets the eigenvectors from number `first`
// on, as many as it has columns. It may be empty, and may overlap what `load` reads.
std::vector<double> two_stage_eigh(Session& session, const Hermitian& a, Index first,
                                   const Matrix& vectors);

// One for each eigenvalue, and two factors for the whole result.
struct Weights {
  std::vector<Scalar> values;
  std::array<double, 2> steps{1, 1};
};

// x = V diag(weights) V^H b, where weigh() is given the ascending eigenvalues. The eigenvectors V
// are never formed. `b` and `x` are at any homes, and may be complex where `a` is real.
using Weigh = std::function<Weights(std::vector<double>)>;
void two_stage_apply(Session& session, const Hermitian& a, const Input& b, const Matrix& x,
                     const Weigh& weigh);

}  // namespace einfold::linalg
