// The SVD by the eigensolver's stages, each with a left and a right side.
//
//   A = Q1 B P1^H   to a lower band                            band.h
//   B = Q2 C P2^H   to a real bidiagonal, by bulge chasing     band.h
//   C = X S Y^T     by divide and conquer                      tridiagonal.h
//
// Each slab of columns of U = Q1 Q2 X and of V = P1 P2 Y is then computed independently.
#pragma once

#include "linalg/drivers.h"
#include "linalg/residence.h"

namespace einfold::linalg {

// For the methods that know no range: `route` makes a whole SVD of `a`, which is not wide, and the
// results get their part of it.
void cut_from_whole_svd(const Residence& residence, const Matrix& a, const SvdResults& results,
                        Index first, const std::function<void(const SvdResults&)>& route);

// For one matrix of any shape, at any home. Working copies come from Team::allocate().
void streamed_svd(Session& session, const Input& a, const SvdResults& results,
                  const SvdRange& range);

// For one matrix that is not wide, into results in one worker's memory. The singular values stay
// multiplied by the scale factor of `a`.
void two_stage_svd(Worker& worker, const Input& a, const SvdResults& results,
                   const SvdRange& range);

// Whether `a` is one matrix, for which two_stage_svd() has room without streaming.
bool holds_two_stage_svd(const Worker& worker, const Input& a, const SvdResults& results);

}  // namespace einfold::linalg
