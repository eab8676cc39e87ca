#include "store/packed_array.h"

#include <algorithm>

#include "base/parallel.h"
#include "store/packed_runs.h"

namespace einfold {
namespace {

// The mirrored parts of a block of this many elements are transposed within the second-level cache.
constexpr Index cached_elements = 64 * KiB;

// Shorter rows would slow the copies to a GPU.
constexpr Index least_row_elements = 256;

// To leave out less than this would not pay for draining a GPU's pipeline of copies once more.
constexpr Index least_part_elements = 4 * MiB;

}  // namespace

// Finds the runs of the data that a block shows. An element's indices, sorted within each group,
// give its offset. So each level takes one of the group's axes that are left, and an index on it
// that is no larger than the last. Equal indices go to their axes in ascending order, so that each
// element of the block is met once.
template <class Sink>
class PackedArray::Runs {
 public:
  Runs(const PackedArray& array, Block block, bool is_distinct, Sink& sink)
      : array_(array), block_(std::move(block)), is_distinct_(is_distinct), sink_(sink) {}

  // Only those whose index at the first level is in `outermost`.
  void visit(Span outermost = {0, size_limit}) {
    outermost_ = outermost;
    descend(0, {.position = block_.position});
    const int second = array_.second_group_;
    if (second < 0 || is_distinct_) return;
    const int first = array_.levels_[second].bound;
    for (std::vector<Index>* numbers : {&block_.begin, &block_.end, &block_.strides}) {
      const auto begin = numbers->begin();
      std::swap_ranges(begin + first, begin + second, begin + second);
    }
    is_exchanged_ = true;
    descend(0, {.position = block_.position});
  }

 private:
  struct State {
    Index offset = 0;
    Index position = 0;
    Index number = 0;         // of the group's indices so far, along the group's axis of the data
    Index most = size_limit;  // for `number`
    Index last = size_limit;  // the index at the level before, in this group
    int last_axis = -1;
    std::uint64_t taken = 0;  // a bit for each axis
  };

  void descend(int level, const State& state) {
    const Level& at = array_.levels_[level];
    const int end_axis = is_distinct_ ? level + 1 : at.group_end;
    for (int axis = is_distinct_ ? level : at.group_begin; axis < end_axis; ++axis) {
      if ((state.taken >> axis & 1U) != 0) continue;
      Span indices{block_.begin[axis],
                   std::min(block_.end[axis], state.last + (axis > state.last_axis ? 1 : 0))};
      if (level == 0) {
        indices = {std::max(indices.begin, outermost_.begin),
                   std::min(indices.end, outermost_.end)};
      }
      level + 1 == array_.rank() ? emit(axis, indices, state) : choose(level, axis, indices, state);
    }
  }

  void emit(int axis, Span indices, const State& state) {
    const Index count = std::min(indices.end, state.most - state.number + 1) - indices.begin;
    if (count <= 0) return;
    const Index stride = block_.strides[axis];
    sink_(
        DataRun{state.offset + ((state.number + indices.begin) * array_.levels_.back().data_stride),
                count, state.position + ((indices.begin - block_.begin[axis]) * stride), stride});
  }

  // The last two levels at once, if they are in one group. Most of the time goes here.
  void emit_rows(int axis, Span rows, const State& state, std::uint64_t taken) {
    const Level& at = array_.levels_.back();
    int last = at.group_end - 1;
    while ((taken >> last & 1U) != 0) --last;
    const Index begin = block_.begin[last];
    const Index end = block_.end[last];
    const Index stride = block_.strides[last];
    const Index row_stride = block_.strides[axis];
    const Index diagonal = last > axis ? 1 : 0;
    Index number = state.number + sorted_tuples(rows.begin, 2);
    Index position = state.position + ((rows.begin - block_.begin[axis]) * row_stride);
    for (Index row = rows.begin; row < rows.end && number <= state.most; ++row) {
      const Index count = std::min({end, row + diagonal, state.most - number + 1}) - begin;
      if (count > 0)
        sink_(DataRun{state.offset + ((number + begin) * at.data_stride), count, position, stride});
      number += row + 1;
      position += row_stride;
    }
  }

