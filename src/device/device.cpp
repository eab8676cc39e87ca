#include "device/device.h"

#include "base/dense.h"
#include "base/errors.h"
#include "base/log.h"
#include "base/size_refusal.h"
#include "device/cpu/kernels.h"
#include "device/gpu/route.h"
#include "device/locked_memory.h"
#include "device/plugins.h"
#include "device/queue_span.h"

namespace einfold {
namespace {

// What the vendor's libraries and our code may take on a GPU when they are first used.
constexpr Index vendor_room_bytes = 128 * MiB;

// Asking the system what is free costs about as much as touching a few hundred pages.
constexpr Index unasked_host_bytes = 64 * MiB;

std::string_view budget_option(DeviceId id) {
  return id.is_cpu() ? "--host-memory" : "--device-memory";
}

template <class Create>
Handle create(const Device& device, std::string_view action, void (*destroy)(void*),
              const Create& call) {
  void* handle = nullptr;
  device.check(call(device.id().ordinal, &handle), action);
  return {handle, destroy};
}

}  // namespace

std::string DeviceId::name() const {
  if (ordinal == several) return "the GPUs";
  return is_cpu() ? "cpu" : concat(backend_name(place), ":", ordinal);
}

Device::Device(DeviceId id) : id_(id), table_(&device_table(id.place)) {}

void Device::fail(int status, std::string_view action) const {
  const std::string failure = concat(id_.name(), " failed to ", action, ": ", table_->last_error());
  if (status == SizeRefusal::table_status) throw SizeRefusal(failure);
  einfold_device_info info{};
  const bool answers = table_->describe(id_.ordinal, &info) == 0;
  // The vendor's libraries have many names for a lack of memory, such as "not initialized".
  const bool is_real_gpu = !id_.is_cpu() && id_.place != Place::sim;
  const bool is_full = answers && is_real_gpu && info.free_bytes < vendor_room_bytes;
  if (status != EINFOLD_DEVICE_OUT_OF_MEMORY && !is_full) fail_setup(failure);
  throw BudgetError(
      concat(failure, "\n  It has ", answers ? format_bytes(info.free_bytes) : "no memory",
             " free, so something else has taken memory there. Free that, or use ",
             answers ? concat("a smaller ", budget_option(id_)) : "other --devices", "."),
      info.free_bytes + vendor_room_bytes, info.free_bytes);
}

void Device::fail_to_allocate(Index bytes) const {
  const einfold_device_info info = describe();
  const Index advice = info.free_bytes / 10 * 9 / MiB;
  throw BudgetError(
      concat(id_.is_cpu() ? "the host" : concat(id_.name(), " (", std::data(info.model), ")"),
             " could not allocate ", format_bytes(bytes), ": ", format_bytes(info.free_bytes),
             " are free. Something else took memory after the plan was made.\n  Free that, or use ",
             advice > 0 && info.free_bytes < bytes
                 ? concat(budget_option(id_), " ", advice, "MiB or less.")
                 : concat("a smaller ", budget_option(id_), ".")),
      bytes, info.free_bytes);
}

einfold_device_info Device::describe() const {
  einfold_device_info info{};
  check(table_->describe(id_.ordinal, &info), "start");
  return info;
}

Memory Device::allocate(Index bytes) const {
  // Linux would grant more than is free, and kill the process once the pages are touched.
  if (id_.is_cpu() && bytes > unasked_host_bytes && bytes > describe().free_bytes) {
    fail_to_allocate(bytes);
  }
  void* memory = nullptr;
  const int status = table_->allocate(id_.ordinal, bytes, &memory);
  if (status == EINFOLD_DEVICE_OUT_OF_MEMORY) fail_to_allocate(bytes);
  check(status, "allocate memory");
  return {static_cast<std::byte*>(memory), {table_->release, id_.ordinal}};
}

Memory Device::allocate_pinned(Index bytes, bool may_warn) const {
  void* memory = nullptr;
  if (table_->allocate_pinned(id_.ordinal, bytes, &memory) == 0) {
    return {static_cast<std::byte*>(memory), {table_->release_pinned, id_.ordinal}};
  }
  const std::string reason = concat("host memory for its transfers: ", table_->last_error());
  const Index limit = locked_memory_limit();
  const std::string remedy =
      limit < size_limit
          ? concat("Raise the limit on locked memory (ulimit -l), which is ", format_bytes(limit))
          : "No limit on locked memory (ulimit -l) is set, so free some of the host's";
  if (!may_warn) {
    fail_setup(id_.name(), " could not pin ", format_bytes(bytes), " of ", reason, "\n  ", remedy,
               "; use a smaller --host-memory; or go on more slowly with --on-pin-failure warn.");
  }
  warn(concat(id_.name(), " could not pin ", reason, " They go on more slowly without.\n  ", remedy,
              ", or use a smaller --host-memory."));
  return Device(DeviceId{}).allocate(bytes);
}

bool Device::is_pinned(const void* memory, Index bytes) const {
  return table_->is_pinned(id_.ordinal, memory, bytes) != 0;
}

Kernel::Kernel(const Device& device, const KernelSpec& spec)
    : handle_(create(device, "prepare a kernel", device.table().kernel_destroy,
                     [&](int ordinal, void** handle) {
                       const einfold_kernel_spec view = spec.view();
                       return device.table().kernel_create(ordinal, &view, handle);
                     })),
      operation_(spec.operation),
      dtype_(spec.output_type) {
  for (const Axis& axis : spec.axes) {
    const size_t side = axis.a != 0 ? 1 : 2;
    const size_t group = axis.a != 0 && axis.b != 0 ? 0 : side;
    sizes_.at(axis.c == 0 ? 3 : group) *= axis.extent;
  }
}

std::string Kernel::name() const {
  constexpr std::array names{"zero", "convert", "sum", "product", "conjugate", "update"};
  const auto [batch, m, n, k] = sizes_;
  const std::string size =
      operation_ == EINFOLD_PRODUCT
          ? concat(batch > 1 ? concat(batch, " times ") : "", m, "x", n, "x", k)
          : concat(batch * m * n * k);
  return concat(names.at(operation_), " of ", size, " ", name_of(dtype_));
}

Queue::Queue(const Device& device, const char* role)
    : device_(device),
      role_(role),
      handle_(create(device, "create a queue", device.table().queue_destroy,
                     device.table().queue_create)) {}

void Queue::synchronize() const {
  device_.check(device_.table().queue_synchronize(handle()), "finish its work");
}

void Queue::copy(const einfold_copy& copy) const {
  std::optional<QueueSpan> span;
  if (is_observed()) {
    span.emplace(*this, "copy", copy.to_device != 0 ? "copy to device" : "copy to host",
                 copy.rows * copy.row_bytes);
  }
  device_.check(device_.table().copy(handle(), &copy), "copy");
}

void Queue::copy_peer(const einfold_copy& copy, DeviceId peer) const {
  std::optional<QueueSpan> span;
  if (is_observed()) {
    span.emplace(*this, "copy",
                 concat(copy.to_device != 0 ? "copy from " : "copy to ", peer.name()),
                 copy.rows * copy.row_bytes);
  }
  device_.check(device_.table().copy_peer(handle(), &copy, peer.ordinal), "copy with a peer");
}

void Queue::run(const einfold_dense_call& call) const {
  std::optional<QueueSpan> span;
  if (is_observed()) span.emplace(*this, "kernel", describe(call));
  const int status = device_.table().dense->launch(handle(), &call);
  if (status != 0) device_.check(status, concat("run ", describe(call)));
}

void Queue::launch_observed(const Kernel& kernel, const einfold_kernel_args& args) const {
  const QueueSpan span(*this, "kernel", kernel.name());
  launch_unobserved(kernel, args);
}

Event::Event(const Device& device)
    : device_(device),
      handle_(create(device, "create an event", device.table().event_destroy,
                     device.table().event_create)) {}

void Event::record(const Queue& queue) const {
  device_.check(device_.table().event_record(handle_.get(), queue.handle()), "record an event");
}

void Event::hold_back(const Queue& queue) const {
  device_.check(device_.table().event_wait(handle_.get(), queue.handle()), "order its queues");
}

void Event::synchronize() const {
  device_.check(device_.table().event_synchronize(handle_.get()), "finish its work");
}

Index wanted_workspace(Place place, const KernelSpec& spec) {
  return place == Place::host ? cpu::wanted_workspace(spec) : gpu::wanted_workspace(place, spec);
}

}  // namespace einfold
