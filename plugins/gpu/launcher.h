// A kernel spec -> the launches that carry it out. All analysis happens once, in make_launcher().
#pragma once

#include <functional>

#include "base/axes.h"
#include "device/gpu/params.h"
#include "gpu/portable/scratch.h"
#ifdef EINFOLD_NVIDIA
#include "gpu/nvidia/blas.h"
#include "gpu/nvidia/solver.h"
#endif

namespace einfold::gpu {

struct Queue {
  int ordinal = 0;
  cudaStream_t own = nullptr;
  cudaStream_t stream = nullptr;  // its own, or the caller's
  portable::Scratch scratch{};
#ifdef EINFOLD_NVIDIA
  cudaStream_t for_capture = nullptr;
  Blas blas{};
  Solver solver{};
#endif
};

using Launcher = std::function<void(Queue&, const einfold_kernel_args&)>;

// The Launcher of a `dot` kernel so small that a graph may run it in one launch with others.
struct SmallSum {
  DotParams params;
  DType dtype;

  void operator()(Queue& queue, const einfold_kernel_args& args) const;
};

Launcher make_launcher(const KernelSpec& spec);

}  // namespace einfold::gpu