  void choose(int level, int axis, Span indices, const State& state) {
    const Level& at = array_.levels_[level];
    const std::uint64_t taken = state.taken | (std::uint64_t{1} << axis);
    for (int later = at.group_begin; later < at.group_end; ++later) {
      if ((taken >> later & 1U) == 0)
        indices.begin = std::max(indices.begin, block_.begin[later] + (later < axis ? 1 : 0));
    }
    if (level + 2 == array_.rank() && level + 2 == at.group_end)
      return emit_rows(axis, indices, state, taken);
    for (Index index = indices.begin; index < indices.end; ++index) {
      const Index number = state.number + sorted_tuples(index, at.group_end - level);
      if (number > state.most) return;
      const Index position = state.position + ((index - block_.begin[axis]) * block_.strides[axis]);
      if (level + 1 < at.group_end) {
        descend(level + 1, {state.offset, position, number, state.most, index, axis, taken});
      } else if (level + 1 == array_.second_group_) {
        descend(level + 1, {.offset = state.offset + (sorted_tuples(number, 2) * at.data_stride),
                            .position = position,
                            .most = number - (is_exchanged_ ? 1 : 0)});
      } else {
        descend(level + 1, {state.offset + (number * at.data_stride), position});
      }
    }
  }

  const PackedArray& array_;
  Block block_;
  bool is_distinct_;  // the mirrored elements are left out
  Sink& sink_;
  Span outermost_{};
  bool is_exchanged_ = false;
};

Index PackedArray::Block::volume() const {
  Index elements = 1;
  for (int axis = 0; axis < count_of(begin); ++axis) elements *= extent(axis);
  return elements;
}

int PackedArray::Block::fastest_axis() const {
  int fastest = count_of(begin) - 1;
  for (int axis = fastest - 1; axis >= 0; --axis) {
    if (extent(axis) > 1 && (extent(fastest) == 1 || strides[axis] < strides[fastest]))
      fastest = axis;
  }
  return fastest;
}

PackedArray::Block PackedArray::Block::from(int axis, Index index) const {
  Block rest = *this;
  rest.position += (index - begin[axis]) * strides[axis];
  rest.begin[axis] = index;
  return rest;
}

PackedArray::Block PackedArray::Block::until(int axis, Index index) const {
  Block start = *this;
  start.end[axis] = index;
  return start;
}

PackedArray::PackedArray(std::vector<Index> shape, const Symmetry& symmetry, const Storage& data,
                         DType dtype, std::span<const Index> data_strides)
    : shape_(std::move(shape)), strides_(c_order_strides(shape_)), data_(data), dtype_(dtype) {
  if (symmetry.exchanges_groups)
    second_group_ = std::max(symmetry.groups[0].front(), symmetry.groups[1].front());
  for (int axis = 0, data_axis = 0; axis < rank(); axis = count_of(levels_)) {
    int end = axis + 1;
    for (const std::vector<int>& group : symmetry.groups) {
      if (group.front() == axis) end = group.back() + 1;
    }
    const Index stride = data_strides[end == second_group_ ? data_axis : data_axis++];
    levels_.push_back({axis, end, stride, axis == second_group_ ? levels_.back().group_begin : -1});
    for (int next = axis + 1; next < end; ++next) levels_.push_back({axis, end, stride, next - 1});
  }
}

PackedArray PackedArray::without_mirrors() const {
  PackedArray view = *this;
  view.reads_mirrors_ = false;
  return view;
}

// A tile's axis may be several of the tensor's fused into one, or a diagonal.
void PackedArray::for_each_box(Tile tile, const VisitBlock& visit) const {
  Block box{{}, {}, std::vector<Index>(rank()), tile.first.c};
  for (int d = 0; d < rank(); ++d) box.begin.push_back(tile.first.a / strides_[d] % shape_[d]);
  for (const Index index : box.begin) box.end.push_back(index + 1);
  for (size_t i = 0; i < tile.axes.size(); ++i) {
    const Axis axis = tile.axes[i];
    if (axis.extent == 1) continue;
    int d = 0;
    while (d < rank() && (strides_[d] != axis.a || shape_[d] == 1)) ++d;
    const bool is_straight = d < rank() && box.extent(d) == 1;
    const Index room = is_straight ? shape_[d] - box.begin[d] : 1;
    if (axis.extent <= room) {
      box.end[d] = box.begin[d] + axis.extent;
      box.strides[d] = axis.c;
      continue;
    }
    const bool is_fused = is_straight && box.begin[d] == 0;
    if (is_fused && axis.extent % room == 0) {
      tile.axes[i].extent = room;
      tile.axes.push_back({axis.extent / room, axis.a * room, 0, axis.c * room});
      return for_each_box(std::move(tile), visit);
    }
    Index count = is_straight ? room : axis.extent / 2;
    if (is_fused) count = round_down(axis.extent, room);
    Tile rest = tile;
    rest.first = {tile.first.a + (count * axis.a), 0, tile.first.c + (count * axis.c)};
    rest.axes[i].extent -= count;
    tile.axes[i].extent = count;
    for_each_box(std::move(tile), visit);
    return for_each_box(std::move(rest), visit);
  }
  visit(box);
}

PackedArray::Tile PackedArray::tile_of(const Block& block) const {
  Tile tile{{.c = block.position}, {}};
  for (int axis = 0; axis < rank(); ++axis) {
    tile.first.a += block.begin[axis] * strides_[axis];
    if (block.extent(axis) > 1)
      tile.axes.push_back({block.extent(axis), strides_[axis], 0, block.strides[axis]});
  }
  sort_by_stride(tile.axes, &Axis::c);
  return tile;
}

// Shrinks a block towards its distinct elements. False if it is found to have none.
bool PackedArray::trim(Block& block) const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (const int bound = levels_[axis].bound; bound >= 0)
      block.end[axis] = std::min(block.end[axis], block.end[bound]);
  }
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (block.extent(axis) <= 0) return false;
    const int bound = levels_[axis].bound;
    if (bound >= 0 && block.begin[bound] < block.begin[axis])
      block = block.from(bound, block.begin[axis]);
  }
  return true;
}

