#include "contract/run/lane.h"

#include <algorithm>
#include <utility>

#include "runtime/transfer.h"

namespace einfold {
namespace {

// How far the host may run ahead of the device. More would only delay progress and Ctrl-C.
constexpr Index iterations_in_flight = 4;

KernelSpec mirror_spec(const Axes& axes, bool conjugates, DType dtype, int threads) {
  return {
      conjugates ? EINFOLD_CONJUGATE : EINFOLD_CONVERT, dtype, dtype, simplify(axes), 0, threads};
}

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
  } else if (op.kind == OpKind::chain) {
    run_chain();
  } else {
    transfer(queue);
  }
  if (walker_.signals()) queues_.timeline(op.queue).signal(queue);
  return true;
}

bool Lane::keep_pace() {
  if (walker_.done() == iterations_done_) return true;
  ++iterations_issued_;
  context_.iterations_done += walker_.done() - std::exchange(iterations_done_, walker_.done());
  queues_.pace().signal(queues_.queue(QueueKind::compute));
  return iterations_issued_ < iterations_in_flight ||
         queues_.pace().wait_on_host(iterations_issued_ - iterations_in_flight + 1);
}

bool Lane::wait() {
  const Op& op = walker_.op();
  // A transfer's workers are shared with the other lanes, and must not idle behind a kernel.
  const bool on_host = only_ && op.is_transfer();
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

Lane::Variant Lane::prepare() const {
  const Op& op = walker_.op();
  const Program& program = context_.program;
  Variant variant{extents_, walker_.diagonal()};
  const SymmetricSplit split = op.splits.empty() ? SymmetricSplit{} : op.splits[variant.diagonal];
  for (const auto& [axes, first, is_copy, conjugates] :
       split_kernels(split, axes_of(op, extents_), op.c.dimensions)) {
    const DType dtype = op.c.dtype;
    const KernelSpec spec = is_copy
                                ? mirror_spec(axes, conjugates, dtype, program.threads)
                                : kernel_spec_over(op, axes, program.threads, program.allow_tf32);
    variant.launches.push_back({Kernel(queues_.device(), spec),
                                {first.a * size_of(is_copy ? dtype : op.a.dtype),
                                 first.b * size_of(op.b.dtype), first.c * size_of(dtype)},
                                is_copy});
    if (!is_copy) variant.positions += static_cast<double>(volume_of(axes));
  }
  return variant;
}

void Lane::launch(const Queue& queue) {
  const Op& op = walker_.op();
  std::vector<Variant>& variants = kernels_[walker_.op_index()];
  auto variant =
      std::ranges::find_if(variants, [&, diagonal = walker_.diagonal()](const Variant& each) {
        return each.diagonal == diagonal && each.extents == extents_;
      });
  if (variant == variants.end()) variant = variants.insert(variant, prepare());
  std::byte* result = address(op.c);
  for (const auto& [kernel, bytes, is_copy] : variant->launches) {
    if (is_copy) {
      queue.launch(kernel, {result + bytes.a, nullptr, result + bytes.c, nullptr, 0});
      continue;
    }
    const void* second = address(op.b) + bytes.b;
    if (op.operation == EINFOLD_UPDATE) second = &context_.factors;
    queue.launch(kernel, {address(op.a) + bytes.a, second, result + bytes.c, workspace(),
                          walker_.accumulates() ? 1 : 0});
  }
  figures_.flops += variant->positions * flops_per_position(op.operation, op.c.dtype) /
                    (op.has_real_factor() ? 2 : 1);
}

std::byte* Lane::workspace() const {
  return walker_.op().workspace_bytes > 0 ? arena_ + context_.stage.workspace_offset : nullptr;
}

void Lane::run_chain() {
  const Op& op = walker_.op();
  const Storage& operand = context_.storages[op.a.storage];
  if (operand.sparse == nullptr) fail_internal("a chain begins at a dense operand");
  const std::span<std::byte> trees(address(op.b), context_.stage.buffers[op.b.buffer].slot_bytes);
  ChainRunner& runner =
      chains_.try_emplace(walker_.op_index(), op, context_.program, *operand.sparse, queues_, trees)
          .first->second;
  figures_.add(
      runner.run({extents_, (operand.file_offset + walker_.byte_offset(op.a)) / size_of(op.a.dtype),
                  walker_.position(op.chain.lasting_loops), walker_.accumulates(),
                  [&](const Access& access) { return address(access); }, workspace()}));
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
  const Index size = size_of(buffer.dtype);
  std::byte* tile = address(buffer);
  const auto move = [&](Axes part, Offsets first) {
    figures_.add(
        perform({loads ? Direction::load : Direction::store, context_.storages[home.storage],
                 walker_.byte_offset(home) + (first.a * size_of(home.dtype)), home.dtype,
                 buffer.dtype, std::move(part), tile + (first.c * size)},
                queues_, queue, context_.program.threads));
  };
  if (op.splits.empty()) return move(std::move(axes), {});
  for (auto& [part, first, is_copy, conjugates] :
       split_kernels(op.splits[walker_.diagonal()], axes, buffer.dimensions)) {
    if (is_copy) {
      queue.launch(Kernel(queues_.device(), mirror_spec(part, conjugates, buffer.dtype, 1)),
                   {tile + (first.a * size), nullptr, tile + (first.c * size), nullptr, 0});
    } else {
      move(std::move(part), first);
    }
  }
}

}  // namespace einfold
