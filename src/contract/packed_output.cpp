#include "contract/packed_output.h"

#include <algorithm>

#include "base/errors.h"
#include "contract/request.h"
#include "runtime/packed.h"

namespace einfold {
namespace {

bool implies(const Symmetry& known, const Symmetry& wanted) {
  const auto are_in_one_group = [&](int first, int last) {
    return std::ranges::any_of(known.groups, [&](const std::vector<int>& group) {
      return group.front() <= first && last <= group.back();
    });
  };
  const auto& groups = wanted.groups;
  if (wanted.exchanges_groups) {
    return (known.exchanges_groups && std::ranges::is_permutation(known.groups, groups)) ||
           are_in_one_group(std::ranges::min(groups).front(), std::ranges::max(groups).back());
  }
  return std::ranges::all_of(groups, [&](const std::vector<int>& group) {
    return are_in_one_group(group.front(), group.back());
  });
}

Tensor checked_on_this_rank(const Subscripts& subscripts, const std::vector<Tensor>& operands,
                            const Tensor& out, const Settings& settings, Update update) {
  const auto& [data, symmetry] = *packed_data_of(out);
  std::vector<Tensor> wholes;
  std::ranges::transform(operands, std::back_inserter(wholes), whole_of);
  const bool to_file = is_named_file(data);
  const Tensor result = make_request(subscripts, wholes, to_file ? nullptr : &out, settings).result;
  check_output(out, result.shape, "the output");
  check_output(data, data.shape, "the output's data");
  if (settings.slices) {
    fail_value("a range of --slices need not be symmetric, so its output cannot be packed.");
  }
  if (std::ranges::none_of(operands, is_description)) {
    if (const Symmetry known = result_symmetry(subscripts, wholes); !implies(known, symmetry)) {
      fail_value("the output is packed by ", shown(symmetry), ", but ",
                 known.groups.empty() ? "no symmetry" : "only the symmetry " + shown(known),
                 " follows from the operands, so packing would drop elements that may differ.\n  ",
                 "Declare the operands' symmetry, and pass the same array wherever two are equal.");
    }
  }
  if (!to_file) return out;
  if (update == Update::added) {
    fail_value("beta must be 0 for packed data that is a file, since that is written anew.");
  }
  Tensor file = output_file(data.path);
  file.dtype = result.dtype;
  return with_data(out, std::move(file));
}

}  // namespace

Tensor checked_packed_output(Call call, const Subscripts& subscripts,
                             const std::vector<Tensor>& operands, const Tensor& out) {
  Tensor checked;
  const auto check = [&] {
    checked =
        checked_on_this_rank(subscripts, operands, out, call.settings(), update_of(call.control()));
  };
  call.settings().comm ? call.together([&](Group& /*group*/) { check(); }) : check();
  return checked;
}

}  // namespace einfold
