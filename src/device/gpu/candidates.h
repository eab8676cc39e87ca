// Each kind of GPU kernel's plan for a spec, with its modelled time, or nothing if it does not
// apply. The rates are an H100's. Only their ratios matter, and those vary little among recent
// GPUs.
#pragma once

#include "device/gpu/route.h"

namespace einfold::gpu {

inline constexpr double launch_seconds = 3e-6;
inline constexpr double copy_rate = 2.7e12;  // bytes read plus written
inline constexpr Index multiprocessors = 132;

// Multiplications a second, in the vendor's best product.
double multiplication_rate(DType dtype);

double seconds_to_move(const KernelSpec& spec, StrideOf tensor);
double seconds_to_move_all(const KernelSpec& spec);

// Two resources that overlap, but not perfectly.
double overlapped(double first, double second);

// Lets up to `wanted` blocks share each sum of `terms`, as far as the workspace allows.
Shares share_sum(const KernelSpec& spec, Index terms, Index wanted, Index unit);

// Completes a route whose kernel has these shares.
void account_for(const Shares& shares, const KernelSpec& spec, Route& route);

std::optional<Route> dot_route(const KernelSpec& spec);
std::optional<Route> skinny_route(const KernelSpec& spec);
std::optional<Route> tiled_route(const KernelSpec& spec);
std::optional<Route> blas_route(const KernelSpec& spec);

}  // namespace einfold::gpu
