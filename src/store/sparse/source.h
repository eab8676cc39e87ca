// A sparse tensor as the caller's memory or a file lists it: entries in any order, with duplicates.
#pragma once

#include <span>
#include <string>

#include "base/errors.h"
#include "store/array.h"

namespace einfold {

// Takes one entry: an index for each axis, and an element of the source's type.
using AddEntry = std::function<void(std::span<const Index> indices, const void* value)>;

// It holds no entries, so a plan may keep it.
struct SparseSource {
  ArrayLayout layout;     // of the dense tensor, in the order that is nearest to the list's
  Index entries = 0;      // at most, unless a file has changed since
  std::string name{};     // for errors
  Index first_index = 0;  // of each axis
  std::function<void(const AddEntry&)> list{};
};

inline FoundArray found_sparse(SparseSource source) {
  FoundArray found{source.layout};
  found.sparse = std::make_shared<const SparseSource>(std::move(source));
  return found;
}

// Walks a compressed axis, as of CSR. `next_start` gives its extent + 1 starts in turn, from 0 to
// at most `entries`. `visit` is called once for each entry, with the index along that axis.
template <class NextStart, class Visit>
void expand_starts(std::string_view name, Index extent, Index entries, const NextStart& next_start,
                   const Visit& visit) {
  Index done = 0;
  for (Index index = -1; index < extent; ++index) {
    const Index start = next_start();
    if (start < done || start > (index < 0 ? 0 : entries)) {
      fail_value(name, " has a bad index pointer: after ", index + 1, " of its ", extent,
                 " rows or columns it counts ", start, " entries, but must count from ", done,
                 " to ", index < 0 ? 0 : entries, ".");
    }
    for (; done < start; ++done) visit(index);
  }
}

}  // namespace einfold
