#include "contract/gradient/task.h"

#include <algorithm>

#include "base/errors.h"
#include "contract/sparse_operands.h"
#include "runtime/packed.h"
#include "store/formats.h"

namespace einfold::gradient {
namespace {

// The narrowest type, so that it converts safely to any other.
constexpr std::int8_t default_cotangent = 1;

std::string result_name(const CallTensors& tensors, int result) {
  const int input = std::ranges::find(tensors.parts, result, &Part::result)->input;
  return input == tensors.cotangent() ? "the value" : concat("the gradient of operand ", input);
}

std::string input_name(const CallTensors& tensors, int input) {
  return input == tensors.cotangent() ? "the cotangent" : concat("operand ", input);
}

const Shape& whole_shape_of(const Tensor& tensor) {
  return tensor.is_block() ? tensor.whole_shape : tensor.shape;
}

Tensor unit_cotangent(const Shape& shape) {
  if (std::ranges::count(shape, 1) != std::ssize(shape)) {
    fail_value("the result has shape ", format_shape(shape),
               ", so its gradients need a cotangent of that shape.");
  }
  return {&default_cotangent, DType::int8, shape};
}

std::vector<Part> gradient_parts(const std::vector<Tensor>& operands,
                                 const Derivatives& derivatives) {
  const auto& [cotangent, value, gradients, gradient_of] = derivatives;
  if (gradient_of.empty() ? gradients.size() != operands.size()
                          : gradient_of.size() != operands.size()) {
    fail_value("there are ", counted(count_of(operands), "operand"), " and ",
               counted(count_of(gradients), "gradient"),
               ". Give a gradient for each operand, or say of each which gradient is its own.");
  }
  std::vector<Part> parts;
  std::vector<bool> is_used(gradients.size());
  for (int i = 0; i < count_of(operands); ++i) {
    const int place = gradient_of.empty() ? i : gradient_of[i];
    if (place < -1 || place >= count_of(gradients)) {
      fail_value("operand ", i, " is to have gradient ", place, ", but there are only ",
                 gradients.size(), ". Use -1 for none.");
    }
    if (place < 0) continue;
    is_used[place] = true;
    parts.push_back({i, place, operands[i].conjugated != gradients[place].conjugated});
  }
  if (const auto idle = std::ranges::find(is_used, false); idle != is_used.end())
    fail_value("gradient ", idle - is_used.begin(), " belongs to no operand.");
  return parts;
}

void check_part(const Task& task, const CallTensors& tensors, const Part& part, Casting casting) {
  const Tensor& input = tensors.inputs[part.input];
  const Tensor& result = tensors.results[part.result];
  const std::string name = result_name(tensors, part.result);
  if (part.input != tensors.cotangent() &&
      (sparse_of(input) != nullptr || packed_data_of(input) != nullptr)) {
    fail_type("operand ", part.input, " is ", sparse_of(input) != nullptr ? "sparse" : "packed",
              ", and can have no gradient. Ask only for the others, or make it dense.");
  }
  if (packed_data_of(result) != nullptr) fail_type(name, " cannot be packed. Give a dense tensor.");
  check_output(result, result.shape, name);
  if (whole_shape_of(result) != whole_shape_of(input)) {
    fail_value(name, " has shape ", format_shape(whole_shape_of(result)), ", but must have ",
               format_shape(whole_shape_of(input)), ".");
  }
  if (part.input != tensors.cotangent() && kind_of(result.dtype) < Kind::real)
    check_cast(task.result_type, result.dtype, name, casting);
}

struct Extent {
  DeviceId where;
  std::uintptr_t begin;
  std::uintptr_t end;
  int number;  // of an input, or after those of a result
};

void check_memory_is_apart(const CallTensors& tensors) {
  const int inputs = count_of(tensors.inputs);
  std::vector<Extent> extents;
  for (int i = 0; i < inputs + count_of(tensors.results); ++i) {
    const Tensor& tensor = data_of(i < inputs ? tensors.inputs[i] : tensors.results[i - inputs]);
    if (tensor.data == nullptr) continue;
    const auto [low, high] = byte_span(tensor);
    const auto address = reinterpret_cast<std::uintptr_t>(tensor.data);
    if (low < high) extents.push_back({location_of(tensor), address + low, address + high, i});
  }
  std::ranges::sort(extents, {}, [](const Extent& each) {
    return std::tuple(each.where.place, each.where.ordinal, each.begin);
  });
  std::array<const Extent*, 2> furthest{};  // of the inputs, and of the results
  for (const Extent& extent : extents) {
    const size_t kind = extent.number < inputs ? 0 : 1;
    for (const Extent* other : std::span(furthest).subspan(1 - kind)) {
      if (other == nullptr || other->where != extent.where || other->end <= extent.begin) continue;
      const auto [first, second] = std::minmax(other->number, extent.number);
      fail_value(result_name(tensors, second - inputs), " shares memory with ",
                 first < inputs ? input_name(tensors, first) : result_name(tensors, first - inputs),
                 ". Give it memory of its own.");
    }
    const Extent*& own = furthest.at(kind);
    if (own == nullptr || own->where != extent.where || own->end < extent.end) own = &extent;
  }
}

}  // namespace

CallTensors gather_tensors(const std::vector<Tensor>& operands, const Derivatives& derivatives,
                           const Tensor& planned) {
  CallTensors tensors{{}, derivatives.gradients, gradient_parts(operands, derivatives)};
  tensors.inputs.reserve(operands.size() + 1);
  tensors.inputs = operands;
  tensors.inputs.push_back(derivatives.cotangent ? *derivatives.cotangent
                                                 : unit_cotangent(whole_shape_of(planned)));
  if (derivatives.value) {
    tensors.parts.push_back(
        {tensors.cotangent(), count_of(tensors.results), derivatives.value->conjugated});
    tensors.results.push_back(*derivatives.value);
  }
  for (const Part& part : tensors.parts) {
    Tensor& result = tensors.results[part.result];
    result.conjugated = false;
    if (!is_named_file(result)) continue;
    const Tensor& like = part.input == tensors.cotangent() ? planned : operands[part.input];
    result.dtype = kind_of(like.dtype) >= Kind::real ? like.dtype : planned.dtype;
    result.shape = whole_shape_of(like);
    result.strides = c_order_strides(result.shape);
  }
  return tensors;
}

bool is_unit_cotangent(const Tensor& tensor) { return tensor.data == &default_cotangent; }

void check_addresses(const CallTensors& tensors) {
  const auto is_sound = [](const Tensor& tensor) {
    const auto address = reinterpret_cast<std::uintptr_t>(tensor.data);
    return address != 0 && address % alignment_of(tensor) == 0;
  };
  for (int i = 0; i < count_of(tensors.inputs); ++i) {
    if (!is_sound(tensors.inputs[i])) check_data(tensors.inputs[i], input_name(tensors, i));
  }
  for (int i = 0; i < count_of(tensors.results); ++i) {
    const Tensor& result = tensors.results[i];
    if (!is_sound(result)) check_data(result, result_name(tensors, i));
    for (int other = 0; other < i && is_named_file(result); ++other) {
      const Tensor& earlier = tensors.results[other];
      if (!is_named_file(earlier) || !same_place(earlier.path, result.path)) continue;
      fail_value(result_name(tensors, i), " and ", result_name(tensors, other), " both go to ",
                 result.path, ". Give each its own file.");
    }
  }
  check_memory_is_apart(tensors);
}

Task make_task(const Subscripts& subscripts, const CallTensors& tensors, const Settings& settings) {
  if (settings.slices || settings.strip_exponent) {
    fail_value(settings.slices ? "--slices" : "--strip-exponent",
               " cannot be used for gradients. Leave it out.");
  }
  std::vector<Tensor> operands;
  for (int i = 0; i < tensors.cotangent(); ++i) operands.push_back(whole_of(tensors.inputs[i]));
  std::optional<Tensor> value;
  if (!tensors.parts.empty() && tensors.parts.back().input == tensors.cotangent())
    value = whole_of(tensors.results.back());
  Request request = make_request(subscripts, operands, value ? &*value : nullptr, settings);
  Task task{std::move(request.job), request.result.dtype, {{}, {}, tensors.parts}};
  Job& job = task.job;
  task.sparse = list_sparse(job, operands);
  job.symmetries.clear();  // a gradient lacks the symmetry of the value
  if (accumulator_of(task.result_type) != job.work_type) task.result_type = job.work_type;
  if (job.work_type == DType::boolean) fail_type("gradients need numbers, not bool.");

  const Tensor& cotangent = tensors.inputs.back();
  check_layout(cotangent, "the cotangent");
  if (whole_shape_of(cotangent) != request.result.shape) {
    fail_value("the cotangent has shape ", format_shape(whole_shape_of(cotangent)),
               ", but the result has ", format_shape(request.result.shape), ".");
  }
  if (!is_unit_cotangent(cotangent)) {
    check_cast(cotangent.dtype, task.result_type, "the cotangent",
               std::max(settings.casting, Casting::same_kind));
  }
  // TF32 is exact for two operands of 16 bits, and so only if the cotangent has 16 too.
  if (accumulator_of(cotangent.dtype) == cotangent.dtype) job.allow_tf32 = settings.allow_tf32;
  for (Part& part : task.layouts.parts) {
    check_part(task, tensors, part, settings.casting);
    part.conjugated = task.conjugates(tensors.results[part.result], part.conjugated);
  }
  std::ranges::transform(tensors.inputs, std::back_inserter(task.layouts.inputs), layout_of);
  std::ranges::transform(tensors.results, std::back_inserter(task.layouts.results), layout_of);
  return task;
}

}  // namespace einfold::gradient
