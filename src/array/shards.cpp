#include "array/shards.h"

#include <algorithm>

#include "array/usage.h"
#include "base/errors.h"
#include "runtime/fragments.h"
#include "runtime/shared_file.h"

namespace einfold::arrays {
namespace {

// Below this size, one rank finishes a pass sooner than several could exchange their results.
constexpr Index least_divided_positions = Index{1} << 16;

// Of a piece this long, a quarter lies in pages that other ranks write too.
constexpr Index least_file_piece_bytes = 4 * Fragments::page_bytes;

bool is_sharded(const View& view) { return view.base && view.base->shard; }

bool lies_within(Span inner, Span outer) {
  return inner.begin >= outer.begin && inner.end <= outer.end;
}

// -1 if no axis has more than one element.
int slowest_axis(const Extents& shape, const Extents& strides, AxisSet excluded = 0) {
  int slowest = -1;
  for (int axis = 0; axis < count_of(shape); ++axis) {
    if (shape[axis] == 1 || strides[axis] == 0 || has_axis(excluded, axis)) continue;
    if (slowest < 0 || std::abs(strides[axis]) > std::abs(strides[slowest])) slowest = axis;
  }
  return slowest;
}

// The elements that a region touches: with the halo, and once only along a broadcast axis.
Box touched_by(const Window& window, Box region) {
  for (int axis = 0; axis < count_of(region.extents); ++axis) {
    const Index halo = window.halo.empty() ? 0 : window.halo[axis];
    const Index end =
        std::min(region.origin[axis] + region.extents[axis] + halo, window.view.shape[axis]);
    const bool is_broadcast = window.view.strides[axis] == 0;
    region.origin[axis] = is_broadcast ? 0 : std::max<Index>(region.origin[axis] - halo, 0);
    region.extents[axis] = is_broadcast ? 1 : end - region.origin[axis];
  }
  return region;
}

// Adds regions that cover the view's elements within these bytes of its base, by halving.
void find_regions(const View& view, Box region, Span bytes, std::vector<Box>& found) {
  const Span span = view.cut(region).span();
  if (span.end <= bytes.begin || span.begin >= bytes.end) return;
  if (!lies_within(span, bytes)) {
    const int axis = slowest_axis(region.extents, view.strides);
    Box second = region;
    region.extents[axis] /= 2;
    second.origin[axis] += region.extents[axis];
    second.extents[axis] -= region.extents[axis];
    find_regions(view, std::move(region), bytes, found);
    return find_regions(view, std::move(second), bytes, found);
  }
  for (int axis = 0; axis < view.ndim() && !found.empty(); ++axis) {
    Box next = found.back();
    next.origin[axis] += next.extents[axis];
    next.extents[axis] = region.extents[axis];
    if (next.origin != region.origin || next.extents != region.extents) continue;
    found.back().extents[axis] += region.extents[axis];
    return;
  }
  found.push_back(std::move(region));
}

View in_own_shard(View view, int rank) {
  view.offset -= view.base->bytes_of_rank(rank).begin;
  view.base = std::shared_ptr(view.base->shard);
  return view;
}

// Messages need an axis, so a scalar gets one.
TensorView part_of(const View& view, const Box& region) {
  const TensorView part = view.bound(region);
  return view.ndim() > 0 ? part : TensorView::dense(Box::whole({1}), part.storage, view.dtype);
}

const Window* leading_window(std::span<const Window> windows) {
  const Window* leader = nullptr;
  const auto weight = [](const Window& window) {
    const Box whole{Extents(window.view.ndim()), window.view.shape};
    return std::pair(window.is_written && !window.is_folded,
                     volume(touched_by(window, whole).extents));
  };
  for (const Window& window : windows) {
    if (is_sharded(window.view) && (leader == nullptr || weight(window) > weight(*leader)))
      leader = &window;
  }
  return leader;
}

// `axis`, unless cuts along it would leave each rank short pieces of the rows of a file that all
// write. Then it is the axis of those rows, since to fetch operands costs less than to share pages.
int axis_for_files(int axis, const Box& space, std::span<const Window> windows, int ranks,
                   AxisSet uncut) {
  for (const Window& window : windows) {
    const View& view = window.view;
    if (!window.is_written || window.is_folded || !view.base->is_common) continue;
    const Index piece =
        std::abs(view.strides[axis]) * size_of(view.dtype) * space.extents[axis] / ranks;
    const int rows = slowest_axis(space.extents, view.strides, uncut);
    if (piece < least_file_piece_bytes && rows >= 0 && space.extents[rows] >= ranks) return rows;
  }
  return axis;
}

}  // namespace

void check_ranks(const View& view, const Context& context) {
  if (!is_sharded(view) || view.base->group == context.group) return;
  fail_value("this array is in blocks on ", counted(view.base->group->size(), "rank"),
             ", and can only be used with the option comm that it was made with.");
}

Division divide_space(const Box& space, std::span<const Window> windows, const Context& context,
                      const Extents& block, AxisSet uncut) {
  const int ranks = context.group->size();
  Division division{std::vector<std::optional<Box>>(ranks)};
  const Window* leader = leading_window(windows);
  const View view = leader != nullptr ? leader->view.cut(space) : View{};
  if (leader != nullptr) division.axis = slowest_axis(space.extents, view.strides, uncut);
  bool follows_rows =
      division.axis >= 0 && division.axis == slowest_axis(space.extents, view.strides);
  if (!follows_rows) {
    const bool is_worth_it = volume(space.extents) >= least_divided_positions || !block.empty();
    division.axis =
        is_worth_it ? slowest_axis(space.extents, c_order_strides(space.extents), uncut) : -1;
  }
  if (division.axis < 0) {
    division.regions[0] = space;
    return division;
  }
  const int axis = axis_for_files(division.axis, space, windows, ranks, uncut);
  follows_rows = follows_rows && axis == division.axis;
  division.axis = axis;
  const Index extent = space.extents[axis];
  const Index stride = follows_rows ? view.strides[axis] * size_of(view.dtype) : 1;
  const Index unit = block.empty() ? 1 : block[axis];
  // The position along the axis that separates `rank` from the lower ranks.
  const auto cut_at = [&](int rank) {
    Index cut = share_begin(extent, ranks, rank);
    if (follows_rows) {
      const Index bound = rank < ranks ? view.base->bytes_of_rank(rank).begin : view.base->bytes;
      const Index distance = stride > 0 ? bound - view.offset : view.offset - bound + 1;
      cut = ceil_div(std::max<Index>(distance, 0), std::abs(stride));
    }
    return std::min(round_up(cut, unit), extent);
  };
  for (int rank = 0; rank < ranks; ++rank) {
    const auto [begin, end] = std::minmax({cut_at(rank), cut_at(rank + 1)});
    if (begin == end) continue;
    Box& region = division.regions[rank].emplace(space);
    region.origin[axis] += begin;
    region.extents[axis] = end - begin;
  }
  return division;
}

View LocalWindows::localize(const Window& window, const Division& division) {
  const View& view = window.view;
  if (!view.base || (!is_sharded(view) && !window.is_written)) return view;
  const int own = context_.group->rank();
  if (view.base->is_common) return claim_part(window, division.regions[own]);
  bool is_in_place = is_sharded(view);
  for (int rank = 0; rank < count_of(division.regions) && is_in_place; ++rank) {
    const std::optional<Box>& region = division.regions[rank];
    is_in_place = !region || lies_within(view.cut(touched_by(window, *region)).span(),
                                         view.base->bytes_of_rank(rank));
  }
  if (is_in_place) return in_own_shard(view, own);

  Copy copy{view, view, division.regions[own]};
  if (copy.region) copy.region = touched_by(window, *copy.region);
  if (copy.region && is_sharded(view)) {
    copy.local = new_view(copy.region->extents, view.dtype);
    place(*copy.local.base, *context_.alone);
    copy.local.shape = view.shape;
    for (int axis = 0; axis < view.ndim(); ++axis) {
      if (view.strides[axis] == 0) copy.local.strides[axis] = 0;
    }
    copy.local.offset -= copy.local.bytes_to(copy.region->origin);
  }
  if (window.is_read && is_sharded(view)) exchange(copy, true);
  if (window.is_written) written_.push_back(copy);
  return copy.local;
}

View LocalWindows::claim_part(const Window& window, const std::optional<Box>& region) {
  View view = window.view;
  TensorView part = part_of(view, touched_by({view}, region.value_or(Box::whole(view.shape))));
  if (!region) part.box.extents[0] = 0;
  const Storage whole = view.base->storage;
  claimed_.emplace_back(SharedPart(*context_.redistributor, part, window.is_read), whole.file);
  record({{.scratch_bytes = static_cast<double>(SharedPart::scratch_bytes(part))}});
  view.base = std::make_shared<ArrayData>(view.base->bytes);
  view.base->set_storage(claimed_.back().first.diverted(whole));
  return view;
}

void LocalWindows::copy_block(const View& whole, const View& block, const Extents& origin,
                              bool fetches) const {
  Copy copy{whole, block, Box{origin, block.shape}};
  copy.local.offset -= block.bytes_to(origin);
  exchange(copy, fetches);
}

void LocalWindows::send_back() {
  for (const Copy& copy : std::exchange(written_, {})) exchange(copy, false);
  for (auto& [part, file] : std::exchange(claimed_, {})) {
    await_default_queues();
    const double before = context_.redistributor->bytes_sent();
    part.deliver();
    record({{.bytes_sent = context_.redistributor->bytes_sent() - before}});
    hand_over(*context_.group, *file);
  }
}

void LocalWindows::exchange(const Copy& copy, bool fetches) const {
  const View& view = copy.whole;
  const int own = context_.group->rank();
  const Box whole = touched_by({view}, {Extents(view.ndim()), view.shape});
  std::vector<TensorView> at_home;
  if (is_sharded(view)) {
    std::vector<Box> regions;
    find_regions(view, whole, view.base->bytes_of_rank(own), regions);
    for (const Box& region : regions) at_home.push_back(part_of(in_own_shard(view, own), region));
  } else {
    at_home.push_back(part_of(view, whole));
  }
  std::vector<TensorView> at_work;
  if (copy.region) at_work.push_back(part_of(copy.local, *copy.region));
  await_default_queues();
  Redistributor& redistributor = *context_.redistributor;
  const double before = redistributor.bytes_sent();
  redistributor.redistribute(fetches ? at_home : at_work, fetches ? at_work : at_home,
                             std::max(view.ndim(), 1), view.dtype);
  record({{.bytes_sent = redistributor.bytes_sent() - before}});
}

void stream_on_ranks(const Pass& pass, const Context& context) {
  if (!context.group || volume(pass.region.extents) == 0) return stream(pass, context);
  context.group->together([&] {
    const Division division = divide_space(pass.region, pass.windows, context, pass.block);
    LocalWindows windows(context);
    Pass own = pass;
    for (Window& window : own.windows) window.view = windows.localize(window, division);
    if (const std::optional<Box>& region = division.regions[context.group->rank()]) {
      own.region = *region;
      stream(own, *context.alone);
    }
    windows.send_back();
  });
}

}  // namespace einfold::arrays
