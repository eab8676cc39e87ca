// How a GPU does a kernel. These are pure functions of the spec: the planner calls them with no
// device at hand, and the plug-in calls them again to build what they chose.
#pragma once

#include <optional>

#include "base/gemm_form.h"

namespace einfold::gpu {

// A product by the vendor's BLAS, with the tensors that are not matrices as they lie packed first.
struct BlasRoute {
  GemmForm form;

  // For a, b and c: the copy (from stride `a` to stride `c`) into the workspace, or for c out of
  // it.
  std::array<std::optional<Axes>, 3> packing{};
  std::array<Index, 3> offsets{};  // of the packed tensors in the workspace

  Index packed_bytes = 0;  // the vendor's own workspace follows these
  double seconds = 0;
};

// Nothing if our own kernel is expected to be faster, or BLAS lacks the type.
std::optional<BlasRoute> choose_blas_route(const KernelSpec& spec);

Index wanted_workspace(const KernelSpec& spec);

}  // namespace einfold::gpu
