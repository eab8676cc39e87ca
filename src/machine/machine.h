// The machine as plain data: all that the planner knows of where a job will run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "device/device.h"

namespace einfold {

// Per second, for one device.
struct Rates {
  double float32_flops;
  double float64_flops;
  double memory_bandwidth;  // bytes read plus written in the device's own memory
  double link_bandwidth;    // bytes to or from host memory
  double file_bandwidth;
  double fresh_memory;  // bytes of working memory that can be obtained and first touched
  double launches;

  double flops(DType dtype) const;

  // The time of one kernel with this many operations, and this many bytes read plus written.
  double step_seconds(double operations, double bytes, DType dtype) const {
    return (operations / flops(dtype)) + (bytes / memory_bandwidth) + (1 / launches);
  }
};

Rates cpu_rates(int threads);
Rates gpu_rates(const einfold_device_info& info);

// An H100, for plans about GPUs that this machine lacks.
einfold_device_info reference_gpu();

// How one of several unequal GPUs exceeds the least of them.
struct GpuSurplus {
  Index budget = 0;
  double float32_speed = 1;  // as factors
  double float64_speed = 1;
};

struct Machine {
  std::vector<DeviceId> devices;     // of one kind
  Index device_budget = size_limit;  // of the GPU with the least
  Index host_budget = size_limit;
  Index scratch_budget = size_limit;
  std::string scratch{};
  int threads = 1;
  Rates rates{};                        // each is the least over the devices
  std::vector<GpuSurplus> surpluses{};  // for each device, or empty if they are equal
  double peer_bandwidth = 0;            // 0 unless all GPUs can copy to each other
  bool is_hopper = false;               // as in einfold_device_info

  // `scratch` is a checkpoint's folder, where the result of every stage but the last must rest.
  bool durable = false;

  bool warn_on_pin_failure = false;
  // Set if the call has stores: the bytes of their largest chunk, or 0 if none has chunks.
  std::optional<Index> store_chunk_bytes{};
  Index sparse_bytes = 0;  // what the sorted entries of the call's sparse operands take

  // The CPU works in host memory, and has no device budget.
  bool is_cpu() const { return devices.front().is_cpu(); }
  int device_count() const { return count_of(devices); }

  // Whether kernels on every device can address memory at `where`.
  bool addresses(DeviceId where) const;

  // The part of device_budget that is ours to allocate. The rest is left for what the vendor's
  // runtime takes without asking: its context and its code.
  Index usable_device_bytes() const;
  Index usable_device_bytes(int device) const;  // of that one, which may have more
  Index largest_device_budget() const;

  // How many times as fast as `rates` says that device computes in this type.
  double speed(int device, DType dtype) const;

  // The largest box requested from a store, and the part of host_budget set aside for stores and
  // sparse operands.
  Index store_box_bytes() const;
  Index store_bytes() const;
  Index usable_host_bytes() const { return host_budget - store_bytes(); }

  // A clause about --scratch, to append to an error that advises a larger --host-memory.
  std::string or_more_scratch() const;
};

}  // namespace einfold
