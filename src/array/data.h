// A base: the bytes behind an array and its views. They get a home only when a pass needs them, so
// a temporary that lives within one pass never has any.
#pragma once

#include <atomic>
#include <exception>

#include "array/context.h"
#include "array/view.h"
#include "store/storage.h"

namespace einfold::arrays {

struct ArrayData {
  explicit ArrayData(Index size) : bytes(size) {}

  void set_storage(const Storage& home) {
    storage = home;
    has_home = true;
  }
  DeviceId home() const { return shard ? shard->storage.device : storage.device; }
  Span bytes_of_rank(int rank) const;

  Index bytes;
  std::atomic<bool> has_home{false};
  Storage storage{};  // the device of a file is {Place::file}
  Allocation allocation{};
  std::shared_ptr<void> keeper{};  // of the caller's memory or file

  // On several ranks it may have no storage itself, but a base for each rank's rows.
  Index rows = 1;
  std::shared_ptr<Group> group{};
  std::shared_ptr<ArrayData> shard{};
  bool is_common = false;  // a file that all ranks write

  std::atomic<int> holders{0};  // Arrays, as opposed to operations that were put off
  std::atomic<bool> is_shared{
      false};  // others may touch it at any time, so nothing on it is put off

  // Set for the caller's file, which must stay as it was: its time of modification.
  std::optional<Index> loaded_at{};

  std::exception_ptr failure{};  // why it has no values

  // While operations are scheduled: whether it has holders, and the last operation that reads it.
  std::atomic<bool> is_held{false};
  std::atomic<int> last_reader{-1};
};

// In C order, and with no home yet.
View new_view(const Extents& shape, DType dtype);

// The caller's memory.
View view_of(const Tensor& tensor);

enum class Homes : std::uint8_t { any, memory, host };

// Takes the first home with room: the GPU, host memory, a scratch file. False if `homes` has none.
// With ranks, these three are collective.
bool try_place(ArrayData& base, const Context& context, Homes homes);

// A block of its rows on each rank, however small it is.
bool try_shard(ArrayData& base, const Context& context, Homes homes);

// Gives it a home if it has none. Throws if it has no values, or if its file has changed.
void place(ArrayData& base, const Context& context);

// Throws if no home could ever hold this many bytes.
void check_room(Index bytes, const Context& context);

// The base gets the other's home, and the other its own.
void swap_homes(ArrayData& base, ArrayData& other);

Index modification_time(const File& file);

}  // namespace einfold::arrays
