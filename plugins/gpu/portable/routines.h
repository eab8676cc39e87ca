// BLAS and the direct factorizations, as recursions whose cubic work is in multiply().
#pragma once

#include "gpu/portable/kernels.h"

namespace einfold::gpu::portable {

// c = alpha a * b by elements, in `part` of c. Either may be absent.
void assign(const Batch& batch, const Matrix& c, double alpha, const Matrix& a = {},
            const Matrix& b = {}, Part part = Part::full);

// Exchanges the rows from `first` on as `pivots` says. It has one for each row before them too.
void swap_rows(const Batch& batch, const Matrix& a, const Matrix& pivots, Index first = 0);

// b = t^-1 b or b = t b, for a `part` of t. `below` and `above` have ones on the diagonal.
void solve_triangle(const Batch& batch, const Matrix& t, Part part, const Matrix& b);
void multiply_triangle(const Batch& batch, const Matrix& t, Part part, const Matrix& b);

// In place, as LAPACK's potrf of the lower part, getrf and geqrf.
void factor_cholesky(const Batch& batch, const Matrix& a, const Matrix& status, Index first = 0);
void factor_lu(const Batch& batch, const Matrix& a, const Matrix& status, const Matrix& pivots);
void factor_qr(const Batch& batch, const Matrix& a, const Matrix& tau, void* workspace);
Index qr_workspace(const Matrix& a);  // for each member

}  // namespace einfold::gpu::portable
