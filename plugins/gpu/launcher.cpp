#include "gpu/launcher.h"

#include <memory>

#include "device/gpu/route.h"
#include "gpu/kernels.h"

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
Launcher make_unary(einfold_operation operation, DType dtype, const Axes& axes) {
  return make_launcher({operation, dtype, dtype, simplify(axes)});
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

Launcher make_blas(const KernelSpec& spec, const BlasParams& params) {
  std::array<Launcher, 3> copies;
  for (size_t i = 0; i < copies.size(); ++i) {
    const auto& packing = params.packing[i];
    if (packing) copies[i] = make_unary(EINFOLD_CONVERT, spec.input_type, *packing);
  }
  return [spec, params, copies](Queue& queue, const Args& args) {
    const auto packed = [&](size_t i) { return advanced(args.workspace, params.offsets[i]); };
    const auto operand = [&](size_t i, const void* given) -> const void* {
      if (!copies[i]) return given;
      copies[i](queue, {given, nullptr, packed(i), nullptr, 0});
      return packed(i);
    };
    Args product{operand(0, args.a), operand(1, args.b), copies[2] ? packed(2) : args.c,
                 advanced(args.workspace, params.packed_bytes), copies[2] ? 0 : args.accumulate};
    if (params.form.swapped) std::swap(product.a, product.b);
    queue.blas.multiply({params.form, spec.input_type, spec.allow_tf32, product,
                         spec.workspace_bytes - params.packed_bytes},
                        queue.stream);
    if (copies[2]) copies[2](queue, {packed(2), nullptr, args.c, nullptr, args.accumulate});
  };
}

// Sums the dense partial results in the workspace into c.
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
  return make_unary(EINFOLD_SUM, spec.output_type, axes);
}

template <class Params>
Launcher make_own(const KernelSpec& spec, const Route& route, const Params& params) {
  const Launcher gather = route.shares > 1 ? make_gather(spec, route.shares) : Launcher{};
  return [params, gather, swapped = route.swapped, dtype = spec.input_type](Queue& queue,
                                                                            const Args& args) {
    Args own = gather ? Args{args.a, args.b, args.workspace, nullptr, 0} : args;
    if (swapped) std::swap(own.a, own.b);
    check(launch(params, dtype, own, queue.stream), "launching a kernel");
    if (gather) gather(queue, {args.workspace, nullptr, args.c, nullptr, args.accumulate});
  };
}

Launcher make_copy(KernelSpec spec) {
  if (spec.operation == EINFOLD_ZERO) spec.input_type = spec.output_type;
  if (const std::optional<int> axis = axis_to_halve(spec)) return make_halves(spec, *axis);
  return [params = copy_params(spec), from = spec.input_type, to = spec.output_type](
             Queue& queue, const Args& args) {
    check(launch(params, from, to, args, queue.stream), "launching a copy");
  };
}

}  // namespace

Launcher make_launcher(const KernelSpec& spec) {
  if (spec.operation == EINFOLD_ZERO || spec.operation == EINFOLD_CONVERT) return make_copy(spec);
  const Route route = choose_route(spec);
  return std::visit(
      [&]<class Params>(const Params& params) {
        if constexpr (std::is_same_v<Params, Halves>) {
          return make_halves(spec, params.axis);
        } else if constexpr (std::is_same_v<Params, BlasParams>) {
          return make_blas(spec, params);
        } else {
          return make_own(spec, route, params);
        }
      },
      route.params);
}

}  // namespace einfold::gpu
