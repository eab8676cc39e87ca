// Stages whose result takes the storage of one of their inputs.
#pragma once

#include <optional>

#include "contract/schedule/piece.h"

namespace einfold {

// For two values whose homes start at one address: the labels of `written` that are safe to loop
// over, because writing one block of the label destroys no other block of `read`.
Labels separating_labels(const Value& read, const Value& written, std::span<const Index> extents);

// Strides that fit a tensor with `labels` inside the elements of `host`. Labels in `pinned` keep
// their strides from `host`; the other labels fill the remaining room, outermost first.
std::optional<std::vector<Index>> strides_inside(const Value& host, const Labels& labels,
                                                 const Labels& pinned,
                                                 std::span<const Index> extents);

}  // namespace einfold
