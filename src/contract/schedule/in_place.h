// Stages whose result takes the storage of one of their inputs.
#pragma once

#include <optional>

#include "contract/schedule/piece.h"

namespace einfold {

// For two values with homes at one address: the labels of `written` over which a loop keeps its
// blocks apart, so that writing one block destroys no other block of `read`.
Labels separating_labels(const Value& read, const Value& written, std::span<const Index> extents);

// Strides with which a tensor of these labels lies inside the elements of `host`. Those in `pinned`
// get the strides that they have there; the others fill the remaining room, outermost first.
std::optional<std::vector<Index>> strides_inside(const Value& host, const Labels& labels,
                                                 const Labels& pinned,
                                                 std::span<const Index> extents);

}  // namespace einfold
