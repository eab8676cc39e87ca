// A symmetric tensor of which only the distinct elements are stored. A tile is unpacked as it is
// read, and of a tile that is written, only the distinct elements are kept.
#pragma once

#include "base/span.h"
#include "einfold/tensor.hpp"
#include "store/storage.h"

namespace einfold {

// The number of ways to choose `count` indices below `extent` in descending order.
inline Index sorted_tuples(Index extent, int count) {
  if (count == 1) return extent;
  Index tuples = extent * (extent + 1) / 2;
  for (Index i = 3; i <= count; ++i) tuples = tuples * (extent + i - 1) / i;
  return tuples;
}

class PackedArray {
 public:
  // Offsets and strides `a` are in the C order of the whole tensor, and `c` in a buffer.
  struct Tile {
    Offsets first;
    Axes axes;
  };

  // The data is in memory or in a file, and `data_strides` has a number for each of its axes.
  PackedArray(std::vector<Index> shape, const Symmetry& symmetry, const Storage& data, DType dtype,
              std::span<const Index> data_strides);

  // A view whose copy_range() reads zeros in place of mirrored elements, which other tiles may yet
  // write.
  PackedArray without_mirrors() const;

  // Copies a tile to or from host memory of the type `dense`. Several threads may do so at once.
  void copy(const Tile& tile, DType dense, std::byte* buffer, bool writing, int threads) const;

  // The same for a range of the tile's elements, which follow each other in the buffer.
  void copy_range(Tile tile, Span elements, DType dense, std::byte* buffer, bool writing) const;

  // Cuts a tile for an engine that copies it in ranges. The parts that are read have their axes in
  // such an order that a range uses whole cache lines of the data. Those that are written leave
  // out most of the elements that would be dropped.
  void for_each_part(const Tile& tile, bool writing,
                     const std::function<void(const Tile&)>& visit) const;

 private:
  // One axis of the tensor. An axis outside the symmetry is a group of its own.
  struct Level {
    int group_begin;
    int group_end;
    Index data_stride;  // of its group
    int bound = -1;     // the axis whose index it never exceeds in a distinct element
  };

  // A box of the tensor, with its place in a buffer.
  struct Block {
    std::vector<Index> begin;
    std::vector<Index> end;
    std::vector<Index> strides;
    Index position;

    Index extent(int axis) const { return end[axis] - begin[axis]; }
    Index volume() const;
    int fastest_axis() const;  // in the buffer
    Block from(int axis, Index index) const;
    Block until(int axis, Index index) const;
  };
  using VisitBlock = std::function<void(const Block&)>;

  template <class Sink>
  class Runs;

  int rank() const { return count_of(shape_); }
  void for_each_box(Tile tile, const VisitBlock& visit) const;
  Tile tile_of(const Block& block) const;

  bool trim(Block& block) const;
  bool may_end_run(const Block& block, int axis) const;
  void for_each_block(Block block, Index most, bool writing, const VisitBlock& visit) const;
  void for_each_distinct_part(Block block, const VisitBlock& visit) const;

  void unpack(const Block& box, DType dense, std::byte* buffer, int threads) const;
  void copy_box(const Block& box, DType dense, std::byte* buffer, bool writing, int threads) const;
  void copy_in_memory(const Block& box, DType dense, std::byte* buffer, bool writing,
                      int threads) const;
  void copy_through_windows(const Block& box, DType dense, std::byte* buffer, bool writing,
                            int threads) const;

  std::vector<Index> shape_;
  std::vector<Index> strides_;  // of C order
  std::vector<Level> levels_;
  int second_group_ = -1;  // the first axis of the later of two groups that are exchanged
  Storage data_;
  DType dtype_;
  bool reads_mirrors_ = true;
};

}  // namespace einfold
