// How a GPU does a sum or a product. The choice is a pure function of the spec: the planner asks it
// for the workspace with no device at hand, and the plug-in asks again to build what it chose.
#pragma once

#include <optional>
#include <variant>

#include "base/gemm_form.h"
#include "device/gpu/box_params.h"
#include "einfold/plugin.h"
#include "einfold/tensor.hpp"

namespace einfold::gpu {

// Dense copies in the workspace, which a kernel uses in place of a, b or c.
struct Packing {
  // From stride `a` to stride `c`: into the workspace, or for c out of it.
  std::array<std::optional<Axes>, 3> copies{};
  std::array<Index, 3> offsets{};
  Index bytes = 0;  // what else the kernel needs follows these
};

// Two launches, each over half of one axis: for what is too large to index, or to pack, at once.
struct Halves {
  int axis;
};

struct Route {
  std::variant<DotParams, SkinnyParams, TiledParams, BoxedParams, SplitParams, GemmForm, Halves>
      params;
  double seconds = 0;    // modelled, on an H100
  bool swapped = false;  // the kernel takes b for a, and a for b
  Index workspace_bytes = 0;
  Packing packing{};

  // Above 1, the kernel writes this many dense partial results to the workspace, to be summed.
  Index shares = 1;
  Index shares_offset = 0;

  double arithmetic_seconds = 0;  // of its multiplications alone, padding included, on an H100
};

// What a GPU can run. Each has all that those before it have: then cuBLAS, then the split product,
// then the boxed product.
enum class Toolset : std::uint8_t { portable, nvidia, hopper, full_hopper };

// The variable EINFOLD_GPU_KERNEL (dot, skinny, tiled, boxed, split or blas) forces a kind of
// kernel wherever it applies, so that tests and benchmarks can reach each one.
Route choose_route(const KernelSpec& spec, Toolset toolset, double float64_slowdown = 1);

// How much slower than an H100's a card's float64 is, beside the rate of its memory.
double float64_slowdown_of(const einfold_device_info& card);

// What a product falls back on if its operands cannot be split, or if cuBLAS refuses their size.
Route plain_route(const KernelSpec& spec);

Index wanted_workspace(Place place, const KernelSpec& spec);

// With which cuBLAS can emulate a product on a card whose float64 is slow, or 0.
Index wanted_emulation_workspace(const KernelSpec& spec);

// It leaves out the boxed product. Layouts are chosen by it, and saved checkpoints rely on those.
double modelled_seconds(const KernelSpec& spec);

// The axis to halve if the spec has too many axes or positions for one launch.
std::optional<int> axis_to_halve(const KernelSpec& spec, Toolset toolset);

CopyParams copy_params(const KernelSpec& spec);

}  // namespace einfold::gpu
