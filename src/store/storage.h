// Where a tensor's bytes are while a program runs, and access to its rows from the host.
#pragma once

#include <functional>

#include "base/axes.h"
#include "device/cpu/convert.h"
#include "device/device.h"
#include "store/file.h"

namespace einfold {

class PackedArray;
class SparseArray;
struct OpenStore;

// The bytes [begin, end) of a tensor that rests on several GPUs. No element lies in two stripes.
// The last stripe of an array may be in host memory, but never the first.
struct Stripe {
  Index begin;
  Index end;
  DeviceId device;
  std::byte* memory;  // of the byte `begin`
};
using Stripes = std::vector<Stripe>;  // ascending, and none is empty

struct Storage {
  std::byte* memory = nullptr;  // in the memory of `device`, unless it is a file
  DeviceId device{};
  const File* file = nullptr;
  Index file_offset = 0;  // also the position in a dry run, which has no memory
  bool swapped = false;   // the file's byte order is not this machine's

  // Or a caller's store, with file_offset counted as if its elements lay in C order. StoredTile
  // cannot reach one: see runtime/store_transfer.h.
  const OpenStore* store = nullptr;

  // Or stripes, in which file_offset is the position. No kernel can address them as a whole.
  const Stripes* stripes = nullptr;

  // Or a sparse array, with file_offset counted as if it were dense. It can only be read.
  const SparseArray* sparse = nullptr;

  // Or the distinct elements of a symmetric tensor, with file_offset counted in the same way.
  const PackedArray* packed = nullptr;

  static Storage over(const Stripes& stripes) {
    return {.device = {stripes.front().device.place, DeviceId::several}, .stripes = &stripes};
  }
  static Storage in(const File& file, Index offset = 0) {
    return {nullptr, {Place::file}, &file, offset};
  }

  DeviceId where() const { return file != nullptr ? DeviceId{Place::file} : device; }
  bool in_host_memory() const { return where().is_cpu(); }
  Storage advanced(Index bytes) const {
    Storage moved = *this;
    if (memory != nullptr) moved.memory += bytes;
    if (memory == nullptr) moved.file_offset += bytes;
    return moved;
  }
};

// A strided tile in a storage. Its axes' `a` is the stride there, and the first is the fastest.
// The tile's elements are numbered in that order, and any range of them can be copied to or from
// dense host memory of another type, by several threads at once.
class StoredTile {
 public:
  StoredTile(const Storage& storage, Index byte_offset, DType stored, DType dense, Axes axes);

  Index elements() const { return volume_of(axes_); }
  void read(Index begin, Index end, std::byte* dense) const;
  void write(Index begin, Index end, const std::byte* dense) const;

 private:
  void read_row(Index offset, Index count, std::byte* dense) const;
  void write_row(Index offset, Index count, const std::byte* dense) const;
  Index write_mapped(Index offset, Index count, const std::byte* dense) const;  // returns how many

  Storage storage_;
  Index byte_offset_;
  DType stored_;
  DType dense_;
  Index stored_size_;
  Index dense_size_;
  Index swap_unit_;  // bytes to reverse at a time; 1 for none
  bool verbatim_;    // rows are contiguous, and need no conversion
  Axes axes_;
  cpu::RowConverter to_dense_;
  cpu::RowConverter to_stored_;
};

}  // namespace einfold
