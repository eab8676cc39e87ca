#include "run/replay.h"

#include <algorithm>

#include "run/executor.h"
#include "run/workbench.h"
#include "schedule/walker.h"

namespace einfold {
namespace {

// Longer work must show progress and heed Ctrl-C.
constexpr double brief_seconds = 0.25;

constexpr Index stack_arena_bytes = 16 * KiB;

}  // namespace

bool Replay::suits(const Program& program) {
  if (program.stages.size() != 1) return false;
  const Stage& stage = program.stages.front();
  return stage.tiling.loops.empty() && stage.cost.seconds < brief_seconds &&
         std::ranges::all_of(stage.ops, [](const Op& op) { return op.kind == OpKind::kernel; });
}

Replay::Replay(const Program& program, const Machine& machine, int operands)
    : device_(program.devices.front()),
      arena_bytes_(program.arena_bytes),
      arena_allowance_(arena_allowance(program, machine)),
      workspace_offset_(std::min(program.stages.front().workspace_offset, arena_bytes_)) {
  for (Walker walker(program.stages.front(), 0); walker.next();) {
    const Op& op = walker.op();
    const auto address = [&](const Access& access) {
      if (!access.used()) return Address{};
      return Address{access.buffer == no_buffer ? access.storage : operands + 1,
                     walker.byte_offset(access)};
    };
    launches_.push_back(
        {Kernel(device_, kernel_spec(op, full_extents(op), program.threads, program.allow_tf32)),
         {address(op.a), address(op.b), address(op.c)}});
  }
  if (program.on_cpu() && arena_bytes_ <= stack_arena_bytes) cpu_queue_.emplace(device_);
}

void Replay::launch_all(const Queue& queue, std::span<const void* const> operands, void* out,
                        std::byte* arena) const {
  const auto written = [&](const Address& address) {
    return (address.base == count_of(operands) ? static_cast<std::byte*>(out) : arena) +
           address.offset;
  };
  const auto read = [&](const Address& address) -> const std::byte* {
    if (address.base < 0) return nullptr;
    if (address.base >= count_of(operands)) return written(address);
    return static_cast<const std::byte*>(operands[address.base]) + address.offset;
  };
  for (const Launch& launch : launches_) {
    queue.launch(launch.kernel, {read(launch.tensors[0]), read(launch.tensors[1]),
                                 written(launch.tensors[2]), arena + workspace_offset_, 0});
  }
}

void Replay::run(std::span<const void* const> operands, void* out, void* stream) const {
  if (cpu_queue_) {
    alignas(64) std::array<std::byte, stack_arena_bytes> arena;  // NOLINT(*-member-init)
    return launch_all(*cpu_queue_, operands, out, arena.data());
  }
  const Lease bench = lease_workbench(device_.id());
  std::byte* arena = bench->reserve_arena(arena_bytes_, arena_allowance_);
  const Queue& queue = bench->queue(QueueKind::compute);
  bench->begin(stream);
  try {
    launch_all(queue, operands, out, arena);
  } catch (...) {
    device_.table().queue_synchronize(queue.handle());
    throw;
  }
  if (stream != nullptr) return bench->leave_running();
  queue.synchronize();
}

}  // namespace einfold
