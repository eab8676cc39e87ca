// One device behind its table, and owners of its handles. Failures become exceptions here.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/axes.h"
#include "base/trace.h"
#include "einfold/tensor.hpp"

namespace einfold {

// A processor, named by the memory that it addresses: Place::host is the CPU.
struct DeviceId {
  Place place = Place::host;
  int ordinal = 0;
  int repeat = 0;  // above 0 only for a GPU that is split: see gpus_of()

  // The ordinal of a tensor's place when it is striped over several GPUs. No device has it.
  static constexpr int several = -1;

  bool is_gpu() const { return place >= Place::cuda; }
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

  // With `may_warn`, a failure to pin gives a warning and pageable memory, which copies accept.
  Memory allocate_pinned(Index bytes, bool may_warn = false) const;
  bool is_pinned(const void* memory, Index bytes) const;

  // A lack of memory throws BudgetError, and any other failure an Error of the set-up.
  void check(int status, std::string_view action) const {
    if (status != 0) fail(status, action);
  }

 private:
  [[noreturn]] void fail(int status, std::string_view action) const;
  [[noreturn]] void fail_to_allocate(Index bytes) const;

  DeviceId id_;
  const einfold_device_table* table_;
};

class Kernel {
 public:
  Kernel(const Device& device, const KernelSpec& spec);
  const void* handle() const { return handle_.get(); }

  // For traces: "product 64x32x16 float64".
  std::string name() const;

 private:
  Handle handle_;
  einfold_operation operation_;
  DType dtype_;
  std::array<Index, 4> sizes_{1, 1, 1, 1};  // of the batch, m, n and k
};

class Queue {
 public:
  // `role` names it in traces.
  explicit Queue(const Device& device, const char* role = "kernels");
  const Device& device() const { return device_; }
  const char* role() const { return role_; }
  void* handle() const { return handle_.get(); }

  void bind(void* stream) const { device_.table().queue_bind(handle(), stream); }
  void synchronize() const;
  void copy(const einfold_copy& copy) const;
  void copy_peer(const einfold_copy& copy, DeviceId peer) const;
  void run(const einfold_dense_call& call) const;
  void launch(const Kernel& kernel, const einfold_kernel_args& args) const {
    is_observed() ? launch_observed(kernel, args) : launch_unobserved(kernel, args);
  }

  // For a graph that is being recorded, whose kernels cannot be timed.
  void launch_unobserved(const Kernel& kernel, const einfold_kernel_args& args) const {
    device_.check(device_.table().kernel_launch(handle(), kernel.handle(), &args), "run a kernel");
  }

 private:
  void launch_observed(const Kernel& kernel, const einfold_kernel_args& args) const;

  Device device_;
  const char* role_;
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

// The workspace with which a kernel runs fastest on this kind of device. No GPU is touched.
Index wanted_workspace(Place place, const KernelSpec& spec);

}  // namespace einfold
