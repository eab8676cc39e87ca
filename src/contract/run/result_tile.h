// The host's access to the tiles that a stage writes to its result's home.
#pragma once

#include "contract/schedule/program.h"
#include "store/storage.h"

namespace einfold {

class ResultTile {
 public:
  // The tile to which `device` adds in that iteration.
  ResultTile(const Stage& stage, int device, Index iteration, std::span<const Storage> storages);

  const StoredTile& stored() const { return tile_; }
  Index bytes() const { return tile_.elements() * size_of(dtype_); }

  void clear() const;

  // In `file`, the tile's elements are contiguous and start at `offset`.
  void copy_to(const File& file, Index offset) const;
  void add_from(const File& file, Index offset) const;

 private:
  template <class Visit>
  void for_each_piece(const Visit& visit) const;

  DType dtype_;
  StoredTile tile_;
};

}  // namespace einfold
