#include "runtime/message_buffers.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/errors.h"
#include "base/log.h"
#include "device/locked_memory.h"

namespace einfold {
namespace {

// The bytes of the widest element, complex128.
constexpr Index element_unit = 16;

// MPIs copy messages up to about this size through memory that they have registered themselves.
constexpr Index eager_bytes = 8 * KiB;

constexpr Index check_bytes = 256 * KiB;

bool is_simulated(std::string_view feature) {
  const char* text = std::getenv("EINFOLD_SIM_NETWORK");
  return text != nullptr && std::string_view(text).find(feature) != std::string::npos;
}

// InfiniBand, RoCE, Omni-Path and Slingshot register memory. Shared memory and TCP do not.
bool registers_memory(const Group& group) {
  const auto has_devices = [](const char* folder) {
    std::error_code error;
    return !std::filesystem::is_empty(folder, error) && !error;
  };
  return (group.size() > 1 && is_simulated("rdma")) ||
         (group.node_count() > 1 &&
          (has_devices("/sys/class/infiniband") || has_devices("/sys/class/cxi")));
}

}  // namespace

bool claims_gpu_memory(const Group& group, DeviceId gpu) {
  if (group.size() == 1) return false;
  if (gpu.place == Place::sim) return is_simulated("gpu-aware");
  return gpu.place == Place::cuda && group.mpi()->table->claims_cuda() != 0;
}

MessageBuffers::MessageBuffers(Group& group, const Settings& settings, Index bytes,
                               std::optional<DeviceId> gpu)
    : bytes_(std::max(round_down(group.least(bytes), element_unit), element_unit)),
      host_(gpu ? Device(*gpu).allocate_pinned(buffer_count * bytes_, settings.warn_on_pin_failure)
                : Device({}).allocate(buffer_count * bytes_)) {
  if (gpu) {
    device_ = Block(*gpu, {.bytes = buffer_count * bytes_});
    queue_.emplace(Device(*gpu));
  }
  const bool registers = registers_memory(group);
  takes_any_memory_ = !registers || locked_memory_limit() == size_limit;
  const std::string refusal = registers ? register_memory(settings) : "";
  const Index first_refused = group.least(refusal.empty() ? group.size() : group.rank());
  if (first_refused < group.size()) bytes_ = std::min(bytes_, eager_bytes);
  if (first_refused == group.rank()) {
    warn(concat("cannot pin host memory for the network, so messages will be small and slow: ",
                refusal, "."));
  }
  is_gpu_aware_ = check_gpu_aware(group, gpu);
}

MessageBuffers::~MessageBuffers() {
  if (locked_bytes_ > 0) munlock(host_.get(), locked_bytes_);
}

// mlock() tests the memlock limit now. The network's driver would hit that limit in mid-job.
std::string MessageBuffers::register_memory(const Settings& settings) {
  if (mlock(host_.get(), buffer_count * bytes_) == 0) {
    locked_bytes_ = buffer_count * bytes_;
    return "";
  }
  const std::string reason = system_reason();

  std::string remedy = concat(
      reason, ". The limit on locked memory is ", describe_limit(locked_memory_limit()),
      ".\n  Raise it with `ulimit -l unlimited` in the job script, or `srun --propagate=NONE`");
  if (settings.warn_on_pin_failure) return remedy;
  fail_setup("cannot pin ", format_bytes(buffer_count * bytes_),
             " of host memory for the network: ", remedy,
             ", or use --on-pin-failure warn to go on more slowly.");
}

void MessageBuffers::copy_across(int number, Index bytes, bool to_device) const {
  std::byte* host = host_buffer(number);
  std::byte* device = device_buffer(number);
  queue().copy({to_device ? device : host, to_device ? host : device, bytes, 1, bytes, bytes,
                to_device ? 1 : 0});
  queue().synchronize();
}

// An MPI may claim to be GPU-aware and still fail, as when Slurm hides the ranks' GPUs from each
// other. So each rank sends a test pattern from its GPU to the next rank.
bool MessageBuffers::check_gpu_aware(Group& group, std::optional<DeviceId> gpu) const {
  if (group.least(gpu && claims_gpu_memory(group, *gpu) ? 1 : 0) == 0) return false;
  const Index bytes = std::min(bytes_, check_bytes);
  const int next = (group.rank() + 1) % group.size();
  const int previous = (group.rank() + group.size() - 1) % group.size();
  const auto pattern = [](int rank) { return 1 + (rank % 255); };
  for (const int number : {0, 1}) {
    std::memset(host_buffer(number), number == 0 ? pattern(group.rank()) : 0, bytes);
    copy_across(number, bytes, true);
  }
  const Message send{next, device_buffer(0), bytes};
  const Message receive{previous, device_buffer(1), bytes};
  group.roll_call();
  bool has_passed = true;
  try {
    group.post({&send, 1}, {&receive, 1}).wait();
  } catch (const Error& error) {
    log_info("MPI cannot send from GPU memory: ", error.what());
    has_passed = false;
  }
  copy_across(1, bytes, false);
  has_passed = has_passed && std::count(host_buffer(1), host_buffer(1) + bytes,
                                        static_cast<std::byte>(pattern(previous))) == bytes;
  return group.least(has_passed ? 1 : 0) == 1;
}

}  // namespace einfold