// Whether some of the block's runs of data may lie along this axis.
bool PackedArray::may_end_run(const Block& block, int axis) const {
  const Level& level = levels_[axis];
  const int last_group = levels_.back().group_begin;
  if (level.group_begin != last_group &&
      (last_group != second_group_ || level.group_end != last_group)) {
    return false;
  }
  const auto ends = std::span(block.end).first(level.group_end).subspan(level.group_begin);
  return block.begin[axis] < std::ranges::min(ends);
}

// The axes that are contiguous in the buffer or in the data are cut last, and then evenly.
void PackedArray::for_each_block(Block block, Index most, bool writing,
                                 const VisitBlock& visit) const {
  if (writing && !trim(block)) return;
  if (block.volume() <= most) return visit(block);
  const int fastest = block.fastest_axis();
  int cut = fastest;
  for (int axis = 0; axis < rank(); ++axis) {
    const bool is_contiguous =
        axis == fastest || (writing ? axis + 1 == rank() : may_end_run(block, axis));
    if (!is_contiguous && block.extent(axis) > 1) {
      cut = axis;
      break;
    }
    if (block.extent(axis) > block.extent(cut) ||
        (block.extent(axis) == block.extent(cut) && axis < cut))
      cut = axis;
  }
  const Index middle = block.begin[cut] + (block.extent(cut) / 2);
  for_each_block(block.until(cut, middle), most, writing, visit);
  for_each_block(block.from(cut, middle), most, writing, visit);
}

