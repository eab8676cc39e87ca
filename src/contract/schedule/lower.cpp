#include "contract/schedule/lower.h"

#include <algorithm>
#include <numeric>

#include "contract/schedule/arena.h"
#include "contract/schedule/levels.h"
#include "contract/schedule/waits.h"
#include "device/fibres.h"
#include "device/gpu/card.h"
#include "device/gpu/portable.h"
#include "device/gpu/route.h"

namespace einfold {
namespace {

class Lowering {
 public:
  Lowering(const Problem& problem, const Tiled& tiled)
      : problem_(problem),
        piece_(problem.piece),
        body_(problem),
        stage_{.tiling = tiled.tiling, .cost = tiled.cost},
        buffer_of_(piece_.size(), no_buffer) {
    body_.arrange(tiled.tiling);
    stage_.ordered = body_.ordered();
  }

  Stage run(Index working, bool allow_tf32) {
    place_buffers(working);
    for (const int value : body_.order()) {
      if (piece_[value].is_sparse()) continue;
      if (is_level(piece_, piece_[value])) {
        add_chain(*std::ranges::find(body_.chains(), value, &Chain::top));
      } else if (!piece_[value].is_input()) {
        add_step(value);
      } else if (body_[value].route != Route::direct) {
        add_load(value);
      }
    }
    if (total_ != no_buffer) add_to_total();
    if (body_[result()].route != Route::direct) add_store();
    if (body_.stores_images()) add_images();
    place_workspace(working, allow_tf32);
    derive_waits(stage_);
    return std::move(stage_);
  }

 private:
  int result() const { return count_of(piece_) - 1; }

  // Small buffers that share no memory let a graph run independent steps at once.
  bool can_keep_small_buffers_apart(Index working) const {
    if (problem_.machine.is_cpu() || !stage_.tiling.loops.empty()) return false;
    double bytes = body_.peak_bytes();
    for (int value = 0; value <= result(); ++value) {
      if (body_[value].slot_bytes <= small_buffer_bytes) bytes += body_[value].slot_bytes;
    }
    return 2 * bytes <= static_cast<double>(working);
  }

  void place_buffers(Index working) {
    const bool apart = can_keep_small_buffers_apart(working);
    std::vector<int> values(piece_.size());
    std::iota(values.begin(), values.end(), 0);
    std::ranges::stable_sort(values, std::greater{},
                             [&](int i) { return body_[i].slot_bytes * body_[i].slots; });
    ArenaLayout arena(count_of(piece_));
    if (const auto bytes = static_cast<Index>(body_.total_bytes()); bytes > 0) {
      total_ = count_of(stage_.buffers);
      stage_.buffers.push_back({arena.place(bytes, 1, 0, result()).value_or(size_limit), bytes});
      stage_.arena_bytes = stage_.buffers.back().end();
    }
    for (const int value : values) {
      const Placement& placement = body_[value];
      if (placement.route == Route::direct) continue;
      const auto slot_bytes = static_cast<Index>(placement.slot_bytes);
      const bool alone = apart && placement.slot_bytes <= small_buffer_bytes;
      const auto offset =
          arena.place(slot_bytes * placement.slots, buffer_alignment(placement.slot_bytes),
                      alone ? 0 : placement.first, alone ? result() : placement.last);
      buffer_of_[value] = count_of(stage_.buffers);
      stage_.buffers.push_back(
          {offset.value_or(size_limit), slot_bytes, placement.slots,
           value == result() ? stage_.tiling.output_loops : placement.made_at()});
      stage_.arena_bytes = std::max(stage_.arena_bytes, stage_.buffers.back().end());
      stage_.buffers.back().slot_bytes /= placement.tiles();
      for (int tile = 1; tile < placement.tiles(); ++tile) {
        Buffer next = stage_.buffers.back();
        next.offset = next.end();
        stage_.buffers.push_back(next);
      }
    }
  }

  Op op_over(const Labels& labels, int depth) const {
    Op op{.depth = depth};
    for (const Label label : labels) {
      const int loop = body_.loop_of(label);
      op.dimensions.push_back(loop >= 0 && loop < depth
                                  ? Dimension{stage_.tiling.loops[loop].block, loop}
                                  : Dimension{problem_.extents[label]});
    }
    return op;
  }

  Access access(int index, const Labels& op_labels, bool at_home) const {
    const Value& value = piece_[index];
    Access access;

    for (const Label label : value.labels) {
      access.dimensions.push_back(
          static_cast<int>(std::ranges::find(op_labels, label) - op_labels.begin()));
    }
    if (value.home && (at_home || body_[index].route == Route::direct)) {
      const Strided<InNumberedStorage>& view = *value.home;
      access = {view, no_buffer, 0, std::move(access.dimensions)};
    } else {
      access.buffer = buffer_of_[index];
      access.dtype = body_[index].dtype;
      if (body_[index].whole)
        access.strides = c_order_strides(project(problem_.extents, value.labels));
    }
    return access;
  }

