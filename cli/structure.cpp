#include "structure.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace einfold::cli {
namespace {

// The least extent of which `count` descending indices have at least that many choices.
std::int64_t extent_for(std::int64_t choices, size_t count) {
  const auto choices_of = [&](std::int64_t extent) {
    double product = 1;
    for (size_t i = 0; i < count; ++i)
      product = product * (static_cast<double>(extent) + static_cast<double>(i)) /
                static_cast<double>(i + 1);
    return std::round(product);
  };
  std::int64_t extent = 0;
  while (choices_of(extent) < static_cast<double>(choices)) ++extent;
  return extent;
}

// packed_tensor() then refuses data that no tensor would give.
std::vector<std::int64_t> unpacked_shape(const Tensor& data, const Symmetry& symmetry) {
  std::vector<std::int64_t> shape = data.shape;
  if (symmetry.exchanges_groups && shape.size() == 1) shape.assign(2, extent_for(shape[0], 2));
  std::vector<std::vector<int>> groups = symmetry.groups;
  std::ranges::sort(groups);
  for (const std::vector<int>& group : groups) {
    if (group.size() < 2 || group.front() < 0 || group.front() >= std::ssize(shape))
      fail_usage(data.path + " has no axis that the groups " + format_symmetry(symmetry) +
                 " could pack.");
    const std::int64_t extent = extent_for(shape[group.front()], group.size());
    shape.insert(shape.erase(shape.begin() + group.front()), group.size(), extent);
  }
  return shape;
}

}  // namespace

Structure::Structure(Arguments& arguments) {
  for (const std::string flag : {"--symmetric", "--packed"}) {
    while (const std::optional<std::string> value = arguments.take_value(flag)) {
      const size_t mark = std::min(value->find('='), value->size());
      const bool is_packed = flag == "--packed";
      const bool is_output = is_packed && value->starts_with("out=");
      size_t input = 0;
      const auto [end, error] = std::from_chars(value->data(), value->data() + mark, input);
      if (!is_output && (error != std::errc{} || *end != '=')) {
        fail_usage(flag + " is '" + *value + "', but must be an input's number" +
                   (is_packed ? " or out" : "") + " and its axes, such as 0=0,1,2 or 0=s8.");
      }
      const Symmetry symmetry = parse_symmetry(value->substr(mark + 1));
      if (is_output) {
        output_ = symmetry;
      } else if (!inputs_.emplace(input, Declared{symmetry, is_packed}).second) {
        fail_usage("input " + std::to_string(input) + " is given two symmetries.");
      }
    }
  }
}

std::vector<Tensor> Structure::operands(std::vector<Tensor> inputs) const {
  for (const auto& [number, declared] : inputs_) {
    if (number >= inputs.size()) {
      fail_usage("input " + std::to_string(number) + " is given a symmetry, but the " +
                 std::to_string(inputs.size()) + " inputs are numbered from 0.");
    }
    Tensor& input = inputs[number];
    if (!declared.is_packed) {
      input.symmetry = declared.symmetry;
      continue;
    }
    const auto shape = input.path.empty() ? input.shape : unpacked_shape(input, declared.symmetry);
    if (input.path.empty()) input.shape = packed_shape(shape, declared.symmetry);
    input = packed_tensor(input, shape, declared.symmetry);
  }
  return inputs;
}

}  // namespace einfold::cli