void PackedArray::copy_in_memory(const Block& box, DType dense, std::byte* buffer, bool writing,
                                 int threads) const {
  const RunCopier copier(dtype_, dense, buffer, writing);
  const auto sink = [&, size = size_of(dtype_),
                     stride = levels_.back().data_stride](const DataRun& run) {
    copier(run, data_.memory + (run.offset * size), stride);
  };
  // Blocks differ in their work, so each thread gets several.
  std::vector<Block> shares;
  for_each_block(box, std::max(cached_elements, box.volume() / (Index{8} * threads)), writing,
                 [&](const Block& share) { shares.push_back(share); });
  const Index verbatim_size =
      dense == dtype_ && levels_.back().data_stride == 1 ? size_of(dtype_) : 0;
  parallel_for(std::ssize(shares), threads, [&](Index share, int) {
    const auto copy_by = [&](auto copy_run) {
      for_each_block(shares[share], cached_elements, writing, [&](const Block& block) {
        Runs(*this, block, writing || !reads_mirrors_, copy_run).visit();
      });
      if constexpr (requires { copy_run.flush(); }) copy_run.flush();
    };
    switch (verbatim_size) {
      case 4: return copy_by(RunQueue<4>(data_.memory, buffer, writing));
      case 8: return copy_by(RunQueue<8>(data_.memory, buffer, writing));
      case 16: return copy_by(RunQueue<16>(data_.memory, buffer, writing));
      default: return copy_by(sink);
    }
  });
}

// Where a box has the same range along two axes of a group, its upper half along the later one
// mirrors a part of the rest. To copy that within the buffer spares the data a second visit.
void PackedArray::unpack(const Block& box, DType dense, std::byte* buffer, int threads) const {
  for (int axis = 1; axis < rank() && box.volume() > cached_elements; ++axis) {
    const int other = axis - 1;
    if (levels_[axis].bound != other || box.begin[axis] != box.begin[other] ||
        box.end[axis] != box.end[other] || box.extent(axis) < 2 * line_elements) {
      continue;
    }
    const Index middle = box.begin[axis] + round_up(box.extent(axis) / 2, line_elements / 2);
    const Block source = box.from(other, middle).until(axis, middle);
    const Block image = box.until(other, middle).from(axis, middle);
    unpack(box.until(other, middle).until(axis, middle), dense, buffer, threads);
    unpack(box.from(other, middle).from(axis, middle), dense, buffer, threads);
    unpack(source, dense, buffer, threads);
    Axes axes;
    for (int d = 0; d < rank(); ++d)
      axes.push_back({source.extent(d), box.strides[d], 0, box.strides[d]});
    std::swap(axes[axis].c, axes[other].c);
    const Index size = size_of(dense);
    return cpu::make_convert({EINFOLD_CONVERT, dense, dense, simplify(axes), 0, threads})(
        {buffer + (source.position * size), nullptr, buffer + (image.position * size), nullptr, 0});
  }
  copy_box(box, dense, buffer, false, threads);
}

void PackedArray::copy_box(const Block& box, DType dense, std::byte* buffer, bool writing,
                           int threads) const {
  data_.in_host_memory() ? copy_in_memory(box, dense, buffer, writing, threads)
                         : copy_through_windows(box, dense, buffer, writing, threads);
}

// Blocks would cut the runs short. So threads share the data's outermost indices instead.
void PackedArray::copy_through_windows(const Block& box, DType dense, std::byte* buffer,
                                       bool writing, int threads) const {
  const int outer_axes =
      levels_[levels_.front().group_end == second_group_ ? second_group_ : 0].group_end;
  const Index begin = std::ranges::min(std::span(box.begin).first(outer_axes));
  const Index indices = std::ranges::max(std::span(box.end).first(outer_axes)) - begin;
  // File systems take one writer at a time.
  const bool is_shared = threads > 1 && !writing && box.volume() > cached_elements;
  const Index shares = is_shared ? std::min(indices, Index{8} * threads) : 1;
  parallel_for(shares, threads, [&](Index share, int) {
    RunWindow window(data_, dtype_, levels_.back().data_stride, {dtype_, dense, buffer, writing},
                     writing);
    Runs(*this, box, writing || !reads_mirrors_, window)
        .visit({begin + share_begin(indices, shares, share),
                begin + share_begin(indices, shares, share + 1)});
    window.flush();
  });
}

