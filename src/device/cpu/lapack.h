// 64-bit LAPACK. EINFOLD_LAPACK(name) is the routine's version for the type T.
#pragma once

#include <complex>

// NOLINTBEGIN(readability-identifier-naming): LAPACK's header reads these.
#define LAPACK_ILP64
#define lapack_complex_float std::complex<float>
#define lapack_complex_double std::complex<double>
// NOLINTEND(readability-identifier-naming)
#include <lapacke.h>

#include "device/cpu/blas_library.h"
#include "device/cpu/dense.h"

#define EINFOLD_LAPACK_AS(real, complex)                                             \
  EINFOLD_BLAS_FOR(scipy_LAPACKE_s##real##_work64_, scipy_LAPACKE_d##real##_work64_, \
                   scipy_LAPACKE_c##complex##_work64_, scipy_LAPACKE_z##complex##_work64_)
#define EINFOLD_LAPACK(name) EINFOLD_LAPACK_AS(name, name)
