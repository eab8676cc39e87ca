// A sparse tensor as the caller's memory or a file lists it: entries in any order, with duplicates.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "base/errors.h"
#include "base/span.h"
#include "store/array.h"

namespace einfold {

struct Sparse;

// Takes one entry: an index for each axis, and an element of the source's type.
using AddEntry = std::function<void(std::span<const Index> indices, const void* value)>;

// Consecutive entries of a list.
struct EntryBlock {
  static constexpr Index most_entries = 256;

  Span range{};
  std::vector<Index> indices{};  // `most_entries` for each axis
  std::vector<std::byte> values{};

  Index size() const { return range.size(); }
  Index* along(int axis) { return &indices[axis * most_entries]; }
  const Index* along(int axis) const { return &indices[axis * most_entries]; }
};

// It holds no entries, so a plan may keep it.
struct SparseSource {
  ArrayLayout layout;     // of the dense tensor, in the order that is nearest to the list's
  Index entries = 0;      // at most, unless a file has changed since
  std::string name{};     // for errors
  Index first_index = 0;  // of each axis
  std::function<void(const AddEntry&)> list{};

  // Only for entries in host memory. count() checks any index pointers. After that, several threads
  // at once may read() the indices and values of a block's range.
  std::function<Index()> count{};
  std::function<void(EntryBlock&)> read{};

  std::shared_ptr<const Sparse> vectors{};  // if they are the caller's, on the host or a GPU

  // The strides by which a run sorts the entries, if not the layout's.
  std::vector<Index> sorted_by{};

  std::vector<Index> strides() const { return sorted_by.empty() ? layout.strides() : sorted_by; }
};

template <class Visit>
void for_each_block(const SparseSource& source, Span range, const Visit& visit) {
  EntryBlock block{{},
                   std::vector<Index>(source.layout.shape.size() * EntryBlock::most_entries),
                   std::vector<std::byte>(size_of(source.layout.dtype) * EntryBlock::most_entries)};
  for (Index begin = range.begin; begin < range.end; begin = block.range.end) {
    block.range = {begin, std::min(begin + EntryBlock::most_entries, range.end)};
    source.read(block);
    visit(block);
  }
}

// An entry's offset, in elements and in bytes, must fit in 64 bits.
inline void check_sparse_size(ArrayLayout layout, std::string_view name) {
  double bytes = static_cast<double>(size_of(std::exchange(layout.dtype, DType::uint8)));
  for (const Index extent : layout.shape) bytes *= static_cast<double>(std::max<Index>(extent, 1));
  if (bytes >= 0x1p63) {
    fail_value(name, " of shape ", format_shape(layout.shape),
               " would take 2^63 bytes or more if it were dense. Renumber its indices.");
  }
  layout.bytes(name);
}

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