void PackedArray::copy(const Tile& tile, DType dense, std::byte* buffer, bool writing,
                       int threads) const {
  if (volume_of(tile.axes) == 0) return;
  for_each_box(tile, [&](const Block& box) {
    writing || !reads_mirrors_ ? copy_box(box, dense, buffer, writing, threads)
                               : unpack(box, dense, buffer, threads);
  });
}

void PackedArray::copy_range(Tile tile, Span elements, DType dense, std::byte* buffer,
                             bool writing) const {
  if (!writing && !reads_mirrors_)
    std::fill_n(buffer, elements.size() * size_of(dense), std::byte{});
  Index stride = 1;
  for (Axis& axis : tile.axes) axis.c = std::exchange(stride, stride * axis.extent);
  for (Index at = elements.begin; at < elements.end;) {
    // The longest piece that has all of some leading axes, and a part of the next.
    size_t whole = 0;
    while (whole + 1 < tile.axes.size() && at % tile.axes[whole + 1].c == 0 &&
           at + tile.axes[whole + 1].c <= elements.end) {
      ++whole;
    }
    Tile piece{{tile.first.a + Odometer(tile.axes, at)->a, 0, at - elements.begin}, tile.axes};
    piece.axes.resize(whole + 1);
    Axis& next = piece.axes.back();
    next.extent = std::min(next.extent - (at / next.c % next.extent), (elements.end - at) / next.c);
    copy(piece, dense, buffer, writing, 1);
    at += next.extent * next.c;
  }
}

// Halves a block until it is small, or its distinct elements seem to fill it. Rows stay whole.
void PackedArray::for_each_distinct_part(Block block, const VisitBlock& visit) const {
  if (!trim(block)) return;
  const int fastest = block.fastest_axis();
  int cut = -1;
  for (int axis = 0; axis < rank(); ++axis) {
    const int bound = levels_[axis].bound;
    if (bound < 0 || block.end[axis] <= block.begin[bound] + 1) continue;
    for (const int each : {bound, axis}) {
      if (each != fastest && block.extent(each) > (cut < 0 ? 1 : block.extent(cut))) cut = each;
    }
  }
  if (cut < 0 || block.volume() <= 2 * least_part_elements) return visit(block);
  const Index middle = block.begin[cut] + (block.extent(cut) / 2);
  for_each_distinct_part(block.until(cut, middle), visit);
  for_each_distinct_part(block.from(cut, middle), visit);
}

void PackedArray::for_each_part(const Tile& tile, bool writing,
                                const std::function<void(const Tile&)>& visit) const {
  for_each_box(tile, [&](const Block& box) {
    if (writing)
      return for_each_distinct_part(box, [&](const Block& part) { visit(tile_of(part)); });
    Tile slab = tile_of(box);
    // Ranges are thin along the outermost axis, so a few of its indices move inwards, past as many
    // axes as leave the rows long.
    auto place = slab.axes.begin();
    for (Index row = 1; place != slab.axes.end() && row < least_row_elements;)
      row *= (place++)->extent;
    if (slab.axes.end() - place < 2) return visit(slab);
    std::rotate(place, slab.axes.end() - 1, slab.axes.end());
    const Axis outermost = *place;
    for (Index done = 0; done < outermost.extent; done += line_elements) {
      place->extent = std::min(line_elements, outermost.extent - done);
      visit(slab);
      slab.first.a += line_elements * outermost.a;
      slab.first.c += line_elements * outermost.c;
    }
  });
}

}  // namespace einfold
