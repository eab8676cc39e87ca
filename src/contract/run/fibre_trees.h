// Cuts the entries in a box of a sparse array into chunks, and writes each as a tree of fibres.
//
// A tree has tiers. The first has the entries, and each later one the distinct positions of fewer
// of the leading labels. So each fibre of a tier is the parent of a run of fibres in the one
// before.
#pragma once

#include "base/fibres.h"
#include "store/sparse/sparse_array.h"

namespace einfold {

// Each stride is longer than the labels after it reach.
struct SparseBox {
  Index first;  // the offset of its first element
  std::vector<Index> extents;
  std::vector<Index> strides;
};

struct TreeForm {
  struct Tier {
    int labels;
    Index most_fibres;             // in one chunk
    std::vector<int> coordinates;  // the labels whose indices in the box it lists

    // If there are any, it lists only the sum of those indices times these.
    std::vector<Index> weights{};

    int lists() const { return weights.empty() ? count_of(coordinates) : 1; }
    bool operator==(const Tier&) const = default;
  };

  std::vector<Tier> tiers;
  DType dtype;
  DType index_type;
  bool conjugates;

  bool operator==(const TreeForm&) const = default;
};

// One chunk's tree, on a device.
struct FibreTree {
  struct Tier {
    Index fibres = 0;
    const void* starts = nullptr;  // null if each fibre has one child
    std::array<const void*, max_coordinates> coordinates{};
  };

  const void* values = nullptr;
  std::vector<Tier> tiers{};

  // The range of the first label that the last tier spans, or {0, 1} if that has no label.
  Span rows{};
  bool fills_rows = false;  // the last tier has every position in that range
};

class TreeWriter {
 public:
  TreeWriter(const SparseArray& array, const TreeForm& form, const SparseBox& box);

  // The room that a chunk of one entry takes.
  Index least_bytes() const;

  // The offset from which the next chunk is sought.
  Index position() const { return position_; }
  void resume_at(Index position) { position_ = position; }

  // Finds the next chunk of up to `room` bytes, and returns its bytes. 0 if no entry is left.
  Index measure(Index room);

  // Writes that chunk to `host`, for use at `device`, and moves on. Both are aligned to 16 bytes.
  FibreTree write(std::byte* host, const std::byte* device);

 private:
  template <class Visit>
  void scan(const Visit& visit);
  template <class Integer>
  void fill(const FibreTree& tree, std::byte* host, const std::byte* device, Span& rows);

  bool has_starts(int tier) const {
    return tier > 0 && form_.tiers[tier].labels < form_.tiers[tier - 1].labels;
  }
  // Places the chunk's arrays from `start` on, and returns their bytes.
  Index lay_out(const std::byte* start, FibreTree* tree) const;

  const SparseArray& array_;
  const TreeForm& form_;
  const SparseBox& box_;
  SparseArray::Cursor cursor_;
  std::vector<Index> reaches_;  // of the labels from each one on

  // For an entry that first differs from the one before at each label: in how many tiers it begins
  // a fibre, and the bytes that they take.
  std::vector<int> new_tiers_;
  std::vector<Index> new_bytes_;
  Index padding_ = 0;

  Index position_;
  Index end_ = 0;  // of the chunk that was measured
  std::vector<Index> fibres_;
};

}  // namespace einfold
