// One device behind its table, and owners of its handles. Failures become exceptions here.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/axes.h"
#include "einfold/tensor.hpp"

namespace einfold {

// A processor, named by the memory that it addresses: Place::host is the CPU.
struct DeviceId {
  Place place = Place::host;
  int ordinal = 0;

  bool is_cpu() const { return place == Place::host; }
  std::string name() const;
  bool operator==(const DeviceId&) const = default;
};

using Handle = std::unique_ptr<void, void (*)(void*)>;

struct MemoryRelease {
  void (*release)(int, void*) = nullptr;
  int ordinal = 0;
  void operator()(std::byte* memory) const { release(ordinal, memory); }
};
using Memory = std::unique_ptr<std::byte, MemoryRelease>;

class Device {
 public:
  // Throws if the device's plug-in cannot be loaded.
  explicit Device(DeviceId id);

  DeviceId id() const { return id_; }
  const einfold_device_table& table() const { return *table_; }
  einfold_device_info describe() const;

  Memory allocate(Index bytes) const;
  Memory allocate_pinned(Index bytes) const;
  bool is_pinned(const void* memory, Index bytes) const;

  void check(int status, std::string_view action) const {
    if (status != 0) fail(action);
  }

 private:
  [[noreturn]] void fail(std::string_view action) const;

  DeviceId id_;
  const einfold_device_table* table_;
};

class Kernel {
 public:
  Kernel(const Device& device, const KernelSpec& spec);
  const void* handle() const { return handle_.get(); }

 private:
  Handle handle_;
};

class Queue {
 public:
  explicit Queue(const Device& device);
  void* handle() const { return handle_.get(); }

  void bind(void* stream) const { device_.table().queue_bind(handle(), stream); }
  void synchronize() const;
  void copy(const einfold_copy& copy) const;
  void launch(const Kernel& kernel, const einfold_kernel_args& args) const {
    device_.check(device_.table().kernel_launch(handle(), kernel.handle(), &args), "run a kernel");
  }

 private:
  Device device_;
  Handle handle_;
};

class Event {
 public:
  explicit Event(const Device& device);

  void record(const Queue& queue) const;
  void hold_back(const Queue& queue) const;  // the queue's later work waits for the event
  void synchronize() const;

 private:
  Device device_;
  Handle handle_;
};

// The workspace with which a kernel runs fastest on this kind of device. It needs no device.
Index wanted_workspace(Place place, const KernelSpec& spec);

}  // namespace einfold
