// Single-threaded 64-bit BLAS. Threads are ours, so that --threads holds for each call by itself.
#pragma once

#include <string>

#include "base/gemm_form.h"

namespace einfold::cpu {

// LAPACK can only use BLAS's own threads, whose count is global to the process. This object raises
// the count for its lifetime, and overlapping calls share the first call's count.
class BlasThreads {
 public:
  explicit BlasThreads(int threads);
  BlasThreads(const BlasThreads&) = delete;
  BlasThreads& operator=(const BlasThreads&) = delete;
  ~BlasThreads();

 private:
  bool raised_;
};

// The BLAS library's version, its build options and the kernels that it chose.
std::string describe_blas();

// One product of `form`, ignoring its other axes: C = op(A) op(B), or C += op(A) op(B).
// T is float, double, or a std::complex of either.
template <class T>
void gemm(const GemmForm& form, Index m, Index n, const T* a, const T* b, T* c, bool accumulate);

}  // namespace einfold::cpu
