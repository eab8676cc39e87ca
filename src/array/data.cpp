#include "array/data.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/errors.h"
#include "ranks/group.h"

namespace einfold::arrays {
namespace {

// Larger arrays leave an eighth of the room to these, which would otherwise each open a file.
constexpr Index small_array_bytes = KiB;

// A smaller array is whole on every rank.
constexpr Index least_sharded_bytes = 32 * KiB;

bool place_in(ArrayData& store, DeviceId device, const Share& share) {
  const Index room =
      share.arrays - (store.bytes > small_array_bytes ? std::min(share.arrays / 8, MiB) : 0);
  store.block = take_block(*share.account, store.bytes, room);
  if (store.block) store.storage = {.memory = store.block->memory.get(), .device = device};
  return store.block.has_value();
}

[[noreturn]] void reject_size(Index bytes, Index free_on_disk, const Context& context) {
  throw BudgetError(
      concat("an array of ", format_bytes(bytes), " fits neither in the ",
             format_bytes(std::max(context.device.arrays, context.host.arrays)),
             " of memory that arrays share, nor in ", context.machine.scratch, ", which has ",
             format_bytes(free_on_disk), " free.\n  Free other arrays, or use a larger --scratch."),
      bytes, std::max({free_on_disk, context.device.arrays, context.host.arrays}));
}

Index free_scratch(const Context& context) {
  std::error_code error;
  const auto space = std::filesystem::space(context.machine.scratch, error);
  return error ? 0 : static_cast<Index>(std::min<std::uintmax_t>(space.available, size_limit));
}

bool try_place_on_all(ArrayData& store, const Context& context, Homes homes) {
  bool fits = false;
  context.together(
      [&] { fits = context.group->least(try_place(store, *context.alone, homes) ? 1 : 0) == 1; });
  return fits;
}

}  // namespace

ArrayData::~ArrayData() {
  if (block) give_back(std::move(*block));
}

Span ArrayData::bytes_of_rank(int rank) const {
  const auto begin = [&](int number) {
    return share_begin(rows, group->size(), number) * (bytes / rows);
  };
  return {begin(rank), begin(rank + 1)};
}

View new_view(const Extents& shape, DType dtype) {
  auto store = std::make_shared<ArrayData>(checked_volume(shape, size_of(dtype), "an array"));
  const auto first_long = std::ranges::find_if(shape, [](Index extent) { return extent > 1; });
  if (first_long != shape.end()) store->rows = *first_long;
  return {
      .store = std::move(store), .dtype = dtype, .shape = shape, .strides = c_order_strides(shape)};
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
  view.store->bytes = span.size();
  // NOLINTNEXTLINE(*-const-cast): Tensor serves for outputs too.
  auto* first = static_cast<std::byte*>(const_cast<void*>(tensor.data)) + span.begin;
  view.store->storage = {first, {tensor.place, tensor.place == Place::host ? 0 : tensor.device}};
  return view;
}

bool try_shard(ArrayData& store, const Context& context, Homes homes) {
  store.group = context.group;
  const auto shard = std::make_shared<ArrayData>(store.bytes_of_rank(context.group->rank()).size());
  if (!try_place_on_all(*shard, context, homes)) return false;
  store.shard = shard;
  return true;
}

bool try_place(ArrayData& store, const Context& context, Homes homes) {
  if (context.group) {
    if (store.bytes >= least_sharded_bytes) return try_shard(store, context, homes);
    ArrayData whole(store.bytes);
    if (!try_place_on_all(whole, context, homes)) return false;
    swap_homes(store, whole);
    return true;
  }
  const Machine& machine = context.machine;
  const DeviceId first = machine.devices.front();
  if (homes != Homes::host && !first.is_cpu() && place_in(store, first, context.device))
    return true;
  if (place_in(store, {}, context.host)) {
    if (!first.is_cpu()) pin(*store.block, first, machine.threads);
    return true;
  }
  if (homes != Homes::any || store.bytes > free_scratch(context)) return false;
  File file = File::scratch(machine.scratch, "the --scratch file of an array");
  if (store.bytes > 0) file.reserve(store.bytes);
  store.storage = {.device = {Place::file}, .file = &store.file.emplace(std::move(file))};
  return true;
}

void place(ArrayData& store, const Context& context) {
  if (store.failure) std::rethrow_exception(store.failure);
  if (store.loaded_at && *store.loaded_at != modification_time(*store.file)) {
    fail_value(store.file->name(), " has changed since it was loaded, and the array was still in ",
               "it.\n  Load it again, and copy the array before the file is next rewritten.");
  }
  if (store.file && store.file->is_inherited()) {
    fail_value("this array is in a scratch file of the parent process, which fork() does not copy.",
               "\n  Save it there, and load it here.");
  }
  if (!store.has_home() && !try_place(store, context, Homes::any)) {
    reject_size(store.bytes, free_scratch(context), context);
  }
}

void check_room(Index bytes, const Context& context) {
  // Ranks could disagree, and find out together when the array is placed.
  if (context.group || bytes <= std::max(context.device.arrays, context.host.arrays)) return;
  if (const Index free = free_scratch(context); bytes > free) reject_size(bytes, free, context);
}

void swap_homes(ArrayData& store, ArrayData& other) {
  std::swap(store.storage, other.storage);
  std::swap(store.block, other.block);
  std::swap(store.file, other.file);
  std::swap(store.keeper, other.keeper);
  std::swap(store.group, other.group);
  std::swap(store.shard, other.shard);
  std::swap(store.loaded_at, other.loaded_at);
  for (ArrayData* each : {&store, &other}) {
    if (each->file) each->storage.file = &*each->file;
  }
}

Index modification_time(const File& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0) {
    fail_setup("cannot examine ", file.name(), ": ", system_reason(), ".");
  }
  return (status.st_mtim.tv_sec * Index{1'000'000'000}) + status.st_mtim.tv_nsec;
}

}  // namespace einfold::arrays
