// How a GPU does a sum or a product. The choice is a pure function of the spec: the planner asks it
// for the workspace with no device at hand, and the plug-in asks again to build what it chose.
#pragma once

#include <optional>
#include <variant>

#include "base/gemm_form.h"
#include "device/gpu/params.h"

namespace einfold::gpu {

// A product by the vendor's BLAS, with the tensors that are not matrices as they lie packed first.
struct BlasParams {
  GemmForm form;

  // For a, b and c: the copy (from stride `a` to stride `c`) into the workspace, or for c out of
  // it.
  std::array<std::optional<Axes>, 3> packing{};
  std::array<Index, 3> offsets{};  // of the packed tensors in the workspace
  Index packed_bytes = 0;          // the vendor's own workspace follows these
};

// Two launches, each over half of one axis: for what is too large to index, or to pack, at once.
struct Halves {
  int axis;
};

struct Route {
  std::variant<DotParams, SkinnyParams, TiledParams, BlasParams, Halves> params;
  double seconds = 0;    // modelled, on an H100
  bool swapped = false;  // the kernel takes b for a, and a for b
  Index workspace_bytes = 0;

  // Above 1, the kernel writes this many dense partial results to the workspace, to be summed.
  Index shares = 1;
};

// The variable EINFOLD_GPU_KERNEL (dot, skinny, tiled or blas) forces a kind of kernel wherever it
// applies, so that tests and benchmarks can reach each one.
Route choose_route(const KernelSpec& spec);

Index wanted_workspace(const KernelSpec& spec);

// The axis to halve if the spec has too many axes or positions for one launch.
std::optional<int> axis_to_halve(const KernelSpec& spec);

CopyParams copy_params(const KernelSpec& spec);

}  // namespace einfold::gpu
