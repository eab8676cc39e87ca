// The SVD from the eigenpairs of [0 A^H; A 0], which are +-sigma and (v, +-u). Unlike A^H A, that
// matrix keeps the small singular values.
#pragma once

#include "linalg/drivers.h"

namespace einfold::linalg {

// For one matrix of any shape, at any home. Working copies come from Team::allocate().
void streamed_svd(Session& session, const Input& a, const SvdResults& results);

// For one matrix that is not wide, into reduced results, all in one worker's memory. The singular
// values stay multiplied by the scale factor of `a`.
void svd_by_eigh(Worker& worker, const Input& a, const SvdResults& results);

// Whether svd_by_eigh() beats the vendor's routines, and has room to run without streaming.
bool svd_by_eigh_wins(const Worker& worker, const Input& a, DType dtype);

}  // namespace einfold::linalg
