#include "expr/symmetry.h"

#include <numeric>

namespace einfold {
namespace {

// A search that takes longer finds nothing, which only costs flops.
constexpr int most_search_steps = 4096;

}  // namespace

// Looks for a renaming of labels that turns the operands into each other. Renaming summed labels
// changes nothing, so the tensor is invariant under what that renaming does to the open ones.
class Subnetwork::Search {
 public:
  Search(const Subnetwork& network, bool conjugates)
      : network_(network),
        conjugates_(conjugates),
        images_(network.expression_.extents.size(), no_label),
        is_image_(images_.size()),
        is_taken_(network.operands_.size()) {}

  void require(Label label, Label image) {
    images_[label] = image;
    is_image_[image] = true;
  }
  Label image_of(Label label) const { return images_[label]; }

  // Finds partners for the operands from `place` on.
  bool match(size_t place = 0) {
    const std::vector<int>& operands = network_.operands_;
    if (place == operands.size()) return true;
    const OperandSymmetry& own = network_.symmetries_[operands[place]];
    for (size_t other = 0; other < operands.size(); ++other) {
      const OperandSymmetry& partner = network_.symmetries_[operands[other]];
      if (is_taken_[other] || partner.twin != own.twin) continue;
      if (own.is_complex && (own.conjugated != partner.conjugated) != conjugates_) continue;
      is_taken_[other] = true;
      Labels targets = network_.expression_.inputs[operands[other]].axes;
      if (match_axes(place, targets, 0)) return true;
      if (own.declared.exchanges_groups) {
        const std::vector<std::vector<int>>& groups = own.declared.groups;
        for (size_t i = 0; i < groups.at(0).size(); ++i)
          std::swap(targets.at(groups[0][i]), targets.at(groups.at(1).at(i)));
        if (match_axes(place, targets, 0)) return true;
      }
      is_taken_[other] = false;
    }
    return false;
  }

 private:
  // Renames the operand's labels from `axis` on to `targets`, in any order that its groups allow.
  bool match_axes(size_t place, Labels& targets, int axis) {
    if (--steps_left_ < 0) return false;
    if (axis == count_of(targets)) return match(place + 1);
    const int operand = network_.operands_[place];
    int last = axis;
    for (const std::vector<int>& group : network_.symmetries_[operand].declared.groups) {
      if (has(group, axis)) last = std::min(std::ranges::max(group), count_of(targets) - 1);
    }
    const Label label = network_.expression_.inputs[operand].axes[axis];
    for (int choice = axis; choice <= last; ++choice) {
      std::swap(targets[axis], targets[choice]);
      const Label image = targets[axis];
      if (label == no_label || image == no_label || images_[label] != no_label) {
        const Label known = label == no_label ? no_label : images_[label];
        if (known == image && (label == no_label) == (image == no_label) &&
            match_axes(place, targets, axis + 1))
          return true;
      } else if (!is_image_[image] && has(network_.open_, label) == has(network_.open_, image)) {
        require(label, image);
        if (match_axes(place, targets, axis + 1)) return true;
        images_[label] = no_label;
        is_image_[image] = false;
      }
      std::swap(targets[axis], targets[choice]);
    }
    return false;
  }

  const Subnetwork& network_;
  bool conjugates_;
  Labels images_;  // of each label, as far as they are decided
  std::vector<bool> is_image_;
  std::vector<bool> is_taken_;  // of each operand: whether it is another's partner
  int steps_left_ = most_search_steps;
};

Subnetwork::Subnetwork(const Expression& expression, std::span<const OperandSymmetry> symmetries,
                       std::vector<int> operands, Labels open)
    : expression_(expression),
      symmetries_(symmetries),
      operands_(std::move(operands)),
      open_(std::move(open)) {}

bool Subnetwork::is_invariant(std::span<const std::array<Label, 2>> pairs, bool conjugates) const {
  Search search(*this, conjugates);
  for (const Label label : open_) search.require(label, label);
  for (const auto& [first, second] : pairs) {
    if (expression_.extents[first] != expression_.extents[second]) return false;
    search.require(first, second);
    search.require(second, first);
  }
  return search.match();
}

std::optional<LabelGroup> Subnetwork::group_with_companions(Label first, Label second,
                                                            bool conjugates) const {
  if (expression_.extents[first] != expression_.extents[second]) return std::nullopt;
  Search search(*this, conjugates);
  search.require(first, second);
  search.require(second, first);
  if (!search.match()) return std::nullopt;
  LabelGroup group{{first, second}, conjugates};
  for (const Label label : open_) {
    const Label image = search.image_of(label);
    if (image == no_label || search.image_of(image) != label) return std::nullopt;
    if (label < image && !has(group.labels, label)) group.companions.push_back({label, image});
  }
  return group;
}

std::vector<LabelGroup> Subnetwork::groups() const {
  const bool may_conjugate =
      std::ranges::any_of(operands_, [&](int operand) { return symmetries_[operand].conjugated; });
  std::vector<LabelGroup> groups;
  Labels grouped;
  for (const bool conjugates : {false, true}) {
    for (const Label first : open_) {
      if (has(grouped, first) || (conjugates && !may_conjugate)) continue;
      // The exchanges of one label with each of the others generate all their orders.
      LabelGroup group{{first}, conjugates};
      for (const Label other : open_) {
        if (other == first || has(grouped, other) || (conjugates && group.labels.size() > 1))
          continue;
        const std::array pair{first, other};
        if (is_invariant({&pair, 1}, conjugates)) group.labels.push_back(other);
      }
      if (group.labels.size() == 1) continue;
      add_labels(grouped, group.labels);
      groups.push_back(std::move(group));
    }
  }
  // The widest labels are the best to split.
  Labels by_extent = open_;
  std::ranges::stable_sort(by_extent, std::greater{},
                           [&](Label label) { return expression_.extents[label]; });
  for (size_t i = 0; i < by_extent.size() && groups.empty(); ++i) {
    for (size_t j = i + 1; j < by_extent.size(); ++j) {
      auto group = group_with_companions(by_extent[i], by_extent[j], false);
      if (!group && may_conjugate) group = group_with_companions(by_extent[i], by_extent[j], true);
      if (group) return {std::move(*group)};
    }
  }
  return groups;
}

Symmetry Subnetwork::symmetry_of(const Labels& axes) const {
  Symmetry symmetry;
  for (int axis = 1; axis < count_of(axes); ++axis) {
    const std::array pair{axes[axis - 1], axes[axis]};
    if (pair[0] == no_label || pair[1] == no_label || !is_invariant({&pair, 1}, false)) continue;
    if (symmetry.groups.empty() || symmetry.groups.back().back() != axis - 1)
      symmetry.groups.push_back({axis - 1});
    symmetry.groups.back().push_back(axis);
  }
  const std::vector<std::vector<int>>& groups = symmetry.groups;
  if (groups.size() != 2 || groups[0].size() != groups[1].size()) return symmetry;
  std::vector<std::array<Label, 2>> pairs;
  for (size_t i = 0; i < groups[0].size(); ++i)
    pairs.push_back({axes[groups[0][i]], axes[groups[1][i]]});
  symmetry.exchanges_groups = is_invariant(pairs, false);
  return symmetry;
}

}  // namespace einfold
