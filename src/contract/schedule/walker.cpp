#include "contract/schedule/walker.h"

#include <algorithm>

#include "contract/schedule/shares.h"

namespace einfold {

Walker::Walker(const Stage& stage, int device) : Walker(stage, device, full_share(stage, device)) {}

Walker::Walker(const Stage& stage, int device, Span iterations)
    : stage_(stage),
      unit_length_(stage.tiling.unit_length()),
      part_(device % stage.cost.parts),
      begin_(iterations.begin),
      end_(iterations.end),
      iteration_(begin_),
      digits_(stage.tiling.loops.size()),
      slots_(stage.buffers.size()),
      waits_for_(stage.ops.size()) {
  Index rest = begin_;
  for (int loop = count_of(digits_) - 1; loop >= 0; --loop) {
    digits_[loop] = rest % stage.tiling.loops[loop].count();
    rest /= stage.tiling.loops[loop].count();
  }
  find_visited();
  moved_ = -1;
  ends_unit_ = (iteration_ + 1) % unit_length_ == 0 || iteration_ + 1 == end_;

  for (const Op& op : stage.ops) {
    first_state_.push_back(count_of(states_));
    for (const Wait& wait : op.waits) {
      waits_for_[wait.op].push_back(count_of(states_));
      states_.push_back({wait.buffer});
    }
  }
}

// Moves the innermost loop on, unless the share ends.
void Walker::advance() {
  if (++iteration_ == end_) return;
  int loop = count_of(digits_) - 1;
  while (++digits_[loop] == stage_.tiling.loops[loop].count()) digits_[loop--] = 0;
  moved_ = std::min(moved_, loop);
}

bool Walker::find_visited() {
  while (iteration_ < end_ && !stage_.ordered.visits(digits_)) advance();
  return iteration_ < end_;
}

bool Walker::is_left_out() const {
  return std::ranges::any_of(
      op().unequal, [&](const LoopPair& loops) { return digits_[loops[0]] == digits_[loops[1]]; });
}

void Walker::begin_iteration() {
  starts_unit_ = ends_unit_;
  ends_unit_ = (iteration_ + 1) % unit_length_ == 0 || iteration_ + 1 == end_;
  for (int i = 0; i < count_of(slots_); ++i) {
    if (stage_.buffers[i].depth > moved_) slots_[i] = (slots_[i] + 1) % stage_.buffers[i].slots;
  }
  // Operations are sorted by depth, and those of the loops that stood still are skipped.
  const auto hoisted = [&](const Op& op) { return op.depth <= moved_; };
  op_ = static_cast<int>(std::ranges::partition_point(stage_.ops, hoisted) - stage_.ops.begin());
}

Ticket& Walker::ticket(WaitState& state) const {
  return state.by_slot[state.buffer == no_buffer ? 0 : slots_[state.buffer]];
}

bool Walker::next() {
  if (iteration_ == end_) return false;
  ++op_;
  while (op_ < count_of(stage_.ops) && is_left_out()) ++op_;
  while (op_ == count_of(stage_.ops) || (op().at_unit_end && !ends_unit_)) {
    moved_ = count_of(digits_);
    advance();
    if (!find_visited()) return false;
    begin_iteration();
  }
  waits_.clear();
  for (int i = 0; i < count_of(op().waits); ++i) {
    const Ticket& awaited = ticket(states_[first_state_[op_] + i]);
    if (awaited.number > 0) waits_.push_back(awaited);
  }
  if (signals()) {
    const Ticket own{op().queue, ++signalled_[static_cast<size_t>(op().queue)]};
    for (const int state : waits_for_[op_]) ticket(states_[state]) = own;
  }
  return true;
}

void Walker::extents(std::vector<Index>& result) const {
  result.clear();
  for (const Dimension& dimension : op().dimensions) {
    const int loop = dimension.loop;
    result.push_back(loop < 0 ? dimension.extent
                              : std::min(dimension.extent, stage_.tiling.loops[loop].extent -
                                                               (digits_[loop] * dimension.extent)));
  }
}

Index Walker::position(int loops) const {
  return iteration_ / stage_.tiling.exact_positions(loops, count_of(digits_));
}

Index Walker::byte_offset(const Access& access) const {
  Index elements = 0;
  for (int i = 0; i < count_of(access.strides); ++i) {
    const Dimension& dimension = op().dimensions[access.dimensions[i]];
    if (dimension.loop >= 0)
      elements += digits_[dimension.loop] * dimension.extent * access.strides[i];
  }
  const Index window = elements * size_of(access.dtype);
  if (access.buffer == no_buffer) return access.offset + (part_ * access.part_stride) + window;
  const Buffer& buffer = stage_.buffers[access.buffer];
  return buffer.offset + (slots_[access.buffer] * buffer.slot_bytes) + window;
}

}  // namespace einfold
