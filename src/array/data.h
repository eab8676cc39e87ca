// A base: the bytes behind an array and its views. A base gets its home (its storage) only when a
// pass needs one, so a temporary that lives within one pass is never allocated.
#pragma once

#include <atomic>
#include <exception>

#include "array/context.h"
#include "array/view.h"
#include "store/storage.h"

namespace einfold::arrays {

struct ArrayData : std::enable_shared_from_this<ArrayData> {
  explicit ArrayData(Index size) : bytes(size) {}

  void set_storage(const Storage& home) {
    storage = home;
    has_home = true;
  }
  DeviceId home() const;  // of stripes, the first
  Span bytes_of_rank(int rank) const;

  Index bytes;
  std::atomic<bool> has_home{false};
  Storage storage{};  // the device of a file is {Place::file}
  Allocation allocation{};
  std::shared_ptr<void> owner{};     // keeps stripes, or the caller's memory or file, alive
  std::atomic<bool> borrows{false};  // it has taken part of the GPUs' working shares

  // A sharded base has no storage itself: `shard` holds this rank's share of the `rows`.
  Index rows = 1;
  std::shared_ptr<Group> group{};
  std::shared_ptr<ArrayData> shard{};
  bool is_common = false;  // a file that all ranks write

  std::atomic<int> holders{0};  // counts Array handles, but not deferred steps
  // Outside code may touch the bytes, so no step on them is deferred.
  std::atomic<bool> is_shared{false};

  // The storage is a loaded file, which must not change or be written.
  std::atomic<bool> is_loaded{false};

  std::exception_ptr failure{};  // why the base has no values

  // For group_steps(): whether an Array or a waiting step uses the base, and its last reading step.
  std::atomic<bool> is_held{false};
  std::atomic<int> last_reader{-1};
};

// A view of a new base, in C order and with no storage yet.
View new_view(const Extents& shape, DType dtype);

// A view of the caller's memory, which is neither copied nor kept alive.
View view_of(const Tensor& tensor);

// `memory` is all but scratch, and `first_gpu` is whole on that one.
enum class Homes : std::uint8_t { any, memory, host, no_gpu, first_gpu };

// Allocates in the first of `homes` with room: the GPUs, host memory, a scratch file. Returns false
// if none has room. `tile_bytes` stay free on each GPU, for a pass that is already planned. With
// ranks, try_place(), try_shard() and place() are collective.
bool try_place(ArrayData& base, const Context& context, Homes homes, Index tile_bytes = 0);

// As try_place(), but always splits the rows among the ranks, even for a small base.
bool try_shard(ArrayData& base, const Context& context, Homes homes);

// Gives the base storage if it has none. Throws if the base has failed, or its file has changed.
void place(ArrayData& base, const Context& context, Homes homes = Homes::any, Index tile_bytes = 0);

// Throws if no home could ever hold this many bytes.
void check_room(Index bytes, const Context& context);

void swap_homes(ArrayData& base, ArrayData& other);

}  // namespace einfold::arrays
