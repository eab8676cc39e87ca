#include "support/verify.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/text.h"
#include "contract/schedule/walker.h"

namespace einfold {
namespace {

using Fault = std::optional<std::string>;

// For each queue, how many of its operations are known to be complete.
using Clock = std::array<Index, queue_count>;

// A range of the arena, with the last operation of each queue that read it and that wrote it.
struct Region {
  Index begin = 0;
  Index end = 0;
  Clock read{};
  Clock written{};
  bool intact = false;
};

bool follows(const Clock& now, const Clock& earlier) {
  return std::ranges::equal(now, earlier, std::greater_equal{});
}

// The bytes that each storage has, relative to its origin.
std::vector<Span> storage_bounds(const Program& program, const Job& job) {
  std::vector<Span> bounds;
  const auto add = [&](const Term& term, const Home& home) {
    bounds.push_back(home.span_of(project(job.expression.extents, term.labels)));
  };
  for (int i = 0; i < count_of(job.operands); ++i) add(job.expression.inputs[i], job.operands[i]);
  add(job.expression.output, job.output);
  for (const Index bytes : program.tier_bytes) bounds.push_back({0, bytes});
  for (const auto& places : program.stripes.tensors) {
    Span& bound = bounds.emplace_back();
    for (const StripeLayout::Place& place : places) bound.end += place.bytes;
  }
  for (const PackedIntermediate& packed : program.packed) {
    const double elements =
        std::reduce(packed.shape.begin(), packed.shape.end(), 1.0, std::multiplies{});
    bounds.push_back({0, static_cast<Index>(elements) * size_of(packed.dtype)});
  }
  return bounds;
}

class ShareVerifier {
 public:
  ShareVerifier(const Stage& stage, int device, const std::vector<Span>& bounds)
      : stage_(stage), bounds_(bounds), walker_(stage, device) {}

  Fault run(Index max_iterations) {
    while (walker_.next() && walker_.done() < max_iterations) {
      if (const Fault fault = check_operation()) {
        return concat("operation ", walker_.op_index(), " in iteration ", walker_.done(), " ",
                      *fault);
      }
    }
    return std::nullopt;
  }

 private:
  Fault check_operation() {
    const Op& op = walker_.op();
    queue_ = static_cast<size_t>(op.queue);
    Clock& now = clocks_[queue_];
    for (const Ticket& ticket : walker_.waits()) {
      const Clock& then = signals_[static_cast<size_t>(ticket.queue)].at(ticket.number - 1);
      std::ranges::transform(now, then, now.begin(),
                             [](Index a, Index b) { return std::max(a, b); });
    }
    ++now[queue_];
    if (walker_.signals()) signals_[queue_].push_back(now);

    std::vector<Index> extents;
    walker_.extents(extents);
    const Axes axes = axes_of(op, extents);
    Fault fault;
    if (op.workspace_bytes > 0) {
      fault = touch({no_buffer, 0}, stage_.workspace_offset, op.workspace_bytes, true);
    }
    // The write is checked before the reads, to catch an operation that destroys its own input.
    if (!fault && walker_.accumulates())
      fault = check_access(op.c, reach_of(axes, &Axis::c), false);
    if (!fault) fault = check_access(op.c, reach_of(axes, &Axis::c), true);
    if (!fault && op.kind == OpKind::chain) fault = check_chain(op, extents);
    if (!fault) fault = check_access(op.a, reach_of(axes, &Axis::a), false);
    if (!fault) fault = check_access(op.b, reach_of(axes, &Axis::b), false);
    return fault;
  }

