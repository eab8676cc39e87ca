#include "contract/run/lane.h"

#include <algorithm>
#include <numeric>

#include "runtime/transfer.h"

namespace einfold {
namespace {

// How far the host may run ahead of the device. More would only delay progress and Ctrl-C.
constexpr Index iterations_in_flight = 4;

}  // namespace

Lane::Lane(StageContext& context, int device, Span iterations, QueueSet& queues, std::byte* arena,
           std::optional<QueueKind> only)
    : context_(context),
      queues_(queues),
      arena_(arena),
      only_(only),
      walker_(context.stage, device, iterations),
      kernels_(context.stage.ops.size()) {}

bool Lane::step() {
  for (bool mine = false; !mine; mine = !only_ || walker_.op().queue == *only_) {
    if (context_.abandoned || !walker_.next()) return false;
  }
  const Op& op = walker_.op();
  if (only_.value_or(QueueKind::compute) == QueueKind::compute && !keep_pace()) return false;
  if (!wait()) return false;
  const Queue& queue = queues_.queue(op.queue);
  walker_.extents(extents_);
  if (op.kind == OpKind::kernel) {
    launch(queue);
  } else {
    transfer(queue);
  }
  if (walker_.signals()) queues_.timeline(op.queue).signal(queue);
  return true;
}

bool Lane::keep_pace() {
  if (walker_.done() == iterations_issued_) return true;
  ++iterations_issued_;
  ++context_.iterations_done;
  queues_.pace().signal(queues_.queue(QueueKind::compute));
  return iterations_issued_ < iterations_in_flight ||
         queues_.pace().wait_on_host(iterations_issued_ - iterations_in_flight + 1);
}

bool Lane::wait() {
  const Op& op = walker_.op();
  // A transfer's workers are shared with the other lanes, and must not idle behind a kernel.
  const bool on_host = only_ && op.kind != OpKind::kernel;
  return std::ranges::all_of(walker_.waits(), [&](const Ticket& ticket) {
    Timeline& timeline = queues_.timeline(ticket.queue);
    return on_host ? timeline.wait_on_host(ticket.number)
                   : timeline.hold_back(queues_.queue(op.queue), ticket.number);
  });
}

std::byte* Lane::address(const Access& access) const {
  if (!access.used()) return nullptr;
  std::byte* base = access.buffer == no_buffer ? context_.storages[access.storage].memory : arena_;
  return base + walker_.byte_offset(access);
}

double Lane::volume() const {
  return std::accumulate(extents_.begin(), extents_.end(), 1.0, std::multiplies{});
}

void Lane::launch(const Queue& queue) {
  const Op& op = walker_.op();
  std::vector<Variant>& variants = kernels_[walker_.op_index()];
  auto variant = std::ranges::find(variants, extents_, &Variant::extents);
  if (variant == variants.end()) {
    const Program& program = context_.program;
    const KernelSpec spec = kernel_spec(op, extents_, program.threads, program.allow_tf32);
    variant = variants.insert(variant, {extents_, Kernel(queues_.device(), spec)});
  }
  std::byte* workspace =
      op.workspace_bytes > 0 ? arena_ + context_.stage.workspace_offset : nullptr;
  const void* second = address(op.b);
  if (op.operation == EINFOLD_UPDATE) second = &context_.factors;
  queue.launch(variant->kernel,
               {address(op.a), second, address(op.c), workspace, walker_.accumulates() ? 1 : 0});
  figures_.flops +=
      volume() * flops_per_position(op.operation, op.c.dtype) / (op.has_real_factor() ? 2 : 1);
}

void Lane::transfer(const Queue& queue) {
  const Op& op = walker_.op();
  const bool loads = op.kind == OpKind::load;
  const Access& home = loads ? op.a : op.c;
  const Access& buffer = loads ? op.c : op.a;
  Axes axes = axes_of(op, extents_);
  if (!loads) {
    for (Axis& axis : axes) std::swap(axis.a, axis.c);
  }
  figures_.add(perform(
      {loads ? Direction::load : Direction::store, context_.storages[home.storage],
       walker_.byte_offset(home), home.dtype, buffer.dtype, std::move(axes), address(buffer)},
      queues_, queue, context_.program.threads));
}

}  // namespace einfold
