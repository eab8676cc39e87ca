// Each kind of GPU kernel's plan for a spec, with its modelled time, or nothing if it does not
// apply. The rates are an H100's. Only their ratios matter, and those vary little among recent
// GPUs.
#pragma once

#include "device/gpu/route.h"
#include "device/gpu/short_floats.h"

namespace einfold::gpu {

inline constexpr double launch_seconds = 3e-6;
inline constexpr double copy_rate = 2.7e12;  // bytes read plus written
inline constexpr Index multiprocessors = 132;
inline constexpr Index sector_bytes = 32;
inline constexpr Index workspace_alignment = 256;

// Pieces that pack less than this at a time are not worth their launches.
inline constexpr Index least_packed_piece = 32 * MiB;

inline constexpr std::array<StrideOf, 3> tensors{&Axis::a, &Axis::b, &Axis::c};

inline DType type_of(const KernelSpec& spec, StrideOf tensor) {
  return tensor == &Axis::c ? spec.output_type : spec.input_type;
}

// Multiplications a second, in the vendor's best product.
double multiplication_rate(DType dtype);

double seconds_to_move(const KernelSpec& spec, StrideOf tensor);
double seconds_to_move_all(const KernelSpec& spec);

// The longer of moving all tensors once, and multiplying at the vendor's rate.
double floor_seconds(const KernelSpec& spec);

// Two resources that overlap, but not perfectly.
double overlapped(double first, double second);

// Lets up to `wanted` blocks share each sum of `terms`, in what the route leaves of the workspace.
Shares share_sum(const KernelSpec& spec, const Route& route, Index terms, Index wanted, Index unit);

// Gives `tensor` dense strides over `groups`, the first fastest, and adds the copy to the route.
// If `lengths` are given, each group takes that many positions, of which the last stay unwritten.
void pack(std::span<Axes* const> groups, StrideOf tensor, DType dtype, Route& route,
          std::span<const Index> lengths = {});

// Adds the cost and the workspace of these shares to a route.
void account_for(const Shares& shares, const KernelSpec& spec, Route& route);

std::optional<Route> dot_route(const KernelSpec& spec);
std::optional<Route> skinny_route(const KernelSpec& spec);
std::optional<Route> tiled_route(const KernelSpec& spec);
std::optional<Route> portable_tiled_route(const KernelSpec& spec);
std::optional<Route> split_route(const KernelSpec& spec);
std::optional<Route> blas_route(const KernelSpec& spec);

// How many of `bytes` cuBLAS may have. With more, it might share a sum among too many blocks.
Index safe_blas_workspace(const KernelSpec& spec, const GemmForm& form, Index bytes);

// Planning a boxed product is a search, so it is tried last, and only where its `rival`, the best
// of the others, leaves enough to gain. The workspace is a bound, and needs no search.
std::optional<Route> boxed_route(const KernelSpec& spec, const Route& rival);
Route boxed_if_faster(const KernelSpec& spec, const Route& rival);
Index boxed_workspace(const KernelSpec& spec, const Route& rival);

}  // namespace einfold::gpu