  // Its own buffers are written first, and must leave each other and all that it reads intact.
  Fault check_chain(const Op& op, const std::vector<Index>& extents) {
    const auto reach = [&](const Access& access) {
      return reach_of(axes_of({.a = access}, extents), &Axis::a);
    };
    const int labels = count_of(op.a.dimensions);
    const bool keeps_trees = stage_.buffers[op.b.buffer].slot_bytes > op.chain.chunk_bytes;
    if (keeps_trees && regions_.contains({op.b.buffer, 0})) {
      if (Fault fault = check_access(op.b, {}, false)) return fault;
    }
    Fault fault = check_access(op.b, {0, op.chain.chunk_bytes - 1}, true);
    int sparse = labels;
    for (const Level& level : op.chain.levels) {
      const auto is_summed = [&](int dimension) {
        return dimension >= sparse && dimension < labels;
      };
      if (std::ranges::any_of(level.factor.dimensions, is_summed) || level.sparse_labels > sparse)
        return "uses a sparse label that it has summed";
      sparse = level.sparse_labels;
      if (fault || !level.result.used()) continue;
      const Index row = reach(level.result).high + 1;
      fault = check_access(level.result, {0, (level.most_fibres * row) - 1}, true);
    }
    for (int dimension = 0; dimension < labels; ++dimension) {
      if (has(op.c.dimensions, dimension) != (dimension < sparse))
        return "has other sparse labels than its result";
    }
    for (const Level& level : op.chain.levels) {
      if (!fault) fault = check_access(level.factor, reach(level.factor), false);
      if (!fault) fault = check_access(level.result, reach(level.result), false);
    }
    return fault ? fault : check_access(op.c, reach(op.c), false);
  }

  Fault check_access(const Access& access, const Reach& reach, bool writes) {
    if (!access.used()) return std::nullopt;
    const Index begin = walker_.byte_offset(access) + (reach.low * size_of(access.dtype));
    const Index end = walker_.byte_offset(access) + ((reach.high + 1) * size_of(access.dtype));
    if (access.buffer == no_buffer) {
      const Span& bound = bounds_.at(access.storage);
      if (begin >= bound.begin && end <= bound.end) return std::nullopt;
      return concat("leaves storage ", access.storage);
    }
    const Buffer& buffer = stage_.buffers[access.buffer];
    const int slot = walker_.slot(access.buffer);
    const Index slot_begin = buffer.offset + (slot * buffer.slot_bytes);
    if (begin < slot_begin || end > slot_begin + buffer.slot_bytes) return "leaves its buffer";
    return touch({access.buffer, slot}, slot_begin, buffer.slot_bytes, writes);
  }

  Fault touch(std::pair<int, int> key, Index begin, Index bytes, bool writes) {
    if (begin + bytes > stage_.arena_bytes) return "leaves the arena";
    const Clock& now = clocks_[queue_];
    Region& own = regions_.try_emplace(key, Region{begin, begin + bytes}).first->second;
    for (auto& [name, other] : regions_) {
      if (other.end <= begin || begin + bytes <= other.begin) continue;
      if (!follows(now, other.written) || (writes && !follows(now, other.read))) {
        return concat("races with a use of buffer ", name.first);
      }
      if (writes) other.intact = false;
    }
    if (!writes && !own.intact) return concat("reads buffer ", key.first, ", which is unwritten");
    own.intact = true;
    (writes ? own.written : own.read)[queue_] = now[queue_];
    return std::nullopt;
  }

  const Stage& stage_;
  const std::vector<Span>& bounds_;
  Walker walker_;
  size_t queue_ = 0;
  std::array<Clock, queue_count> clocks_{};
  std::array<std::vector<Clock>, queue_count> signals_;
  std::map<std::pair<int, int>, Region> regions_;  // by buffer and slot
};

}  // namespace

Fault verify(const Program& program, const Job& job, const Machine& machine, Index max_iterations) {
  for (int device = 0; device < count_of(program.devices); ++device) {
    const Index surplus = machine.surpluses.empty() ? 0 : machine.surpluses[device].budget;
    if (program.device_bytes(device) > machine.device_budget + surplus)
      return "the device budget is exceeded";
  }
  if (program.host_bytes() > machine.host_budget) return "the host budget is exceeded";
  if (program.rest(Tier::scratch) > machine.scratch_budget) return "the scratch space is exceeded";
  const std::vector<Span> bounds = storage_bounds(program, job);
  for (int index = 0; index < count_of(program.stages); ++index) {
    const Stage& stage = program.stages[index];
    if (stage.arena_bytes > program.arena_bytes)
      return concat("stage ", index, " leaves the arena");
    for (int device = 0; device < stage.cost.devices; ++device) {
      if (const Fault fault = ShareVerifier(stage, device, bounds).run(max_iterations)) {
        return concat("stage ", index, ", device ", device, ": ", *fault);
      }
    }
  }
  return std::nullopt;
}

}  // namespace einfold
