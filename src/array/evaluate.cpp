#include "array/evaluate.h"

#include <algorithm>
#include <numeric>

#include "array/at_once.h"
#include "array/shards.h"
#include "base/errors.h"
#include "ranks/group.h"

namespace einfold::arrays {
namespace {

static_assert(formula::most_operands <= most_windows);

// Up to this size, copying a GPU's elements to the host is faster than setting up a GPU pass.
constexpr Index most_fetched_bytes = 256 * KiB;

// Sorts the axes by stride, drops axes of extent 1, and merges contiguous neighbours.
void simplify_axes(Fusion& fusion) {
  std::vector<std::pair<double, int>> order;
  for (int axis = 0; axis < count_of(fusion.shape); ++axis) {
    double weight = 0;
    for (const Window& window : fusion.windows) {
      if (window.view.base && !window.is_folded)
        weight -= static_cast<double>(std::abs(window.view.strides[axis]));
    }
    if (fusion.shape[axis] != 1) order.emplace_back(weight, axis);
  }
  std::ranges::sort(order);
  Extents shape;
  std::vector<int> innermost;  // the old axis at the end of each new one
  AxisSet reduced = 0;
  for (const auto& [weight, axis] : order) {
    const Index extent = fusion.shape[axis];
    const auto follows = [&, inner = axis](const Window& window) {
      return window.view.strides[innermost.back()] == window.view.strides[inner] * extent;
    };
    if (shape.empty() ||
        has_axis(fusion.reduced, axis) != has_axis(fusion.reduced, innermost.back()) ||
        !std::ranges::all_of(fusion.windows, follows)) {
      if (has_axis(fusion.reduced, axis)) reduced |= AxisSet{1} << shape.size();
      shape.push_back(1);
      innermost.push_back(axis);
    }
    shape.back() *= extent;
    innermost.back() = axis;
  }
  Extents strides;
  for (Window& window : fusion.windows) {
    strides.clear();
    for (const int axis : innermost) strides.push_back(window.view.strides[axis]);
    window.view.strides = strides;
    window.view.shape = shape;
  }
  fusion.shape = std::move(shape);
  fusion.reduced = reduced;
}

void launch_tile(const Pass& pass, formula::Sweep sweep, const Device& device, const Queue& queue,
                 const Tile& tile) {
  const Extents& shape = tile.region.extents;
  sweep.kept_positions = sweep.reduced_positions = 1;
  int fastest = -1;
  for (const bool reduces : {false, true}) {
    if (reduces) sweep.kept_axes = sweep.axes;
    for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
      if (shape[axis] == 1 || has_axis(pass.reduced, axis) != reduces) continue;
      for (int i = 0; i < sweep.operand_count; ++i) {
        const bool stays = reduces && pass.windows[i].is_folded;
        sweep.operands[i].strides[sweep.axes] = stays ? 0 : tile.patches[i].strides[axis];
      }
      sweep.extents[sweep.axes++] = shape[axis];
      (reduces ? sweep.reduced_positions : sweep.kept_positions) *= shape[axis];
      fastest = std::max(fastest, axis);
    }
  }
  sweep.reduced_is_faster = fastest >= 0 && has_axis(pass.reduced, fastest);
  for (int i = 0; i < sweep.operand_count; ++i) {
    const Window& window = pass.windows[i];
    formula::Operand& operand = sweep.operands[i];
    operand.data = tile.patches[i].data;
    operand.part_stride = window.is_folded ? tile.patches[i].strides.back() : 0;
    operand.dtype = window.view.dtype;
    operand.is_written = window.is_written;
  }
  if (device.table().arrays == nullptr)
    fail_setup(device.id().name(), " has no kernels for arrays.");
  device.check(device.table().arrays->launch(queue.handle(), &sweep), "run an array kernel");
}

// An array for partial results. Its last axis numbers the parts. In memory only the `outer` axes
// are slower.
View new_partials(const Extents& shape, DType dtype, AxisSet outer = 0) {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::rotate(order, order.end() - 1);
  std::ranges::stable_partition(order, [&](int axis) { return has_axis(outer, axis); });
  const View stored = new_view(project(shape, order), dtype);
  View view = stored;
  view.shape = shape;
  for (int i = 0; i < count_of(order); ++i) view.strides[order[i]] = stored.strides[i];
  return view;
}

bool evaluate_here(Fusion fusion, const Context& context, bool on_host) {
  simplify_axes(fusion);
  const int ndim = count_of(fusion.shape);
  Pass pass{.region = {Extents(ndim), fusion.shape},
            .windows = std::move(fusion.windows),
            .body = {},
            .reduced = fusion.reduced,
            .on_host = on_host};
  const std::optional<Tiling> tiling = plan_tiles(pass, context);
  if (!tiling) return false;

  formula::Sweep sweep{};
  sweep.parts = tiling->parts;
  sweep.operand_count = count_of(pass.windows);
  sweep.threads = context.machine.threads;
  Extents partial_shape = fusion.shape;
  partial_shape.push_back(sweep.parts);
  bool leaves_partials = sweep.parts > 1;
  for (int axis = 0; axis < ndim; ++axis) {
    if (!has_axis(pass.reduced, axis)) continue;
    partial_shape[axis] = tiling->folds_along(axis);
    leaves_partials = leaves_partials || partial_shape[axis] > 1;
  }
  for (const Accumulator& each : fusion.accumulators) {
    store_accumulator(fusion.draft, each, leaves_partials || each.stays_partial);
  }
  if (!fusion.draft.assemble(sweep)) return false;

  std::vector<Fusion> joins;
  for (const Accumulator& each : fusion.accumulators) {
    View& target = pass.windows[each.window].view;
    target.shape = partial_shape;
    target.strides.push_back(0);
    if (!leaves_partials) continue;
    // A peer copy needs a tile's results to lie together.
    const View partials = new_partials(partial_shape, each.fold.partial_type(),
                                       tiling->slabs.size() > 1 ? pass.reduced : 0);
    place(*partials.base, context, Homes::any, tiling->arena_bytes());
    joins.push_back(
        fuse_partials(each.fold, partials, pass.reduced | (AxisSet{1} << ndim), target));
    joins.back().accumulators[0].stays_partial = each.stays_partial;
    target = partials;
  }
  pass.body = [&](const Device& device, const Queue& queue, const Tile& tile) {
    launch_tile(pass, sweep, device, queue, tile);
  };

  pass.flops_per_position = static_cast<double>(operation_count(sweep));
  stream(pass, *tiling, context);
  for (Fusion& join : joins) evaluate_here(std::move(join), context, on_host);
  return true;
}

// A sharded array for partial results, whose added last axis has one entry for each rank.
View new_rank_partials(const View& target, AxisSet reduced, DType dtype, const Context& context) {
  Extents shape = target.shape;
  for (int axis = 0; axis < target.ndim(); ++axis) {
    if (has_axis(reduced, axis)) shape[axis] = 1;
  }
  shape.push_back(context.ranks);
  View partials = new_partials(shape, dtype);
  if (!try_shard(*partials.base, context, Homes::any)) {
    throw BudgetError("a reduction's partial results fit nowhere. Use a larger --scratch.",
                      partials.base->bytes / context.ranks, 0);
  }
  return partials;
}

// A reduction is finished on one rank only, so that no rounding can make the ranks' copies differ.
void evaluate_on_ranks(Fusion fusion, const Context& context, bool on_host, AxisSet uncut) {
  const int ndim = count_of(fusion.shape);
  const Division division =
      divide_space({Extents(ndim), fusion.shape}, fusion.windows, context, {}, uncut);
  const std::optional<Box>& region = division.regions[context.group->rank()];
  std::vector<Fusion> joins;
  for (Accumulator& each : fusion.accumulators) {
    if (division.axis < 0 || !has_axis(fusion.reduced, division.axis)) break;
    View& target = fusion.windows[each.window].view;
    const View partials =
        new_rank_partials(target, fusion.reduced, each.fold.partial_type(), context);
    View own = partials;
    own.base = partials.base->shard;
    own.shape.pop_back();
    own.strides.pop_back();
    if (!region) copy_now(partial_identity(each.fold), own, *context.alone);
    target.shape = partials.shape;
    target.strides.push_back(0);
    joins.push_back(
        fuse_partials(each.fold, partials, fusion.reduced | (AxisSet{1} << ndim), target));
    target = own.broadcast_to(fusion.shape);
    each.stays_partial = true;
  }
  LocalWindows windows(context);
  for (Window& window : fusion.windows) {
    if (!window.is_folded || joins.empty()) window.view = windows.localize(window, division);
    if (region) window.view = window.view.cut(*region);
  }
  if (region) {
    fusion.shape = region->extents;
    evaluate_here(std::move(fusion), *context.alone, on_host);
  }
  windows.send_back();
  for (const Fusion& join : joins) evaluate_on_ranks(join, context, on_host, join.reduced);
}

}  // namespace

