#include <algorithm>
#include <bit>

#include "device/gpu/candidates.h"
#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

// NVIDIA recommends this much for Hopper. Small products have no use for more than a part of it.
constexpr Index vendor_workspace = 32 * MiB;
constexpr Index small_vendor_workspace = 4 * MiB;

// Each matrix of a batch takes a block of threads, however small it is.
constexpr double matrix_seconds = 5e-9;

// Tensor cores make a product of float32 in TF32 this much faster.
constexpr double tf32_gain = 7;

// cuBLAS's fast kernels for short floats need every contiguous side to be a multiple of this.
constexpr Index short_unit = 8;

// cuBLAS shares no sum of a batch among blocks, and a block takes this long for each short float.
constexpr double short_term_seconds = 3e-9;

// How much more slowly cuBLAS multiplies short floats that are aligned in twos, or not at all.
double short_slowdown(const GemmForm& form) {
  Index sizes = form.lda | form.ldb | form.ldc | form.m | (form.transpose_a ? form.k : form.m) |
                (form.transpose_b ? form.n : form.k);
  for (const Axis& axis : form.independent) sizes |= axis.a | axis.b | axis.c;
  if (sizes % short_unit == 0) return 1;
  return sizes % 2 == 0 ? 3.5 : 7;
}

// On Hopper and later, cuBLAS 12.8 to 13.2 deal a tensor core's sum to blocks in steps of 128
// bytes. With more blocks than there are terms after the last whole step, those terms can be left
// out.
std::optional<Index> most_safe_shares(const KernelSpec& spec, const GemmForm& form) {
  const Index left_over = form.k % (128 / size_of(spec.input_type));
  const bool is_narrowed = is_short_type(spec.input_type) ||
                           (spec.allow_tf32 && real_type_of(spec.input_type) == DType::float32);
  return is_narrowed && left_over > 0 ? std::optional(left_over) : std::nullopt;
}

double product_seconds(const KernelSpec& spec, const GemmForm& form) {
  const auto matrices = static_cast<double>(volume_of(form.independent));
  const auto padded = [&](Index extent) {
    const bool wide_tiles = accumulator_of(spec.input_type) == DType::float32 && extent > 32;
    return static_cast<double>(round_up(extent, wide_tiles ? 64 : 32));
  };
  // Narrow matrices get narrow tiles, which load more for each multiplication.
  const double narrowness = 1 + (8 / padded(form.m)) + (8 / padded(form.n));
  const bool single = spec.input_type == DType::float32 || spec.input_type == DType::complex64;
  const double rate =
      multiplication_rate(spec.input_type) * (single && spec.allow_tf32 ? tf32_gain : 1);
  const double arithmetic = matrices * padded(form.m) * padded(form.n) * narrowness *
                            static_cast<double>(round_up(form.k, 8) + 8) / rate;
  const double start = (2 * launch_seconds) + (matrices * matrix_seconds);
  const double memory = 1.1 * seconds_to_move_all(spec);
  if (is_short_type(spec.input_type)) {
    const double slowdown = short_slowdown(form);
    const Index shares = matrices > 1 ? 1 : most_safe_shares(spec, form).value_or(size_limit);
    const double serial =
        short_term_seconds * static_cast<double>(form.k) / static_cast<double>(shares);
    return start +
           overlapped(std::min(slowdown, 2.0) * memory, slowdown * std::max(arithmetic, serial));
  }
  // Its fastest kernels load 16 bytes at a time.
  const bool aligned = (form.lda | form.ldb | form.ldc) * size_of(spec.input_type) % 16 == 0;
  return start + (overlapped(memory, arithmetic) * (aligned ? 1 : 1.15));
}

