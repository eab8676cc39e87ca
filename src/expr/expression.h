// An einsum reduced to its essence: no ellipsis, diagonal, broadcast or label of extent 1 is left.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "base/sizes.h"
#include "einfold/subscripts.hpp"

namespace einfold {

// Labels are numbered from 0, and index `extents` and `names`.
using Label = int;
using Labels = std::vector<Label>;
using Shape = std::vector<Index>;

inline constexpr Label no_label = -1;
inline constexpr int max_dimensions = 64;

inline bool has(const Labels& labels, Label label) {
  return std::ranges::find(labels, label) != labels.end();
}

// Appends those of `labels` that the list lacks.
inline void add_labels(Labels& list, std::span<const Label> labels) {
  for (const Label label : labels) {
    if (!has(list, label)) list.push_back(label);
  }
}

// The entries of a list with one for each label, such as the extents, that belong to `labels`.
Shape project(std::span<const Index> all, std::span<const Label> labels);

// In floating point, since an intermediate of a bad tree can exceed any integer.
inline double volume_in(std::span<const Index> extents, std::span<const Label> labels) {
  double product = 1;
  for (const Label label : labels) product *= static_cast<double>(extents[label]);
  return product;
}

struct Term {
  Labels labels;  // each once
  Labels axes;    // for each dimension of the caller's array its label, or no_label for extent 1

  // The stride of each of `labels`, given those of the caller's array.
  std::vector<Index> label_strides(std::span<const Index> axis_strides) const;
};

struct Expression {
  std::vector<Term> inputs;
  Term output;
  std::vector<Index> extents;
  std::vector<std::string> names;

  Shape output_shape() const;

  double volume(std::span<const Label> labels) const { return volume_in(extents, labels); }
};

// Checks the subscripts against the shapes by NumPy's rules.
Expression make_expression(const Subscripts& subscripts, std::span<const Shape> shapes);

// The labels that the subscripts name as sliced, the output's first, without those of extent 1.
Labels given_slices(const Subscripts& subscripts, const Expression& expression);

// Moves the output's labels to the front, and otherwise keeps the order.
void put_output_first(Labels& labels, const Expression& expression);

}  // namespace einfold
