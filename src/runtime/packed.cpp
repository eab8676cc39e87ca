#include "runtime/packed.h"

#include <algorithm>
#include <charconv>

#include "base/errors.h"
#include "store/packed_array.h"

namespace einfold {
namespace {

Symmetry eightfold() { return {{{0, 1}, {2, 3}}, true}; }

std::string shown_group(const std::vector<int>& group) { return "(" + join(group, ", ") + ")"; }

}  // namespace

std::string shown(const Symmetry& symmetry) {
  if (symmetry == eightfold()) return "'s8'";
  std::vector<std::string> groups;
  std::ranges::transform(symmetry.groups, std::back_inserter(groups), shown_group);
  return concat("[", join(groups, ", "), "]", symmetry.exchanges_groups ? ", exchanged" : "");
}

Symmetry parse_symmetry(std::string_view text) {
  if (trim(text) == "s8") return eightfold();
  Symmetry symmetry;
  if (trim(text).empty()) return symmetry;
  for (const std::string& listed : split(text, ';')) {
    std::vector<int>& group = symmetry.groups.emplace_back();
    for (const std::string& word : split(listed, ',')) {
      const std::string_view digits = trim(word);
      const auto [end, error] = std::from_chars(digits.begin(), digits.end(), group.emplace_back());
      if (error == std::errc{} && end == digits.end()) continue;
      fail_value("'", text,
                 "' is not a symmetry. Write groups of axes like 0,1,2 or 0,1;2,3, or s8.");
    }
  }
  return symmetry;
}

std::string format_symmetry(const Symmetry& symmetry) {
  if (symmetry == eightfold()) return "s8";
  std::vector<std::string> groups;
  for (const std::vector<int>& group : symmetry.groups) groups.push_back(join(group, ","));
  return join(groups, ";");
}

void check_axes(const Shape& shape, const Symmetry& symmetry, std::string_view owner) {
  const auto refuse = [&](const auto&... reason) {
    fail_value(owner, " has shape ", format_shape(shape), " and the symmetry ", shown(symmetry),
               ", but ", reason...);
  };
  std::vector<bool> is_taken(shape.size());
  for (const std::vector<int>& group : symmetry.groups) {
    if (group.size() < 2) refuse("a group needs two axes or more.");
    for (int i = 0; i < count_of(group); ++i) {
      const int axis = group[i];
      if (axis < 0 || axis >= count_of(shape)) refuse("it has no axis ", axis, ".");
      if (is_taken[axis]) refuse("axis ", axis, " is named twice.");
      is_taken[axis] = true;
      if (axis != group.front() + i) {
        refuse("the axes ", shown_group(group),
               " are not adjacent and ascending. Transpose it first.");
      }
      if (shape[axis] != shape[group.front()])
        refuse("the axes ", shown_group(group), " differ in extent.");
    }
  }
  if (!symmetry.exchanges_groups) return;
  const auto& groups = symmetry.groups;
  if (groups.size() != 2 || groups[0].size() != groups[1].size() ||
      shape[groups[0].front()] != shape[groups[1].front()]) {
    refuse("only two groups of one shape can trade places.");
  }
}

std::vector<Index> packed_shape(const std::vector<Index>& shape, const Symmetry& symmetry) {
  if (count_of(shape) > max_dimensions) {
    fail_value("a tensor has ", shape.size(), " dimensions; the limit is ", max_dimensions, ".");
  }
  checked_volume(shape, 1, "a tensor");
  check_axes(shape, symmetry, "a tensor");
  std::vector<std::vector<int>> groups = symmetry.groups;
  std::ranges::sort(groups, std::greater{});
  Shape packed = shape;
  for (const std::vector<int>& group : groups) {
    packed[group.front()] = sorted_tuples(shape[group.front()], count_of(group));
    packed.erase(packed.begin() + group.front() + 1, packed.begin() + group.back() + 1);
  }
  if (!symmetry.exchanges_groups) return packed;
  if (groups[1].back() + 1 != groups[0].front())
    fail_value("the groups ", shown(symmetry), " must be adjacent to be packed as one axis.");
  const int axis = groups[1].front();
  packed[axis] = sorted_tuples(packed[axis], 2);
  packed.erase(packed.begin() + axis + 1);
  return packed;
}

Tensor packed_tensor(Tensor data, std::vector<Index> shape, Symmetry symmetry) {
  const Shape wanted = packed_shape(shape, symmetry);
  if (data.is_block() || packed_data_of(data) != nullptr || sparse_of(data) != nullptr) {
    fail_value("the data of a packed tensor must be a whole, dense array, file or store.");
  }
  const bool is_output_file = is_named_file(data) && data.shape.empty();
  if (is_output_file) data.shape = wanted;
  if (data.shape != wanted) {
    fail_value("a tensor of shape ", format_shape(shape), " that is packed by ", shown(symmetry),
               " needs data of shape ", format_shape(wanted), ", not ", format_shape(data.shape),
               ".");
  }
  if (symmetry.groups.empty()) return data;
  check_layout(data, "the data of a packed tensor");
  Tensor tensor = tensor_of({.dtype = data.dtype, .shape = std::move(shape)});
  tensor.conjugated = std::exchange(data.conjugated, false);
  tensor.symmetry = symmetry;
  Tensor::Backing backing = *tensor.backing;
  backing.packed =
      std::make_shared<const PackedData>(PackedData{std::move(data), std::move(symmetry)});
  tensor.backing = std::make_shared<const Tensor::Backing>(std::move(backing));
  return tensor;
}

Tensor with_data(Tensor packed, Tensor data) {
  packed.dtype = data.dtype;
  packed.backing =
      packed_tensor(std::move(data), packed.shape, packed_data_of(packed)->symmetry).backing;
  return packed;
}

}  // namespace einfold
