#include "device/device.h"

#include "base/errors.h"
#include "device/cpu/kernels.h"
#include "device/gpu/route.h"
#include "device/plugins.h"

namespace einfold {
namespace {

template <class Create>
Handle create(const Device& device, std::string_view action, void (*destroy)(void*),
              const Create& call) {
  void* handle = nullptr;
  device.check(call(device.id().ordinal, &handle), action);
  return {handle, destroy};
}

}  // namespace

std::string DeviceId::name() const {
  return is_cpu() ? "cpu" : concat(backend_name(place), ":", ordinal);
}

Device::Device(DeviceId id) : id_(id), table_(&device_table(id.place)) {}

void Device::fail(std::string_view action) const {
  fail_setup(id_.name(), " failed to ", action, ": ", table_->last_error());
}

einfold_device_info Device::describe() const {
  einfold_device_info info{};
  check(table_->describe(id_.ordinal, &info), "start");
  return info;
}

Memory Device::allocate(Index bytes) const {
  void* memory = nullptr;
  const int status = table_->allocate(id_.ordinal, bytes, &memory);
  if (status == EINFOLD_DEVICE_OUT_OF_MEMORY) {
    const Index free_bytes = describe().free_bytes;
    throw BudgetError(concat(id_.name(), " could not allocate ", format_bytes(bytes), ": ",
                             format_bytes(free_bytes),
                             " are free. Something else took memory after the plan was made.\n"
                             "  Free it, or use a smaller ",
                             id_.is_cpu() ? "--host-memory." : "--device-memory."),
                      bytes, free_bytes);
  }
  check(status, "allocate memory");
  return {static_cast<std::byte*>(memory), {table_->release, id_.ordinal}};
}

Memory Device::allocate_pinned(Index bytes) const {
  void* memory = nullptr;
  if (table_->allocate_pinned(id_.ordinal, bytes, &memory) != 0) {
    fail_setup(id_.name(), " could not pin ", format_bytes(bytes),
               " of host memory for its transfers: ", table_->last_error(),
               "\n  Raise the limit on locked memory (ulimit -l), or use a smaller --host-memory.");
  }
  return {static_cast<std::byte*>(memory), {table_->release_pinned, id_.ordinal}};
}

bool Device::is_pinned(const void* memory, Index bytes) const {
  return table_->is_pinned(id_.ordinal, memory, bytes) != 0;
}

Kernel::Kernel(const Device& device, const KernelSpec& spec)
    : handle_(create(device, "prepare a kernel", device.table().kernel_destroy,
                     [&](int ordinal, void** handle) {
                       const einfold_kernel_spec view = spec.view();
                       return device.table().kernel_create(ordinal, &view, handle);
                     })) {}

Queue::Queue(const Device& device)
    : device_(device),
      handle_(create(device, "create a queue", device.table().queue_destroy,
                     device.table().queue_create)) {}

void Queue::synchronize() const {
  device_.check(device_.table().queue_synchronize(handle()), "finish its work");
}

void Queue::copy(const einfold_copy& copy) const {
  device_.check(device_.table().copy(handle(), &copy), "copy");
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
  return place == Place::host ? cpu::wanted_workspace(spec) : gpu::wanted_workspace(spec);
}

}  // namespace einfold
