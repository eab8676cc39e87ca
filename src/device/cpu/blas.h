// Single-threaded 64-bit BLAS. Threads are ours, so that --threads holds for each call by itself.
#pragma once

#include <string>

#include "base/gemm_form.h"
#include "device/cpu/blas_library.h"

namespace einfold::cpu {

// The BLAS library's version, its build options and the kernels that it chose.
std::string describe_blas();

// One product of `form`, ignoring its other axes: C = op(A) op(B), or C += op(A) op(B).
// T is float, double, or a std::complex of either. The caller holds a BlasLease.
template <class T>
void gemm(const GemmForm& form, Index m, Index n, const T* a, const T* b, T* c, bool accumulate);

}  // namespace einfold::cpu
