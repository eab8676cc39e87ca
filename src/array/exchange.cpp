// Copies between arrays and the caller's memory, and shares memory in either direction.
#include <algorithm>

#include "array/algebra.h"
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
    if (context.group && (whole.base->shard || !fetches)) {
      return LocalWindows(context).copy_block(whole, own, block.origin, fetches);
    }
    const View part = whole.cut({block.origin, block.shape});
    copy_now(fetches ? part : own, fetches ? own : part, context.group ? *context.alone : context);
  });
}

// Onto the GPU that Array::home() has named, since a consumer asks for that before the export.
void gather_on_first_gpu(const View& view, const Context& context) {
  const DeviceId gpu = view.base->home();
  if (const Stripes& stripes = *view.base->storage.stripes; stripes.size() == 1)
    return view.base->set_storage({stripes[0].memory, gpu});
  const auto share = std::ranges::find(context.gpus, gpu, &Share::device);
  if (share == context.gpus.end()) {
    fail_value("this array rests on several GPUs, and must move to ", gpu.name(),
               " to be shared.\n  Share it under the options that it was made with, or a copy.");
  }
  Context on_that = context;
  std::swap(on_that.gpus.front(), on_that.gpus[share - context.gpus.begin()]);
  if (relocate(view.base, real_type_of(view.dtype), Homes::first_gpu, on_that)) return;
  const Index room = std::max<Index>(share->unreserved(), 0);
  throw BudgetError(
      concat(
          "an array of ", format_bytes(view.base->bytes), " rests on several GPUs. To be shared ",
          "it must be whole on ", gpu.name(), ", where the budget leaves ", format_bytes(room),
          ".\n  Share copies of its parts, copy it to the host, or use a larger --device-memory."),
      view.base->bytes, room);
}

}  // namespace

void Array::read(const Tensor& target) const {
  if (store_of(target) != nullptr || sparse_of(target) != nullptr)
    return copy_to_store(*this, target);
  const Extents& whole_shape = target.is_block() ? target.whole_shape : target.shape;
  if (whole_shape != shape()) {
    fail_value("an array of shape ", format_shape(shape()),
               " cannot be read into a tensor of shape ", format_shape(whole_shape), ".");
  }
  const View written = view_of(target);
  written.base->is_shared = true;
  const std::shared_ptr<const Context> context = current_context();
  // With ranks the copy is collective, and the test might differ between them.
  const bool overlaps = !context->group && written.may_overlap(*view_);
  if (overlaps || (target.is_block() && !is_writable())) return astype(dtype()).read(target);
  const Claim claim({{*view_}}, *context);
  if (target.is_block()) return copy_blocks(*view_, target, true, *context);
  copy_now(*view_, written, *context);
}

Array from_tensor(const Tensor& tensor) {
  make_room();
  if (store_of(tensor) != nullptr || sparse_of(tensor) != nullptr) return copy_of_stored(tensor);
  View view = new_view(tensor.is_block() ? tensor.whole_shape : tensor.shape, tensor.dtype);
  const std::shared_ptr<const Context> context = current_context();
  place(*view.base, *context);
  if (tensor.is_block()) {
    copy_blocks(view, tensor, false, *context);
  } else {
    copy_now(view_of(tensor), view, *context);
  }
  return ArrayAccess::wrap(std::move(view));
}

void Array::check_gather() const {
  const Index bytes = size() * size_of(dtype());
  if (bytes < 256 * MiB) return;  // asking the system would cost more than the copy
  const Claim claim({}, Claim::Steps::own_if_free);
  const std::shared_ptr<const Context> context = current_context();
  const auto free_bytes = [&] {
    return Device(DeviceId{}).describe().free_bytes / sharers_of(context->settings, Tier::host);
  };
  context->together([&] {
    if (bytes > free_bytes()) evict_all_blocks();
    const Index free = free_bytes();
    if (bytes <= free) return;
    throw BudgetError(
        concat("a copy of this array takes ", format_bytes(bytes), ", but the host has ",
               format_bytes(free), " free.\n  Take a slice of it, or save it to a file."),
        bytes, free);
  });
}

Tensor Array::share() const {
  if (!view_->base)
    fail_value("this array takes no memory, and so has none to share. Copy it first.");
  const std::shared_ptr<const Context> context = current_context();
  // The base may move, so no other thread may even read it meanwhile.
  const Claim is_alone({{view_->base, view_->base.get(), true}}, Claim::Steps::own_if_free);
  const Claim claim({{*view_}}, *context);
  ArrayData& base = *view_->base;
  if (base.shard)
    fail_value(
        "this array is in blocks on the ranks, and has no memory to share. Read a part of it.");
  const Context& local = context->alone ? *context->alone : *context;
  const Place place = base.storage.device.place;
  if (place == Place::file && base.is_shared)
    fail_value("an array that updates its file has no memory to share. Copy it first.");
  if ((place == Place::file || place == Place::sim) && !base.is_shared &&
      !relocate(view_->base, real_type_of(dtype()), Homes::host, local)) {
    const Index room = std::max<Index>(context->host.unreserved(), 0);
    throw BudgetError(
        concat("an array of ", format_bytes(base.bytes),
               " must be in memory to be shared, but the budget leaves ", format_bytes(room),
               ".\n  Share a copy of a part of it, or use a larger --host-memory."),
        base.bytes, room);
  }
  if (base.storage.stripes != nullptr) gather_on_first_gpu(*view_, local);
  await_default_queues();
  base.is_shared = true;
  return {
      base.storage.memory + view_->offset, dtype(), shape(), strides(), base.storage.device.place,
      base.storage.device.ordinal};
}

Array borrow(const Tensor& tensor, std::shared_ptr<void> owner, bool is_writable) {
  if (tensor.is_block()) fail_value("a block of a tensor cannot be borrowed. Copy it.");
  View view = view_of(tensor);
  view.base->owner = std::move(owner);
  view.base->is_shared = true;
  view.is_writable = is_writable;
  for (int axis = 0; axis < view.ndim(); ++axis) {
    if (view.strides[axis] == 0 && view.shape[axis] > 1) view.is_writable = false;
  }
  return ArrayAccess::wrap(std::move(view));
}

}  // namespace einfold::arrays
