#include "runtime/store_transfer.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "device/cpu/kernels.h"
#include "runtime/box.h"
#include "runtime/progress.h"
#include "runtime/task_group.h"

namespace einfold {
namespace {

// Elements of a store. Offsets and strides `a` are in the store's C order, and `c` in a buffer.
struct StorePart {
  Offsets first;
  Axes axes;
};

// Cuts a tile into parts that each lie in one box which fits the buffer. The tile's axes need not
// be the store's: neighbours may have been fused into one, and a diagonal moves along several.
class BoxCutter {
 public:
  // The visited part's `a` is relative to the box, in the box's C order.
  using Visit = std::function<void(const Box&, const StorePart&)>;

  BoxCutter(const OpenStore& open, Visit visit)
      : store_(open.store),
        strides_(c_order_strides(store_.shape)),
        most_elements_(std::ssize(open.buffer) / size_of(store_.dtype)),
        visit_(std::move(visit)) {}

  void cut(StorePart part) const {
    Box box{indices_of(part.first.a), Shape(strides_.size(), 1)};
    std::vector<Shape> steps;
    for (const Axis& axis : part.axes) {
      const Shape& step = steps.emplace_back(indices_of(axis.a));
      for (size_t d = 0; d < step.size(); ++d) box.extents[d] += (axis.extent - 1) * step[d];
    }
    // The axis that goes furthest along dimension d, and its step there.
    const auto longest_along = [&](size_t d) {
      const auto reach = [&](size_t i) { return (part.axes[i].extent - 1) * steps[i][d]; };
      size_t longest = 0;
      for (size_t i = 1; i < steps.size(); ++i) longest = reach(i) > reach(longest) ? i : longest;
      return std::pair(longest, steps[longest][d]);
    };

    for (size_t d = strides_.size(); d-- > 0;) {
      if (box.origin[d] + box.extents[d] <= store_.shape[d]) continue;
      const auto [i, step] = longest_along(d);
      const Axis fused = part.axes[i];
      const Index inner = ceil_div(store_.shape[d] - box.origin[d], step);
      if (inner >= fused.extent) return cut_at(std::move(part), i, fused.extent / 2);
      if (inner * step != store_.shape[d] || fused.extent % inner != 0) {
        return cut_at(std::move(part), i, inner);
      }
      part.axes[i].extent = inner;
      part.axes.insert(part.axes.begin() + static_cast<Index>(i) + 1,
                       {fused.extent / inner, fused.a * inner, 0, fused.c * inner});
      return cut(std::move(part));
    }

    if (box.volume() > most_elements_) {
      const auto [d, length] = first_half_of(box);
      const auto [i, step] = longest_along(d);
      const Index count = std::min(ceil_div(length, step), part.axes[i].extent - 1);
      return cut_at(std::move(part), i, count);
    }
    const Shape box_strides = c_order_strides(box.extents);
    for (size_t i = 0; i < steps.size(); ++i) {
      part.axes[i].a =
          std::inner_product(steps[i].begin(), steps[i].end(), box_strides.begin(), Index{0});
    }
    part.first.a = 0;
    visit_(box, part);
  }

 private:
  Shape indices_of(Index offset) const {
    Shape indices;
    for (const Index stride : strides_)
      indices.push_back(std::exchange(offset, offset % stride) / stride);
    return indices;
  }

  // Where to halve a box, as (dimension, length): at a chunk boundary if any, outermost first.
  std::pair<size_t, Index> first_half_of(const Box& box) const {
    for (size_t d = 0; d < store_.chunks.size(); ++d) {
      const Index chunk = store_.chunks[d];
      const Index first = box.origin[d] / chunk;
      const Index last = (box.origin[d] + box.extents[d] - 1) / chunk;
      if (first < last) return {d, ((first + last + 1) / 2 * chunk) - box.origin[d]};
    }
    const auto wide = std::ranges::find_if(box.extents, [](Index extent) { return extent > 1; });
    return {wide - box.extents.begin(), *wide / 2};
  }

  void cut_at(StorePart part, size_t axis, Index count) const {
    StorePart rest = part;
    part.axes[axis].extent = count;
    rest.axes[axis].extent -= count;
    rest.first.a += count * part.axes[axis].a;
    rest.first.c += count * part.axes[axis].c;
    cut(std::move(part));
    cut(std::move(rest));
  }

