#include "device/gpu/candidates.h"

#include <algorithm>

namespace einfold::gpu {

double multiplication_rate(DType dtype) {
  switch (dtype) {
    case DType::float16:
    case DType::bfloat16: return 370e12;
    case DType::float32: return 25e12;
    case DType::float64: return 30e12;
    case DType::complex64:
    case DType::complex128: return 6.7e12;
    default: return 6e12;
  }
}

double seconds_to_move(const KernelSpec& spec, StrideOf tensor) {
  return static_cast<double>(elements_of(spec.axes, tensor) * size_of(type_of(spec, tensor))) /
         copy_rate;
}

double seconds_to_move_all(const KernelSpec& spec) {
  return seconds_to_move(spec, &Axis::a) + seconds_to_move(spec, &Axis::b) +
         seconds_to_move(spec, &Axis::c);
}

double floor_seconds(const KernelSpec& spec) {
  return std::max(seconds_to_move_all(spec),
                  static_cast<double>(volume_of(spec.axes)) / multiplication_rate(spec.input_type));
}

double overlapped(double first, double second) {
  return std::max(first, second) + (0.3 * std::min(first, second));
}

Shares share_sum(const KernelSpec& spec, const Route& route, Index terms, Index wanted,
                 Index unit) {
  const Index results = elements_of(spec.axes, &Axis::c);
  const Index affordable = (spec.workspace_bytes - route.workspace_bytes) /
                           (results * size_of(accumulator_of(spec.output_type)));
  const Index length =
      round_up(ceil_div(terms, std::max<Index>(std::min(wanted, affordable), 1)), unit);
  return {static_cast<std::uint32_t>(ceil_div(terms, length)), static_cast<std::uint32_t>(length),
          results};
}

void pack(std::span<Axes* const> groups, StrideOf tensor, DType dtype, Route& route,
          std::span<const Index> lengths) {
  Axes copy;
  Index dense = 1;
  for (size_t i = 0; i < groups.size(); ++i) {
    const Index start = dense;
    for (Axis& axis : *groups[i]) {
      copy.push_back(tensor == &Axis::c ? Axis{axis.extent, dense, 0, axis.c}
                                        : Axis{axis.extent, axis.*tensor, 0, dense});
      axis.*tensor = dense;
      dense *= axis.extent;
    }
    if (!lengths.empty()) dense = start * lengths[i];
  }
  const size_t which = std::ranges::find(tensors, tensor) - tensors.begin();
  const Index bytes = round_up(dense * size_of(dtype), workspace_alignment);
  route.packing.copies[which] = simplify(copy);
  route.packing.offsets[which] = route.packing.bytes;
  route.packing.bytes += bytes;
  route.workspace_bytes += bytes;
  const double efficiency = is_short_type(dtype) ? 0.65 : 0.9;
  route.seconds += launch_seconds + (2 * static_cast<double>(bytes) / (efficiency * copy_rate));
}

void account_for(const Shares& shares, const KernelSpec& spec, Route& route) {
  if (shares.count == 1) return;
  const Index bytes = shares.count * shares.stride * size_of(accumulator_of(spec.output_type));
  route.shares = shares.count;
  route.shares_offset = route.workspace_bytes;
  route.workspace_bytes += bytes;
  route.seconds += launch_seconds + (2 * static_cast<double>(bytes) / copy_rate);
}

}  // namespace einfold::gpu
