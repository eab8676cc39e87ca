#include "array/data.h"

#include <algorithm>

#include "array/placement.h"
#include "base/errors.h"
#include "ranks/group.h"

namespace einfold::arrays {
namespace {

// A smaller array is whole on every rank.
constexpr Index least_sharded_bytes = 32 * KiB;

Index most_in_memory(const Context& context) {
  return std::max(capacity_of_gpus(context), context.host.resting);
}

[[noreturn]] void reject_size(Index bytes, Index free_on_disk, const Context& context) {
  throw BudgetError(
      concat("an array of ", format_bytes(bytes), " fits neither in the ",
             format_bytes(most_in_memory(context)), " of memory that arrays share, nor in ",
             context.machine.scratch, ", which has ", format_bytes(free_on_disk),
             " free.\n  Free other arrays, or use a larger --scratch."),
      bytes, std::max(free_on_disk, most_in_memory(context)));
}

bool try_place_on_all(ArrayData& base, const Context& context, Homes homes) {
  bool fits = false;
  context.together(
      [&] { fits = context.group->least(try_place(base, *context.alone, homes) ? 1 : 0) == 1; });
  return fits;
}

}  // namespace

DeviceId ArrayData::home() const {
  if (shard) return shard->home();
  return storage.stripes != nullptr ? storage.stripes->front().device : storage.device;
}

Span ArrayData::bytes_of_rank(int rank) const {
  const auto begin = [&](int number) {
    return share_begin(rows, group->size(), number) * (bytes / rows);
  };
  return {begin(rank), begin(rank + 1)};
}

View new_view(const Extents& shape, DType dtype) {
  auto base = std::make_shared<ArrayData>(checked_volume(shape, size_of(dtype), "an array"));
  const auto first_long = std::ranges::find_if(shape, [](Index extent) { return extent > 1; });
  if (first_long != shape.end()) base->rows = *first_long;
  return {dtype, shape, std::move(base)};
}

View view_of(const Tensor& tensor) {
  View view = new_view(tensor.shape, tensor.dtype);
  if (!tensor.strides.empty()) view.strides = tensor.strides;
  if (view.strides.size() != view.shape.size()) {
    fail_value("a tensor has shape ", format_shape(view.shape), ", but strides ",
               format_shape(view.strides), ".");
  }
  if (tensor.place == Place::file || (tensor.data == nullptr && view.size() > 0)) {
    fail_value("an array can only be made from, or read into, a tensor with data in memory.");
  }
  if (tensor.conjugated) fail_value("a tensor for an array must not be lazily conjugated.");
  const Span span = view.span();
  view.offset = -span.begin;
  view.base->bytes = span.size();
  // NOLINTNEXTLINE(*-const-cast): Tensor serves for outputs too.
  auto* first = static_cast<std::byte*>(const_cast<void*>(tensor.data)) + span.begin;
  view.base->set_storage({first, location_of(tensor)});
  return view;
}

bool try_shard(ArrayData& base, const Context& context, Homes homes) {
  base.group = context.group;
  const auto shard = std::make_shared<ArrayData>(base.bytes_of_rank(context.group->rank()).size());
  shard->rows = std::max<Index>(shard->bytes / std::max<Index>(base.bytes / base.rows, 1), 1);
  if (!try_place_on_all(*shard, context, homes)) return false;
  base.shard = shard;
  base.has_home = true;
  return true;
}

bool try_place(ArrayData& base, const Context& context, Homes homes, Index tile_bytes) {
  if (context.group) {
    if (base.bytes >= least_sharded_bytes) return try_shard(base, context, homes);
    ArrayData whole(base.bytes);
    if (!try_place_on_all(whole, context, homes)) return false;
    swap_homes(base, whole);
    return true;
  }
  const Machine& machine = context.machine;
  const DeviceId first = machine.devices.front();
  if (homes == Homes::first_gpu) return !first.is_cpu() && place_in(base, context.gpus.front());
  const bool may_use_gpus = homes == Homes::any || homes == Homes::memory;
  if (may_use_gpus && !first.is_cpu() && place_on_gpus(base, context, tile_bytes)) return true;
  if (place_in(base, context.host)) {
    if (!first.is_cpu()) base.allocation.block().pin(first, machine.threads);
    return true;
  }
  const bool may_use_scratch = homes == Homes::any || homes == Homes::no_gpu;
  if (!may_use_scratch || base.bytes > free_space_in(context.machine.scratch)) return false;
  base.allocation = Allocation({Place::file}, base.bytes, machine.scratch);
  base.set_storage(base.allocation.storage());
  return true;
}

void place(ArrayData& base, const Context& context, Homes homes, Index tile_bytes) {
  if (base.failure) std::rethrow_exception(base.failure);
  const File* file = base.storage.file;
  if (file != nullptr && !file->is_scratch() &&
      file->size() < base.storage.file_offset + base.bytes) {
    fail_setup(
        file->name(), " has changed since it was loaded: it shrank to ", file->size(),
        " bytes, and the array was still in it.\n  Load it again once nothing else writes to it.");
  }
  if (file != nullptr && base.is_loaded && file->has_changed()) {
    fail_value(file->name(), " has changed since it was loaded, and the array was still in ",
               "it.\n  Load it again, and copy the array before the file is next rewritten.");
  }
  if (file != nullptr && file->is_inherited()) {
    fail_value("this array is in a scratch file of the parent process, which fork() does not copy.",
               "\n  Save it there, and load it here.");
  }
  if (!base.has_home && !try_place(base, context, homes, tile_bytes)) {
    reject_size(base.bytes, free_space_in(context.machine.scratch), context);
  }
}

void check_room(Index bytes, const Context& context) {
  // Ranks could disagree here, so they skip the check and fail together in place().
  if (context.group || bytes <= most_in_memory(context)) return;
  if (const Index free = free_space_in(context.machine.scratch); bytes > free)
    reject_size(bytes, free, context);
}

void swap_homes(ArrayData& base, ArrayData& other) {
  std::swap(base.storage, other.storage);
  std::swap(base.allocation, other.allocation);
  base.has_home = other.has_home.exchange(base.has_home);
  std::swap(base.owner, other.owner);
  std::swap(base.group, other.group);
  std::swap(base.shard, other.shard);
  base.is_loaded = other.is_loaded.exchange(base.is_loaded);
  base.borrows = other.borrows.exchange(base.borrows);
  if (base.borrows) note_borrower(base);
}

}  // namespace einfold::arrays
