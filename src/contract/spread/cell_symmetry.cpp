#include "contract/spread/cell_symmetry.h"

#include "contract/schedule/packing.h"

namespace einfold {
namespace {

bool is_cut(const SpreadJob& job, const Shape& cell, Label label) {
  return label != no_label && cell[label] < job.job.expression.extents[label];
}

// Only adjacent axes can form a group, so one that is cut divides its group.
Symmetry uncut_part(const SpreadJob& job, const Symmetry& declared, const Labels& axes,
                    const Shape& cell) {
  Symmetry left;
  for (const std::vector<int>& group : declared.groups) {
    left.groups.emplace_back();
    for (const int axis : group) {
      is_cut(job, cell, axes[axis]) ? void(left.groups.emplace_back())
                                    : left.groups.back().push_back(axis);
    }
  }
  std::erase_if(left.groups, [](const std::vector<int>& group) { return group.size() < 2; });
  left.exchanges_groups = declared.exchanges_groups && left.groups == declared.groups;
  return left;
}

}  // namespace

std::vector<LabelGroup> uncut_groups(const SpreadJob& job, std::vector<LabelGroup> groups,
                                     const Shape& cell) {
  for (LabelGroup& group : groups)
    std::erase_if(group.labels, [&](Label label) { return is_cut(job, cell, label); });
  std::erase_if(groups, [](const LabelGroup& group) { return group.labels.size() < 2; });
  return groups;
}

CellSymmetry symmetry_in_cell(const SpreadJob& job, std::span<const Distribution> tensors,
                              std::span<const int> inputs, const Shape& cell) {
  const std::vector<OperandSymmetry>& given = job.job.symmetries;
  CellSymmetry found;
  if (given.empty()) return found;
  const std::vector<Term>& terms = job.job.expression.inputs;
  // A cell has a diagonal as one axis, so that operand counts as an ordinary tensor.
  const auto keeps_its_axes = [&](int tensor) {
    if (tensor >= count_of(given)) return false;
    const Term& term = terms[tensor];
    return std::ssize(term.axes) - std::ranges::count(term.axes, no_label) ==
           std::ssize(term.labels);
  };
  const auto show_one_box = [&](int first, int second) {
    return keeps_its_axes(first) && given[first].twin == given[second].twin &&
           std::ranges::equal(terms[first].axes, terms[second].axes, [&](Label x, Label y) {
             return x == y || (!is_cut(job, cell, x) && !is_cut(job, cell, y));
           });
  };
  for (const int tensor : inputs) {
    if (keeps_its_axes(tensor)) {
      OperandSymmetry own = given[tensor];
      own.twin = 0;
      while (!show_one_box(inputs[own.twin], tensor)) ++own.twin;
      found.axes.push_back(terms[tensor].axes);
      own.declared = uncut_part(job, own.declared, found.axes.back(), cell);
      found.inputs.push_back(std::move(own));
      continue;
    }
    const std::vector<LabelGroup> groups = uncut_groups(job, tensors[tensor].symmetry, cell);
    found.axes.push_back(with_groups_adjacent(tensors[tensor].labels, groups));
    found.inputs.push_back({.twin = count_of(found.inputs),
                            .is_complex = kind_of(job.job.work_type) == Kind::complex,
                            .declared = symmetry_on_axes(found.axes.back(), groups)});
  }
  for (Labels& axes : found.axes) {
    for (Label& label : axes) label = label == no_label || cell[label] == 1 ? no_label : label;
  }
  return found;
}

}  // namespace einfold
