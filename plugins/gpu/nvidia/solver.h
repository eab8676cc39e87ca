// cuSOLVER, through its 64-bit calls. It is loaded on first use.
#pragma once

#include "base/dense.h"
#include "device/gpu/vendor_library.h"
#include "gpu/vendor.h"

struct cusolverDnContext;
struct cusolverDnParams;

namespace einfold::gpu {

const SharedLibrary& solver_library();

// One for each queue, since a handle has one stream.
class Solver {
 public:
  Solver() = default;
  Solver(const Solver&) = delete;
  Solver& operator=(const Solver&) = delete;
  ~Solver();

  DenseWorkspace workspace(const DenseCall& call);
  void run(const DenseCall& call, cudaStream_t stream);

 private:
  void start();

  cusolverDnContext* handle_ = nullptr;
  cusolverDnParams* params_ = nullptr;
};

}  // namespace einfold::gpu