// Gives the `packed` tensors dense strides. For short floats, rows and columns are padded where
// that aligns the product. The padding may hold anything, since it only reaches the padding of c.
void pack_matrices(const KernelSpec& spec, std::array<bool, 3> packed, Groups& groups,
                   Route& route) {
  const std::array<Axes*, 3> sides{&groups.m, &groups.n, &groups.k};
  const std::array may_pad{packed[0] && packed[2], packed[1] && packed[2], false};
  std::array lengths{volume_of(groups.m), volume_of(groups.n), volume_of(groups.k)};
  const auto can_align = [&](size_t side) {
    return is_short_type(spec.input_type) && lengths[side] > 1 &&
           (may_pad[side] || lengths[side] % short_unit == 0);
  };
  std::array<std::pair<size_t, size_t>, 3> orders{{{0, 2}, {1, 2}, {0, 1}}};
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!packed[i]) continue;
    auto& [inner, outer] = orders[i];
    // The group with the tensor's innermost axis stays innermost, which makes the copy cheaper.
    if (has_unit_stride(*sides[outer], tensors[i])) std::swap(inner, outer);
    if (!can_align(inner) && can_align(outer)) std::swap(inner, outer);
    if (can_align(inner)) lengths[inner] = round_up(lengths[inner], short_unit);
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!packed[i]) continue;
    const auto [inner, outer] = orders[i];
    pack(std::array{sides[inner], sides[outer], &groups.batch}, tensors[i],
         type_of(spec, tensors[i]), route,
         std::array{lengths[inner], lengths[outer], volume_of(groups.batch)});
  }
  for (size_t side = 0; side < sides.size(); ++side) {
    if (lengths[side] == volume_of(*sides[side])) continue;
    sides[side]->resize(1);
    sides[side]->front().extent = lengths[side];
  }
}

std::optional<Route> route_packing(const KernelSpec& spec, std::array<bool, 3> packed) {
  Groups groups = group_axes(spec.axes);
  // A tensor that stays as it is decides the order of its groups.
  const auto leader = [&](size_t first, size_t second) {
    return tensors[packed[first] && !packed[second] ? second : first];
  };
  sort_by_stride(groups.m, leader(0, 2));
  sort_by_stride(groups.n, leader(1, 2));
  sort_by_stride(groups.k, leader(0, 1));
  sort_by_stride(groups.batch, packed[2] ? leader(0, 1) : &Axis::c);
  Route route{GemmForm{}};
  pack_matrices(spec, packed, groups, route);
  Axes axes;
  for (const Axes* group : {&groups.m, &groups.n, &groups.k, &groups.batch}) {
    axes.insert(axes.end(), group->begin(), group->end());
  }
  const GemmForm form = find_gemm_form(simplify(axes));
  const auto backwards = [](const Axis& axis) { return axis.a < 0 || axis.b < 0 || axis.c < 0; };
  if (!form.summed.empty() || form.independent.size() > 1 ||
      std::ranges::any_of(form.independent, backwards)) {
    return std::nullopt;
  }
  if (route.packing.bytes > spec.workspace_bytes && spec.workspace_bytes < least_packed_piece) {
    return std::nullopt;
  }
  route.params = form;
  route.seconds += product_seconds(spec, form);
  route.arithmetic_seconds = static_cast<double>(volume_of(form.independent) * form.k) *
                             static_cast<double>(round_up(form.m, 32) * round_up(form.n, 32)) /
                             multiplication_rate(spec.input_type);
  route.workspace_bytes += route.seconds < 100e-6 ? small_vendor_workspace : vendor_workspace;
  return route;
}

// The axis whose halving shrinks the packed tensors most. Of equals, the outermost keeps runs long.
int axis_to_shrink(const KernelSpec& spec, const Packing& packing) {
  const auto gain = [&](const Axis& axis) {
    Index elements = 0;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (packing.copies[i] && axis.*tensors[i] != 0)
        elements += elements_of(spec.axes, tensors[i]);
    }
    if (axis.c == 0 && is_short_type(spec.output_type)) elements = -1;  // it cannot be added to
    return std::pair(elements, std::abs(axis.a) + std::abs(axis.b) + std::abs(axis.c));
  };
  return static_cast<int>(std::ranges::max_element(spec.axes, {}, gain) - spec.axes.begin());
}

}  // namespace

Index safe_blas_workspace(const KernelSpec& spec, const GemmForm& form, Index bytes) {
  const std::optional<Index> shares = most_safe_shares(spec, form);
  const Index share_bytes = form.m * form.n * size_of(accumulator_of(spec.output_type));
  return shares ? std::min(bytes, *shares * share_bytes) : bytes;
}

std::optional<Route> blas_route(const KernelSpec& spec) {
  if (!is_blas_type(accumulator_of(spec.input_type))) return std::nullopt;
  std::optional<Route> best;
  for (unsigned set = 0; set < 8; ++set) {
    // The product takes at least as long as two launches, and each copy as long as one.
    if (best && best->seconds <= (2 + std::popcount(set)) * launch_seconds) continue;
    const auto route = route_packing(spec, {(set & 1U) != 0, (set & 2U) != 0, (set & 4U) != 0});
    if (route && (!best || route->seconds < best->seconds)) best = route;
  }
  if (best && best->packing.bytes > spec.workspace_bytes) {
    best->params = Halves{axis_to_shrink(spec, best->packing)};
  }
  return best;
}

}  // namespace einfold::gpu
