#include "gpu/launcher.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <numeric>

#include "base/errors.h"
#include "base/size_refusal.h"
#include "device/gpu/candidates.h"
#include "device/gpu/card.h"
#include "gpu/dot.h"
#include "gpu/kernels.h"
#ifdef EINFOLD_NVIDIA
#include "gpu/nvidia/boxed.h"
#endif

namespace einfold::gpu {
namespace {

using Args = einfold_kernel_args;

// Halves start at multiples of this where they can, so that both stay aligned.
constexpr Index half_unit = 64;

const void* advanced(const void* memory, Index bytes) {
  return static_cast<const std::byte*>(memory) + bytes;
}
void* advanced(void* memory, Index bytes) { return static_cast<std::byte*>(memory) + bytes; }

// A copy, or a sum with no workspace, from stride `a` to stride `c`.
Launcher make_unary(einfold_operation operation, DType from, DType to, const Axes& axes) {
  return make_launcher({operation, from, to, simplify(axes)});
}

Launcher make_halves(const KernelSpec& spec, int position) {
  const Axis axis = spec.axes[position];
  const Index half = ceil_div(axis.extent, 2);
  const Index length = half >= 4 * half_unit ? round_down(half, half_unit) : half;
  const auto make_part = [&](Index extent) {
    KernelSpec part = spec;
    part.axes[position].extent = extent;
    part.axes = simplify(part.axes);
    return std::make_shared<const Launcher>(make_launcher(part));
  };
  const auto first = make_part(length);
  const auto second = 2 * length == axis.extent ? first : make_part(axis.extent - length);
  const Index input_step = length * size_of(spec.input_type);
  const Index output_step = length * size_of(spec.output_type);
  return [=](Queue& queue, const Args& args) {
    (*first)(queue, args);
    (*second)(queue, {advanced(args.a, axis.a * input_step), advanced(args.b, axis.b * input_step),
                      advanced(args.c, axis.c * output_step), args.workspace,
                      axis.c == 0 ? 1 : args.accumulate});
  };
}

// Sums dense partial results into c.
Launcher make_gather(const KernelSpec& spec, Index shares) {
  Axes axes = spec.axes;
  std::erase_if(axes, [](const Axis& axis) { return axis.c == 0; });
  sort_by_stride(axes, &Axis::c);
  Index dense = 1;
  for (Axis& axis : axes) {
    axis = {axis.extent, dense, 0, axis.c};
    dense *= axis.extent;
  }
  axes.push_back({shares, dense, 0, 0});
  return make_unary(EINFOLD_SUM, accumulator_of(spec.output_type), spec.output_type, axes);
}

// Surrounds a route's kernel with its packing and the gathering of its shares.
Launcher make_routed(const KernelSpec& spec, const Route& route, const Launcher& kernel) {
  std::array<Launcher, 3> copies;
  std::array offsets = route.packing.offsets;
  for (size_t i = 0; i < copies.size(); ++i) {
    const auto& copy = route.packing.copies[i];
    const DType dtype = type_of(spec, tensors[i]);
    if (copy) copies[i] = make_unary(EINFOLD_CONVERT, dtype, dtype, *copy);
  }
  if (route.shares > 1) {
    copies[2] = make_gather(spec, route.shares);
    offsets[2] = route.shares_offset;
  }
  return [kernel, copies, offsets, swapped = route.swapped](Queue& queue, const Args& args) {
    const auto packed = [&](size_t i) { return advanced(args.workspace, offsets[i]); };
    const auto operand = [&](size_t i, const void* given) -> const void* {
      if (!copies[i]) return given;
      copies[i](queue, {given, nullptr, packed(i), nullptr, 0});
      return packed(i);
    };
    kernel(queue,
           {operand(0, swapped ? args.b : args.a), operand(1, swapped ? args.a : args.b),
            copies[2] ? packed(2) : args.c, args.workspace, copies[2] ? 0 : args.accumulate});
    if (copies[2]) copies[2](queue, {packed(2), nullptr, args.c, nullptr, args.accumulate});
  };
}

template <class Params>
Launcher make_product(const KernelSpec& spec, const Route& route, const Params& params) {
  const DType to = route.shares > 1 ? accumulator_of(spec.output_type) : spec.output_type;
  return make_routed(spec, route,
                     [params, from = spec.input_type, to](Queue& queue, const Args& args) {
                       check(launch(params, from, to, args, queue.stream), "launching a kernel");
                     });
}

Launcher make_product(const KernelSpec& spec, const Route& route, const DotParams& params) {
  const bool is_plain = route.workspace_bytes == 0 && !route.swapped &&
                        spec.input_type == spec.output_type && is_blas_type(spec.input_type);
  if (is_plain && is_small(params)) return SmallSum{params, spec.input_type};
  return make_product<DotParams>(spec, route, params);
}

Launcher make_product(const KernelSpec& spec, const Route& /*route*/, const Halves& halves) {
  return make_halves(spec, halves.axis);
}

#ifdef EINFOLD_NVIDIA
Launcher make_product(const KernelSpec& spec, const Route& route, const GemmForm& form) {
  const Index packed = route.packing.bytes;
  const Index workspace = safe_blas_workspace(spec, form, spec.workspace_bytes - packed);
  const bool emulates = has_slow_float64(current_model());
  const auto multiply = [spec, form, packed, workspace, emulates](Queue& queue, Args args) {
    if (form.swapped) std::swap(args.a, args.b);
    args.workspace = advanced(args.workspace, packed);
    queue.blas.multiply(
        {form, spec.input_type, spec.output_type, spec.allow_tf32, emulates, args, workspace},
        queue.stream);
  };
  return [spec, by_vendor = make_routed(spec, route, multiply)](Queue& queue, const Args& args) {
    try {
      by_vendor(queue, args);
    } catch (const SizeRefusal&) {
      const Route plain = plain_route(spec);
      make_product(spec, plain, std::get<TiledParams>(plain.params))(queue, args);
    }
  };
}

// The split product adds nothing if it finds numbers that it cannot split, and raises a flag at the
// start of the workspace. The plain product that follows runs only then, so the host never waits.
Launcher make_product(const KernelSpec& spec, const Route& route, const SplitParams& params) {
  const Route plain = plain_route(spec);
  TiledParams conditional = std::get<TiledParams>(plain.params);
  conditional.only_if_flagged = true;
  return [split = make_product<SplitParams>(spec, route, params),
          rescue = make_product(spec, plain, conditional)](Queue& queue, const Args& args) {
    split(queue, args);
    rescue(queue, args);
  };
}

Toolset toolset() {
  if (is_portable(own_place)) return Toolset::portable;
  const einfold_device_info& card = current_model();
  if (card.is_hopper == 0 || !can_split()) return Toolset::nvidia;
  return has_slow_float64(card) ? Toolset::hopper : Toolset::full_hopper;
}
#else
template <class Params>
  requires std::same_as<Params, GemmForm> || std::same_as<Params, SplitParams> ||
           std::same_as<Params, BoxedParams>
Launcher make_product(const KernelSpec& /*spec*/, const Route& /*route*/,
                      const Params& /*params*/) {
  fail_internal("a product took a route that only NVIDIA's GPUs have");
}

Toolset toolset() { return Toolset::portable; }
#endif

// A copy of short floats as larger elements, if runs of them are contiguous in both tensors.
std::optional<KernelSpec> in_larger_elements(KernelSpec spec) {
  if (spec.operation != EINFOLD_CONVERT || spec.input_type != spec.output_type ||
      !is_short_type(spec.input_type)) {
    return std::nullopt;
  }
  const auto is_run = [](const Axis& axis) { return axis.a == 1 && axis.c == 1; };
  if (std::ranges::count_if(spec.axes, is_run) != 1) return std::nullopt;
  Index count = 8;
  for (const Axis& axis : spec.axes) {
    count = std::gcd(count, is_run(axis) ? axis.extent : std::gcd(axis.a, axis.c));
  }
  if (count == 1) return std::nullopt;
  for (Axis& axis : spec.axes) {
    axis = is_run(axis) ? Axis{axis.extent / count, 1, 0, 1}
                        : Axis{axis.extent, axis.a / count, 0, axis.c / count};
  }
  const DType narrower = count == 2 ? DType::uint32 : DType::uint64;
  const DType larger = count == 8 ? DType::complex128 : narrower;
  return KernelSpec{EINFOLD_CONVERT, larger, larger, simplify(spec.axes)};
}

Launcher make_copy(KernelSpec spec) {
  if (spec.operation == EINFOLD_ZERO) spec.input_type = spec.output_type;
  if (const std::optional<int> axis = axis_to_halve(spec, toolset()))
    return make_halves(spec, *axis);
  if (spec.operation == EINFOLD_CONJUGATE || spec.operation == EINFOLD_UPDATE) {
    const auto change = spec.operation == EINFOLD_UPDATE ? launch_update : launch_conjugate;
    return [change, params = copy_params(spec), dtype = spec.input_type](Queue& queue,
                                                                         const Args& args) {
      check(change(params, dtype, args, queue.stream), "launching a kernel");
    };
  }
  Launcher plain = [params = copy_params(spec), from = spec.input_type, to = spec.output_type](
                       Queue& queue, const Args& args) {
    check(launch(params, from, to, args, queue.stream), "launching a copy");
  };
  const std::optional<KernelSpec> larger = in_larger_elements(spec);
  if (!larger) return plain;
  return [plain, quick = make_copy(*larger), size = size_of(larger->input_type)](Queue& queue,
                                                                                 const Args& args) {
    const auto addresses =
        std::bit_cast<std::intptr_t>(args.a) | std::bit_cast<std::intptr_t>(args.c);
    (addresses % size == 0 ? quick : plain)(queue, args);
  };
}

}  // namespace

void SmallSum::operator()(Queue& queue, const Args& args) const {
  check(launch(params, dtype, dtype, args, queue.stream), "launching a kernel");
}

Launcher make_launcher(const KernelSpec& spec) {
  if (spec.operation != EINFOLD_SUM && spec.operation != EINFOLD_PRODUCT) return make_copy(spec);
  const Route route = choose_route(spec, toolset(), float64_slowdown_of(current_model()));
  return std::visit([&](const auto& params) { return make_product(spec, route, params); },
                    route.params);
}

}  // namespace einfold::gpu
