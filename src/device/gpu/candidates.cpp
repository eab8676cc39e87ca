#include "device/gpu/candidates.h"

#include <algorithm>

namespace einfold::gpu {

double multiplication_rate(DType dtype) {
  switch (dtype) {
    case DType::float32: return 25e12;
    case DType::float64: return 30e12;
    case DType::complex64:
    case DType::complex128: return 6.7e12;
    default: return 6e12;
  }
}

double seconds_to_move(const KernelSpec& spec, StrideOf tensor) {
  return static_cast<double>(elements_of(spec.axes, tensor) * size_of(spec.input_type)) / copy_rate;
}

double seconds_to_move_all(const KernelSpec& spec) {
  return seconds_to_move(spec, &Axis::a) + seconds_to_move(spec, &Axis::b) +
         seconds_to_move(spec, &Axis::c);
}

double overlapped(double first, double second) {
  return std::max(first, second) + (0.3 * std::min(first, second));
}

Shares share_sum(const KernelSpec& spec, Index terms, Index wanted, Index unit) {
  const Index results = elements_of(spec.axes, &Axis::c);
  const Index affordable = spec.workspace_bytes / (results * size_of(spec.output_type));
  const Index length =
      round_up(ceil_div(terms, std::max<Index>(std::min(wanted, affordable), 1)), unit);
  return {static_cast<std::uint32_t>(ceil_div(terms, length)), static_cast<std::uint32_t>(length),
          results};
}

void account_for(const Shares& shares, const KernelSpec& spec, Route& route) {
  if (shares.count == 1) return;
  route.shares = shares.count;
  route.workspace_bytes = route.shares * shares.stride * size_of(spec.output_type);
  route.seconds += launch_seconds + (2 * static_cast<double>(route.workspace_bytes) / copy_rate);
}

}  // namespace einfold::gpu