  const Store& store_;
  Shape strides_;
  Index most_elements_;
  Visit visit_;
};

void access_box(const Store& store, const Box& box, std::byte* data, Direction direction) {
  const bool loads = direction == Direction::load;
  const TraceSpan span("file", loads ? "read a store" : "write a store",
                       box.volume() * size_of(store.dtype));
  loads ? store.read(box.origin, box.extents, data) : store.write(box.origin, box.extents, data);
}

// Copies a part between the store's box buffer and the transfer's tile buffer.
void copy_part(const Transfer& transfer, const StorePart& part, QueueSet& queues,
               const Queue& queue, int threads) {
  const bool loads = transfer.direction == Direction::load;
  std::byte* box = transfer.storage.store->buffer.data();
  const Index size = size_of(transfer.buffer_type);
  std::byte* tile = transfer.buffer + (part.first.c * size);
  Axes axes = part.axes;
  if (queues.device().id().is_cpu()) {
    for (Axis& axis : axes) {
      if (!loads) std::swap(axis.a, axis.c);
    }
    const auto [from, to] = loads ? std::pair(transfer.stored_type, transfer.buffer_type)
                                  : std::pair(transfer.buffer_type, transfer.stored_type);
    return cpu::make_routine({EINFOLD_CONVERT, from, to, simplify(axes), 0, threads})(
        {loads ? box : tile, nullptr, loads ? tile : box, nullptr, 0});
  }
  const StoredTile stored({box}, 0, transfer.stored_type, transfer.buffer_type, part.axes);
  if (axes.empty() || axes.front().c != 1) axes.insert(axes.begin(), {1, 0, 0, 1});
  Stager& stager = queues.stager(transfer.direction);
  loads ? stager.load(stored, {tile, size, axes}, queue)
        : stager.store(stored, {tile, size, axes}, queue);
}

}  // namespace

void perform_with_store(const Transfer& transfer, QueueSet& queues, const Queue& queue,
                        int threads) {
  const OpenStore& open = *transfer.storage.store;
  const bool loads = transfer.direction == Direction::load;
  const auto move_part = [&](const Box& box, const StorePart& part) {
    const auto is_in_order = [](const Axis& axis) { return axis.extent == 1 || axis.a == axis.c; };
    if (queues.device().id().is_cpu() && transfer.stored_type == transfer.buffer_type &&
        std::ranges::all_of(part.axes, is_in_order) && volume_of(part.axes) == box.volume()) {
      std::byte* tile = transfer.buffer + (part.first.c * size_of(transfer.buffer_type));
      return access_box(open.store, box, tile, transfer.direction);
    }
    if (!loads && volume_of(part.axes) != box.volume()) fail_internal("a store's tile has gaps");
    if (!loads) copy_part(transfer, part, queues, queue, threads);
    access_box(open.store, box, open.buffer.data(), transfer.direction);
    if (loads) copy_part(transfer, part, queues, queue, threads);
  };
  const Index first =
      (transfer.storage.file_offset + transfer.byte_offset) / size_of(open.store.dtype);
  BoxCutter(open, [&](const Box& box, const StorePart& part) {
    TaskGroup::on_calling_thread([&] { move_part(box, part); });
  }).cut({{.a = first}, transfer.axes});
}

void copy_store(const OpenStore& open, const Storage& file, Direction direction,
                const std::function<bool()>& should_stop) {
  const DType dtype = open.store.dtype;
  const Index elements = Box::whole(open.store.shape).volume();
  Progress progress(should_stop);
  Index done = 0;
  const auto move_part = [&](const Box& box, StorePart part) {
    for (Axis& axis : part.axes) std::swap(axis.a, axis.c);
    const StoredTile tile(file, part.first.c * size_of(dtype), dtype, dtype, simplify(part.axes));
    if (direction == Direction::store) tile.read(0, box.volume(), open.buffer.data());
    access_box(open.store, box, open.buffer.data(), direction);
    if (direction == Direction::load) tile.write(0, box.volume(), open.buffer.data());
    done += box.volume();
    progress.tick(static_cast<double>(done) / static_cast<double>(elements));
  };
  if (elements > 0) BoxCutter(open, move_part).cut({{}, {{elements, 1, 0, 1}}});
}

}  // namespace einfold
