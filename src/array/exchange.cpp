// Between arrays and the caller's own memory: copies, and loans both ways.
#include <algorithm>

#include "array/backlog.h"
#include "array/evaluate.h"
#include "array/shards.h"
#include "base/errors.h"
#include "machine/node_share.h"
#include "runtime/box.h"

namespace einfold::arrays {
namespace {

// The blocks of all ranks must cover the array, each element once.
void copy_blocks(const View& whole, const Tensor& block, bool fetches, const Context& context) {
  Group alone;
  context.together([&] {
    gather_blocks(context.group ? *context.group : alone, whole.shape, {block.origin, block.shape},
                  "the tensor");
    const View own = view_of(block);
    if (context.group && (whole.store->shard || !fetches)) {
      return LocalWindows(context).copy_block(whole, own, block.origin, fetches);
    }
    const View part = whole.cut({block.origin, block.shape});
    copy_now(fetches ? part : own, fetches ? own : part, context.group ? *context.alone : context);
  });
}

}  // namespace

void Array::read(const Tensor& target) const {
  const Extents& whole_shape = target.is_block() ? target.whole_shape : target.shape;
  if (whole_shape != shape()) {
    fail_value("an array of shape ", format_shape(shape()),
               " cannot be read into a tensor of shape ", format_shape(whole_shape), ".");
  }
  if (target.is_block() && !is_writable()) return astype(dtype()).read(target);
  const std::shared_ptr<const Context> context = current_context();
  const Turn turn;
  settle(turn, *view_, false, *context);
  if (target.is_block()) return copy_blocks(*view_, target, true, *context);
  copy_now(*view_, view_of(target), *context);
}

Array from_tensor(const Tensor& tensor) {
  Array array = empty(tensor.is_block() ? tensor.whole_shape : tensor.shape, tensor.dtype);
  const std::shared_ptr<const Context> context = current_context();
  const Turn turn;
  make_room(turn);
  place(*view_of(array).store, *context);
  if (tensor.is_block()) {
    copy_blocks(view_of(array), tensor, false, *context);
  } else {
    copy_now(view_of(tensor), view_of(array), *context);
  }
  return array;
}

void Array::check_gather() const {
  const Index bytes = size() * size_of(dtype());
  if (bytes < 256 * MiB) return;  // asking the system would cost more than the copy
  synchronize();
  const std::shared_ptr<const Context> context = current_context();
  const auto free_bytes = [&] {
    return Device(DeviceId{}).describe().free_bytes /
           (context->settings.node_share ? context->settings.node_share->host_sharers : 1);
  };
  context->together([&] {
    if (bytes > free_bytes()) release_kept_blocks();
    const Index free = free_bytes();
    if (bytes <= free) return;
    throw BudgetError(
        concat("a copy of this array takes ", format_bytes(bytes), ", but the host has ",
               format_bytes(free), " free.\n  Take a slice of it, or save it to a file."),
        bytes, free);
  });
}

Tensor Array::share() const {
  if (!view_->store)
    fail_value("this array takes no memory, and so has none to share. Copy it first.");
  const std::shared_ptr<const Context> context = current_context();
  const Turn turn;
  settle(turn, *view_, false, *context);
  ArrayData& store = *view_->store;
  if (store.shard)
    fail_value(
        "this array is in blocks on the ranks, and has no memory to share. Read a part of it.");
  const Place place = store.storage.device.place;
  if (place == Place::file && store.is_shared)
    fail_value("an array that updates its file has no memory to share. Copy it first.");
  if ((place == Place::file || place == Place::sim) && !store.is_shared &&
      !relocate(view_->store, real_type(dtype()), Homes::host,
                context->alone ? *context->alone : *context)) {
    const Index room =
        std::max<Index>(context->host.arrays - used_bytes(*context->host.account), 0);
    throw BudgetError(
        concat("an array of ", format_bytes(store.bytes),
               " must be in memory to be shared, but the budget leaves ", format_bytes(room),
               ".\n  Share a copy of a part of it, or use a larger --host-memory."),
        store.bytes, room);
  }
  await_resident_queues();
  store.is_shared = true;
  return {
      store.storage.memory + view_->offset, dtype(), shape(), strides(), store.storage.device.place,
      store.storage.device.ordinal};
}

Array borrow(const Tensor& tensor, std::shared_ptr<void> keeper, bool is_writable) {
  if (tensor.is_block()) fail_value("a block of a tensor cannot be borrowed. Copy it.");
  View view = view_of(tensor);
  view.store->keeper = std::move(keeper);
  view.store->is_shared = true;
  view.is_writable = is_writable;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] == 0 && view.shape[axis] > 1) view.is_writable = false;
  }
  return ArrayAccess::wrap(std::move(view));
}

}  // namespace einfold::arrays