  std::vector<SymmetricSplit> splits_of(int index, const Labels& op_labels) const {
    const auto renumber = [&](Label& label) {
      label = static_cast<int>(std::ranges::find(op_labels, label) - op_labels.begin());
    };
    std::vector<SymmetricSplit> splits;
    for (const Diagonal& diagonal : stage_.ordered.diagonals(stage_.tiling, body_[index].depth)) {
      for (LabelGroup& group : splits.emplace_back(body_.split_of(index, diagonal)).groups) {
        std::ranges::for_each(group.labels, renumber);
        for (auto& pair : group.companions) std::ranges::for_each(pair, renumber);
      }
    }
    if (std::ranges::all_of(splits, &SymmetricSplit::empty)) splits.clear();
    return splits;
  }

  void add_step(int index) {
    const Value& step = piece_[index];
    const Labels labels = labels_in_step(piece_, step);
    Op op = op_over(labels, body_[index].depth);
    op.operation = step.operation.value_or(EINFOLD_ZERO);
    op.accumulates = index == result() && total_ == no_buffer;
    if (step.left != no_value) op.a = access(step.left, labels, false);
    if (step.right != no_value) op.b = access(step.right, labels, false);
    op.c = access(index, labels, false);
    if (!step.symmetry.empty()) op.splits = splits_of(index, labels);
    stage_.ops.push_back(std::move(op));
    ++stage_.steps;
  }

  void add_chain(const Chain& chain) {
    const std::vector<int>& values = chain.values();
    const Value& operand = piece_[values.front()];
    Labels labels = operand.labels;
    for (const int step : std::span(values).subspan(1))
      add_labels(labels, labels_in_step(piece_, piece_[step]));
    Op op = op_over(labels, body_[chain.top()].depth);
    op.kind = OpKind::chain;
    op.operation = EINFOLD_PRODUCT;
    op.accumulates = chain.top() == result() && total_ == no_buffer;
    op.a = access(values.front(), labels, true);
    op.b = {{{}, DType::uint8}, buffer_of_[values.front()]};
    op.c = access(chain.top(), labels, false);
    op.chain = {{},
                static_cast<Index>(chain.chunk_bytes()),
                chain.lasting_loops(),
                operand.home.value().conjugated};
    for (int tier = 1; tier < count_of(values); ++tier) {
      const Value& step = piece_[values[tier]];
      Level& level =
          op.chain.levels.emplace_back(Level{.sparse_labels = chain.sparse_labels(tier)});
      if (step.right != no_value) level.factor = access(step.right, labels, false);
      ++stage_.steps;
      if (!step.is_sparse()) break;
      level.result = access(values[tier], labels, false);
      std::erase_if(level.result.dimensions, [&](int i) { return i < operand.sparse_labels; });
      level.most_fibres = static_cast<Index>(chain.most_fibres(tier));
    }
    stage_.ops.push_back(std::move(op));
  }

  // A kernel on all of a value's tile.
  Op op_on(int index, einfold_operation operation, const Access& from, const Access& to) const {
    Op op = op_over(piece_[index].labels, body_[index].made_at());
    op.operation = operation;
    op.at_unit_end = index == result();
    op.a = from;
    op.c = to;
    return op;
  }

  // Each iteration adds the result's tile to the wide total. The last rounds the total to the tile.
  void add_to_total() {
    const Access tile = access(result(), piece_[result()].labels, false);
    const Access total{{{}, body_.total_type()}, total_, 0, tile.dimensions};
    Op& add = stage_.ops.emplace_back(op_on(result(), EINFOLD_CONVERT, tile, total));
    add.at_unit_end = false;
    add.accumulates = true;
    stage_.ops.push_back(op_on(result(), EINFOLD_CONVERT, total, tile));
  }

  // Adds a copy between a value's home and a buffer.
  void add_move(int index, const Access& from, const Access& to) {
    const bool inward = from.buffer == no_buffer;
    Op op = op_on(index, EINFOLD_CONVERT, from, to);
    if (body_[index].route == Route::copied) op.kind = inward ? OpKind::load : OpKind::store;
    if (body_[index].slots > 1) op.queue = inward ? QueueKind::in : QueueKind::out;
    const Value& value = piece_[index];
    if (value.is_input() && !value.symmetry.empty()) op.splits = splits_of(index, value.labels);
    stage_.ops.push_back(std::move(op));
  }

  void add_load(int index) {
    const Value& value = piece_[index];
    const Access home = access(index, value.labels, true);
    const Access buffer = access(index, value.labels, false);
    if (!value.home->conjugated) return add_move(index, home, buffer);
    const bool at_once = body_[index].route == Route::converted && home.dtype == buffer.dtype;
    if (!at_once) add_move(index, home, buffer);
    stage_.ops.push_back(op_on(index, EINFOLD_CONJUGATE, at_once ? home : buffer, buffer));
  }

