#include "contract/run/replay.h"

#include <algorithm>

#include "contract/run/executor.h"
#include "contract/schedule/precedence.h"
#include "contract/schedule/walker.h"
#include "runtime/queues.h"

namespace einfold {
namespace {

// Longer work must show progress and heed Ctrl-C.
constexpr double brief_seconds = 0.25;

constexpr Index stack_arena_bytes = 16 * KiB;

}  // namespace

bool Replay::suits(const Program& program) {
  if (program.stages.size() != 1 || program.slice_range || program.uses_symmetry()) return false;
  const Stage& stage = program.stages.front();
  // The factors change between runs, so only the last launch, which no graph holds, may use them.
  const auto update = std::ranges::find(stage.ops, EINFOLD_UPDATE, &Op::operation);
  if (stage.ops.end() - update > 1 && !program.on_cpu()) return false;
  return stage.tiling.loops.empty() && stage.cost.seconds < brief_seconds &&
         std::ranges::all_of(stage.ops, [](const Op& op) { return op.kind == OpKind::kernel; });
}

Replay::Replay(DeviceId device, const BlockRequest& arena, Index workspace_offset)
    : device_(device), arena_(arena), workspace_offset_(std::min(workspace_offset, arena.bytes)) {
  if (device.is_cpu() && arena.bytes <= stack_arena_bytes) cpu_queue_.emplace(device_);
}

Replay::Replay(const Program& program, const Machine& machine, int operands)
    : Replay(program.devices.front(), arena_request(program, machine),
             program.stages.front().workspace_offset) {
  std::vector<std::vector<int>> predecessors = predecessors_in(program.stages.front());
  for (Walker walker(program.stages.front(), 0); walker.next();) {
    const Op& op = walker.op();
    const auto address = [&](const Access& access) {
      if (!access.used()) return Address{};
      return Address{access.buffer == no_buffer ? access.storage : operands + 1,
                     walker.byte_offset(access)};
    };
    launches_.push_back(
        {Kernel(device_, kernel_spec(op, full_extents(op), program.threads, program.allow_tf32)),
         {address(op.a), address(op.b), address(op.c)},
         std::move(predecessors[launches_.size()]),
         op.operation == EINFOLD_UPDATE});
  }
}

Replay::Replay(const DirectProgram& program, const Machine& machine)
    : Replay(machine.devices.front(),
             arena_request(program.arena_bytes, Allowance(machine).working),
             program.workspace_offset) {
  launches_.reserve(program.steps.size());
  for (const DirectProgram::Step& step : program.steps)
    launches_.push_back({Kernel(device_, step.spec), step.tensors, {}, false});
  if (!uses_graphs()) return;
  std::vector<ArenaUse> uses;
  std::ranges::transform(program.steps, std::back_inserter(uses), &DirectProgram::Step::use);
  std::vector<std::vector<int>> predecessors = predecessors_in(uses);
  for (size_t i = 0; i < launches_.size(); ++i) launches_[i].after = std::move(predecessors[i]);
}

bool Replay::uses_graphs() const { return GraphCache::pays(device_, launches_.size()); }

einfold_kernel_args Replay::arguments_of(const Launch& launch, const Bases& bases) const {
  const int operands = count_of(bases.operands);
  const auto written = [&](const Address& address) {
    return (address.base == operands ? static_cast<std::byte*>(bases.out) : bases.arena) +
           address.offset;
  };
  const auto read = [&](const Address& address) -> const std::byte* {
    if (address.base < 0) return nullptr;
    if (address.base >= operands) return written(address);
    return static_cast<const std::byte*>(bases.operands[address.base]) + address.offset;
  };
  const void* second = read(launch.tensors[1]);
  if (launch.updates) second = &bases.factors;
  return {read(launch.tensors[0]), second, written(launch.tensors[2]),
          bases.arena + workspace_offset_, 0};
}

void Replay::launch(const Queue& queue, std::span<const Launch> launches,
                    const Bases& bases) const {
  for (const Launch& each : launches)
    queue.launch_unobserved(each.kernel, arguments_of(each, bases));
}

void Replay::launch_all(const Queue& queue, const Bases& bases) const {
  const std::span<const Launch> all = launches_;
  if (!uses_graphs()) return launch(queue, all, bases);
  // Only the last launch writes the output, so the graph of the others serves any output.
  const auto list_steps = [&] {
    GraphCache::Steps steps;
    for (const Launch& step : all.first(all.size() - 1)) {
      steps.push_back({step.kernel.handle(), arguments_of(step, bases), step.after.data(),
                       count_of(step.after)});
    }
    return steps;
  };
  const bool ran =
      graphs_.try_run(device_, queue, bases.operands, bases.arena, std::cref(list_steps));
  launch(queue, ran ? all.last(1) : all, bases);
}

void Replay::run(std::span<const void* const> operands, void* out, void* stream,
                 const Factors& factors) const {
  const TraceSpan span("call", "einsum");
  if (cpu_queue_) {
    alignas(64) std::array<std::byte, stack_arena_bytes> arena;
    return launch(*cpu_queue_, launches_, {operands, out, arena.data(), factors});
  }
  const QueueLease queues = lease_queues(device_.id());
  const Queue& queue = queues->queue(QueueKind::compute);
  queues->bind(stream);
  BlockRequest request = arena_;
  request.queue = &queue;
  Block arena(device_.id(), request);
  try {
    launch_all(queue, {operands, out, arena.data(), factors});
    stream != nullptr ? arena.leave_running(queue) : queue.synchronize();
  } catch (...) {
    queues->drain();
    throw;
  }
}

}  // namespace einfold
