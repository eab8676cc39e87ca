#include "sim/short_floats.h"

#include <algorithm>

#include "base/errors.h"
#include "device/gpu/short_floats.h"

namespace einfold::sim {
namespace {

// A dense float32 stand-in for one tensor, with the copy into it, or for c out of it.
struct StandIn {
  Index elements = 0;
  cpu::Routine copy{};
};

// Gives `tensor` the stand-in's strides.
StandIn stand_in_for(StrideOf tensor, DType dtype, Axes& axes) {
  const bool is_result = tensor == &Axis::c;
  Axes copy;
  Index dense = 1;
  for (Axis& axis : axes) {
    if (axis.*tensor == 0) continue;
    copy.push_back(is_result ? Axis{axis.extent, dense, 0, axis.c}
                             : Axis{axis.extent, axis.*tensor, 0, dense});
    axis.*tensor = dense;
    dense *= axis.extent;
  }
  return {dense, cpu::make_routine({EINFOLD_CONVERT, is_result ? DType::float32 : dtype,
                                    is_result ? dtype : DType::float32, simplify(copy)})};
}

}  // namespace

cpu::Routine make_short_routine(const KernelSpec& spec) {
  const bool rounds = spec.output_type == spec.input_type;
  const Index terms = volume_of(spec.axes) / elements_of(spec.axes, &Axis::c);
  if (rounds ? terms > gpu::most_rounded_terms : spec.output_type != DType::float32) {
    fail_internal("a GPU cannot sum ", terms, " terms into ", name_of(spec.output_type));
  }
  Axes axes = spec.axes;
  const StandIn a = stand_in_for(&Axis::a, spec.input_type, axes);
  const StandIn b =
      spec.operation == EINFOLD_PRODUCT ? stand_in_for(&Axis::b, spec.input_type, axes) : StandIn{};
  const StandIn c = rounds ? stand_in_for(&Axis::c, spec.output_type, axes) : StandIn{};
  const cpu::Routine wide = cpu::make_routine(
      {spec.operation, DType::float32, DType::float32, simplify(axes), spec.workspace_bytes});
  return [=](const einfold_kernel_args& args) {
    std::vector<float> left(a.elements);
    std::vector<float> right(b.elements);
    std::vector<float> sums(c.elements);
    a.copy({args.a, nullptr, left.data(), nullptr, 0});
    if (b.copy) b.copy({args.b, nullptr, right.data(), nullptr, 0});
    wide({left.data(), right.data(), rounds ? sums.data() : args.c, args.workspace,
          args.accumulate});
    if (rounds) c.copy({sums.data(), nullptr, args.c, nullptr, 0});
  };
}

}  // namespace einfold::sim