  void add_store() {
    const int index = result();
    const Value& value = piece_[index];
    Access home = access(index, value.labels, true);
    const Access sum = access(index, value.labels, false);
    if (stage_.cost.parts > 1) {
      home.part_stride = static_cast<Index>(body_.full_elements(index)) * size_of(home.dtype);
    }
    if (value.home->update == Update::plain) return add_move(index, sum, home);
    if (!body_[index].paired) return stage_.ops.push_back(op_on(index, EINFOLD_UPDATE, sum, home));
    Access tile = sum;
    ++tile.buffer;
    if (value.home->update == Update::added) add_move(index, home, tile);
    stage_.ops.push_back(op_on(index, EINFOLD_UPDATE, sum, tile));
    add_move(index, tile, home);
  }

  // An image that has to be copied to its home is first laid out as the home is.
  void add_images() {
    const int index = result();
    const Labels& labels = piece_[index].labels;
    const Access home = access(index, labels, true);
    const Access tile = body_[index].images > 0 ? access(index, labels, false) : home;
    Access copy = tile;
    for (const TileImage& image : stage_.ordered.images()) {
      Access target = home;
      for (const auto& [label, place] : image.moves) {
        target.dimensions[std::ranges::find(labels, place) - labels.begin()] =
            static_cast<int>(std::ranges::find(labels, label) - labels.begin());
      }
      const size_t first = stage_.ops.size();
      const einfold_operation operation = image.conjugates ? EINFOLD_CONJUGATE : EINFOLD_CONVERT;
      if (body_[index].images == 0) {
        stage_.ops.push_back(op_on(index, operation, tile, target));
      } else {
        ++copy.buffer;
        copy.dimensions = target.dimensions;
        stage_.ops.push_back(op_on(index, operation, tile, copy));
        add_move(index, copy, target);
      }
      for (Op& op : std::span(stage_.ops).subspan(first)) op.unequal = image.reversed;
    }
  }

  // The blocks of a split product may go to other kernels than the whole would.
  Index workspace_for(const Op& op, const Axes& whole, bool allow_tf32) const {
    const Machine& machine = problem_.machine;
    Index bytes = 0;
    const auto provide_for = [&](const Axes& axes) {
      const KernelSpec spec = kernel_spec_over(op, axes, machine.threads, allow_tf32);
      const Index to_emulate =
          may_emulate(machine, spec.input_type) ? gpu::wanted_emulation_workspace(spec) : 0;
      bytes = std::max({bytes, wanted_workspace(machine.devices.front().place, spec), to_emulate});
    };
    if (op.splits.empty()) provide_for(whole);
    for (const SymmetricSplit& split : op.splits) {
      for (const SplitKernel& kernel : split_kernels(split, whole, op.c.dimensions)) {
        if (!kernel.is_copy) provide_for(kernel.axes);
      }
    }
    return bytes;
  }

  Index wanted_by(const Op& op, bool allow_tf32) const {
    const Machine& machine = problem_.machine;
    const Place place = machine.devices.front().place;
    const std::vector<Index> extents = full_extents(op);
    const auto dense =
        std::span(extents).subspan(op.kind == OpKind::chain ? op.a.strides.size() : 0);
    const double volume = std::accumulate(dense.begin(), dense.end(), 1.0, std::multiplies{});
    if (volume > static_cast<double>(size_limit)) return 0;  // only a forecast has such steps
    if (op.kind == OpKind::chain) {
      Index most = 0;
      for (const LevelProduct& level : level_products(op, extents, machine.threads, allow_tf32))
        most = std::max(most, wanted_workspace(place, level.product));
      return most;
    }
    const KernelSpec spec = kernel_spec(op, extents, machine.threads, allow_tf32);
    const Index to_emulate =
        may_emulate(machine, spec.input_type) ? gpu::wanted_emulation_workspace(spec) : 0;
    return std::max(wanted_workspace(place, spec), to_emulate);
  }

  // Kernels run one after another, so all share one workspace.
  void place_workspace(Index working, bool allow_tf32) {
    stage_.workspace_offset = round_up(stage_.arena_bytes, workspace_alignment);
    const Index room = std::max<Index>(working - stage_.workspace_offset, 0);
    for (Op& op : stage_.ops) {
      if (op.is_transfer()) continue;
      op.workspace_bytes = std::min(room, wanted_by(op, allow_tf32));
      if (op.workspace_bytes == 0) continue;
      stage_.arena_bytes =
          std::max(stage_.arena_bytes, stage_.workspace_offset + op.workspace_bytes);
    }
  }

  const Problem& problem_;
  const Piece& piece_;
  Body body_;
  Stage stage_;
  std::vector<int> buffer_of_;
  int total_ = no_buffer;
};

}  // namespace

// A checkpoint's stages must come out as they did when it was written.
bool may_emulate(const Machine& machine, DType dtype) {
  return real_type_of(dtype) == DType::float64 && gpu::has_slow_float64(machine.rates) &&
         !gpu::is_portable(machine.devices.front().place) && !machine.durable;
}

Stage lower_stage(const Problem& problem, const Tiled& tiled, Index working, bool allow_tf32) {
  return Lowering(problem, tiled).run(working, allow_tf32);
}

}  // namespace einfold
