// The buffers for a rank's messages, locked in memory if the network needs that.
//
// EINFOLD_SIM_NETWORK makes tests see another network: "rdma" one that registers memory, and
// "gpu-aware" an MPI that takes the addresses of simulated GPUs.
#pragma once

#include "device/device.h"
#include "machine/settings.h"
#include "ranks/group.h"
#include "runtime/memory.h"

namespace einfold {

// Whether the MPI says that it takes addresses in this GPU's memory.
bool claims_gpu_memory(const Group& group, DeviceId gpu);

class MessageBuffers {
 public:
  static constexpr int buffer_count = 2;

  // Collective. A buffer has at most the least `bytes` that any rank asks for. With a `gpu`, the
  // host buffers are pinned, and each has a twin in that GPU's memory.
  MessageBuffers(Group& group, const Settings& settings, Index bytes, std::optional<DeviceId> gpu);
  MessageBuffers(const MessageBuffers&) = delete;
  MessageBuffers& operator=(const MessageBuffers&) = delete;
  ~MessageBuffers();

  Index bytes() const { return bytes_; }
  std::byte* host_buffer(int number) const { return host_.get() + (number * bytes_); }
  std::byte* device_buffer(int number) const { return device_.data() + (number * bytes_); }
  const Queue& queue() const { return *queue_; }

  // Whether MPI may be given the device buffers, and host memory outside the buffers, respectively.
  bool is_gpu_aware() const { return is_gpu_aware_; }
  bool takes_any_memory() const { return takes_any_memory_; }

  // Copies between host_buffer(number) and device_buffer(number), and waits for the copy.
  void copy_across(int number, Index bytes, bool to_device) const;

 private:
  std::string register_memory(const Settings& settings);  // returns why it failed, or ""
  bool check_gpu_aware(Group& group, std::optional<DeviceId> gpu) const;

  Index bytes_;
  Index locked_bytes_ = 0;
  Memory host_;
  Block device_;
  std::optional<Queue> queue_;
  bool is_gpu_aware_ = false;
  bool takes_any_memory_ = true;
};

}  // namespace einfold