// Storing final results takes the most instructions, so a formula that passes fits on every rank.
bool fits_a_kernel(const Fusion& fusion) {
  Draft draft = fusion.draft;
  for (const Accumulator& each : fusion.accumulators) store_accumulator(draft, each, false);
  formula::Sweep sweep;
  return count_of(fusion.windows) <= formula::most_operands && draft.assemble(sweep);
}

bool evaluate(Fusion fusion, const Context& context, bool on_host) {
  if (count_of(fusion.windows) > formula::most_operands) return false;
  for (const Window& window : fusion.windows) check_ranks(window.view, context);
  if (!context.group) return evaluate_here(std::move(fusion), context, on_host);
  if (!fits_a_kernel(fusion)) return false;
  const bool is_local = std::ranges::none_of(fusion.windows, [](const Window& window) {
    const ArrayData* base = window.view.base.get();
    return window.is_folded ||
           (base != nullptr && (base->shard || (base->is_common && window.is_written)));
  });
  context.together([&] {
    if (!is_local) return evaluate_on_ranks(std::move(fusion), context, on_host, 0);
    evaluate_here(std::move(fusion), *context.alone, on_host);
  });
  return true;
}

void copy_now(const View& from, const View& to, const Context& context) {
  if (to.size() == 0 || try_small_copy(from, to, context)) return;
  const auto needs_gpu = [](const View& view) {
    if (!view.base || view.base->home().place < Place::cuda) return false;
    const Index bytes = view.size() * size_of(view.dtype);
    return bytes > most_fetched_bytes || bytes != view.span().size();
  };
  const Step step{nullptr, &copy_function, to.dtype, {from}, to};
  evaluate(fuse({&step, 1}, [](const ArrayData&) { return true; }), context,
           !needs_gpu(from) && !needs_gpu(to));
  await_default_queues();
}

bool relocate(const std::shared_ptr<ArrayData>& base, DType dtype, Homes homes,
              const Context& context) {
  const View target = new_view({base->bytes / size_of(dtype)}, dtype);
  target.base->rows = base->rows;
  if (homes == Homes::any || homes == Homes::no_gpu) {
    place(*target.base, context, homes);
  } else if (!try_place(*target.base, context, homes)) {
    return false;
  }
  View source = target;
  source.base = base;
  copy_now(source, target, context);
  swap_homes(*base, *target.base);
  return true;
}

}  // namespace einfold::arrays
