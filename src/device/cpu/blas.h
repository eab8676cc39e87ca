// Single-threaded 64-bit BLAS. Threads are ours, so that --threads holds for each call by itself.
#pragma once

#include <string>

#include "base/gemm_form.h"

namespace einfold::cpu {

// LAPACK can only use BLAS's own threads. Their number is the process's, so it is raised just for
// the life of this, and calls that overlap share the first one's.
class BlasThreads {
 public:
  explicit BlasThreads(int threads);
  BlasThreads(const BlasThreads&) = delete;
  BlasThreads& operator=(const BlasThreads&) = delete;
  ~BlasThreads();

 private:
  bool raised_;
};

// Its version, its options and the kernels that it chose.
std::string describe_blas();

// One product of `form`, ignoring its other axes: C = op(A) op(B), or C += op(A) op(B).
// T is float, double, or a std::complex of either.
template <class T>
void gemm(const GemmForm& form, Index m, Index n, const T* a, const T* b, T* c, bool accumulate);

}  // namespace einfold::cpu
