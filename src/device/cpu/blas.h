// Single-threaded 64-bit BLAS. Threads are ours, so that --threads holds for each call by itself.
#pragma once

#include "base/gemm_form.h"

namespace einfold::cpu {

// One product of `form`, ignoring its other axes: C = op(A) op(B), or C += op(A) op(B).
// T is float, double, or a std::complex of either.
template <class T>
void gemm(const GemmForm& form, Index m, Index n, const T* a, const T* b, T* c, bool accumulate);

}  // namespace einfold::cpu
