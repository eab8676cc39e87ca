#include "array/pass.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "array/tiles.h"
#include "array/usage.h"
#include "runtime/dispatcher.h"
#include "runtime/progress.h"
#include "runtime/transfer.h"

namespace einfold::arrays {
namespace {

// An operation of a formula costs as much as this many of a matrix product's. Measured on Zen 4.
constexpr double formula_slowdown = 25;

// The part of a window that a tile touches, and where in it the tile itself begins.
struct Cut {
  View view;
  Extents inset;
};

Cut cut_for(const Pass& pass, const Extents& block, const Window& window, Box region) {
  Extents inset(window.view.shape.size());
  for (int axis = 0; axis < count_of(block); ++axis) {
    Index& origin = region.origin[axis];
    if (window.is_folded && has_axis(pass.reduced, axis)) {
      origin = (origin - pass.region.origin[axis]) / block[axis];
      region.extents[axis] = 1;
    } else if (!window.halo.empty()) {
      const Index end =
          std::min(origin + region.extents[axis] + window.halo[axis], window.view.shape[axis]);
      inset[axis] = std::min(origin, window.halo[axis]);
      origin -= inset[axis];
      region.extents[axis] = end - origin;
    }
  }
  return {window.view.cut(region), std::move(inset)};
}

Patch patch_at(std::byte* first, Extents strides, const Cut& cut) {
  const Index offset =
      std::inner_product(cut.inset.begin(), cut.inset.end(), strides.begin(), Index{0});
  return {first + (offset * size_of(cut.view.dtype)), std::move(strides)};
}

Patch patch_in_place(const Cut& cut) {
  const View& view = cut.view;
  if (view.base) return patch_at(view.base->storage.memory + view.offset, view.strides, cut);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a view of positions has an offset and no memory.
  return {reinterpret_cast<std::byte*>(view.offset / size_of(view.dtype)), view.strides};
}

// The buffer is dense, with the storage's axis order and directions, so that DMA can fill it.
std::pair<Patch, Transfer> patch_in_buffer(const Cut& cut, std::byte* buffer) {
  const View& view = cut.view;
  const std::vector<int> order = view.storage_order();
  Transfer transfer{
      Direction::load, view.base->storage, view.span().begin, view.dtype, view.dtype, {}, buffer};
  Extents strides(view.ndim());
  Index dense = 1;
  for (const int axis : std::views::reverse(order)) {
    const Index stride = view.strides[axis];
    if (stride == 0) continue;
    transfer.axes.push_back({view.shape[axis], std::abs(stride), 0, dense});
    strides[axis] = stride < 0 ? -dense : dense;
    if (stride < 0) buffer += (view.shape[axis] - 1) * dense * size_of(view.dtype);
    dense *= view.shape[axis];
  }
  return {patch_at(buffer, std::move(strides), cut), std::move(transfer)};
}

class Streamer {
 public:
  Streamer(const Pass& pass, const Context& context)
      : pass_(pass),
        context_(context),
        tiles_(pass.region, pass.block.empty() ? choose_block(pass, context) : pass.block),
        workers_(workers_of(pass, context)) {
    workers_.resize(std::min<Index>(count_of(workers_), tiles_.count()));
  }

  void run() {
    const auto is_on_first = [&](const Window& window) { return is_held(window, workers_[0]); };
    const bool in_place = workers_.size() == 1 && std::ranges::all_of(pass_.windows, is_on_first);
    if (!in_place) prepare();
    for (Index number = 0; number < tiles_.count(); ++number) {
      if (number > 0) tick();
      in_place ? run_in_place(number) : run_copied(number);
    }
    if (dispatcher_) dispatcher_->wait_for_all();
    count();
  }

 private:
  struct Buffer {
    Index offset;
    Index slot_bytes;
  };

  // What a worker's buffer holds now.
  struct Content {
    std::optional<View> view{};
    int slot = 0;
  };

  void tick() {
    progress_.tick(static_cast<double>(tiles_begun_) / static_cast<double>(tiles_.count()));
  }

  void prepare() {
    await_default_queues();
    for (const Window& window : pass_.windows) {
      buffers_.push_back({tile_bytes_, slot_bytes(pass_, window, tiles_.block(), workers_)});
      tile_bytes_ += buffers_.back().slot_bytes;
    }
    const Index room = context_.share_of(workers_[0]).working;
    if (tile_bytes_ > room) reject_tile(tiles_.block(), tile_bytes_, workers_[0], context_);
    const bool on_gpus = !workers_[0].is_cpu();
    slots_ = on_gpus && tiles_.count() > count_of(workers_) && 2 * tile_bytes_ <= room ? 2 : 1;
    contents_.assign(workers_.size(), std::vector<Content>(buffers_.size()));
    if (on_gpus) dispatcher_.emplace([this] { tick(); });
    for (const DeviceId worker : workers_) {
      QueueSet& queues = *queue_sets_.emplace_back(lease_queues(worker));
      arenas_.emplace_back(worker, BlockRequest{slots_ * tile_bytes_, room, room});
      if (!on_gpus) continue;
      for (const Direction direction : {Direction::load, Direction::store})
        queues.stager(direction).reshape(context_.staging, context_.machine.warn_on_pin_failure);
      for (const QueueKind kind : {QueueKind::compute, QueueKind::in, QueueKind::out}) {
        dispatcher_->add_feed(queues.device(), queues.queue(kind), queues.timeline(kind),
                              count_of(queue_sets_));
      }
    }
  }

  Tile tile_at(Index number) const {
    Tile tile{tiles_[number], {}, static_cast<int>(number % count_of(workers_))};
    tile.patches.reserve(pass_.windows.size());
    return tile;
  }

  void run_in_place(Index number) {
    Tile tile = tile_at(number);
    for (const Window& window : pass_.windows) {
      tile.patches.push_back(patch_in_place(cut_for(pass_, tiles_.block(), window, tile.region)));
    }
    if (number > 0 && !workers_[0].is_cpu())
      await_default_queues();  // so that a long pass can be interrupted
    ++tiles_begun_;
    run_in_default_queue(workers_[0],
                         [&](const Queue& queue) { pass_.body(queue.device(), queue, tile); });
  }

  // Tiles do not conflict in the arrays' storage, so only the buffers need footprints.
  void run_copied(Index number) {
    Tile tile = tile_at(number);
    const int worker = tile.worker;
    std::vector<Footprint> touched;
    std::vector<std::pair<Transfer, Footprint>> stores;
    for (int i = 0; i < count_of(buffers_); ++i) {
      const Window& window = pass_.windows[i];
      const Cut cut = cut_for(pass_, tiles_.block(), window, tile.region);
      if (is_held(window, workers_[worker])) {
        tile.patches.push_back(patch_in_place(cut));
        continue;
      }
      Content& content = contents_[worker][i];
      const bool is_there =
          !window.is_written && content.view && is_same_elements(*content.view, cut.view);
      if (!is_there) content = {cut.view, (content.slot + 1) % slots_};
      std::byte* buffer =
          arenas_[worker].data() + (content.slot * tile_bytes_) + buffers_[i].offset;
      const Footprint slot =
          Footprint::of({buffer, workers_[worker]}, {0, buffers_[i].slot_bytes}, window.is_written);
      auto [patch, transfer] = patch_in_buffer(cut, buffer);
      tile.patches.push_back(std::move(patch));
      touched.push_back(slot);
      if (window.is_read && !is_there) copy(worker, transfer, slot);
      transfer.direction = Direction::store;
      if (window.is_written) stores.emplace_back(std::move(transfer), slot);
    }
    submit(worker, QueueKind::compute, touched, false,
           [this, worker, tile = std::move(tile)](const Queue& queue) {
             ++tiles_begun_;
             pass_.body(queue_sets_[worker]->device(), queue, tile);
           });
    for (const auto& [transfer, slot] : stores) copy(worker, transfer, slot);
  }

  static bool is_same_elements(const View& first, const View& second) {
    return first.offset == second.offset && first.shape == second.shape;
  }

  void copy(int worker, const Transfer& transfer, Footprint slot) {
    const bool loads = transfer.direction == Direction::load;
    const bool is_file = transfer.storage.file != nullptr;
    const auto bytes =
        static_cast<double>(volume_of(transfer.axes) * size_of(transfer.buffer_type));
    if (!workers_[0].is_cpu() || !is_file)
      (loads != workers_[0].is_cpu() ? usage_.bytes_to_device : usage_.bytes_from_device) += bytes;
    const Rates& rates = context_.machine.rates;
    usage_.estimated_seconds +=
        bytes / (is_file ? rates.file_bandwidth : rates.link_bandwidth * count_of(workers_));
    slot.is_written = loads;
    submit(worker, loads ? QueueKind::in : QueueKind::out, {&slot, 1}, tiles_.count() > 1,
           [this, worker, transfer](const Queue& queue) {
             perform(transfer, *queue_sets_[worker], queue, context_.machine.threads);
           });
  }

  void submit(int worker, QueueKind kind, std::span<const Footprint> touched, bool blocks,
              Work work) {
    if (!dispatcher_) return work(queue_sets_[worker]->queue(kind));
    dispatcher_->submit((worker * queue_count) + static_cast<int>(kind), touched, blocks,
                        std::move(work));
  }

  void count() {
    usage_.hold(workers_[0], slots_ * tile_bytes_);
    for (const QueueLease& queues : queue_sets_)
      usage_.hold(DeviceId{}, dispatcher_ ? queues->used_staging_bytes() : 0);
    double bytes = 0;
    for (const Window& window : pass_.windows) {
      if (window.view.base && !window.is_folded)
        bytes += static_cast<double>(tile_elements(window, pass_.region.extents) *
                                     size_of(window.view.dtype));
    }
    usage_.flops = pass_.flops_per_position * static_cast<double>(volume(pass_.region.extents));
    const Rates rates =
        workers_[0].is_cpu() ? cpu_rates(context_.machine.threads) : context_.machine.rates;
    usage_.estimated_seconds +=
        rates.step_seconds(formula_slowdown * usage_.flops, bytes, DType::float64) /
        count_of(workers_);
    const bool is_only_a_copy = pass_.on_host && !context_.machine.is_cpu();
    if (!is_only_a_copy)
      std::ranges::transform(workers_, std::back_inserter(usage_.devices), &DeviceId::name);
    record_pass(context_, std::move(usage_), tiles_.count());
  }

  const Pass& pass_;
  const Context& context_;
  Progress progress_{current_should_stop()};
  std::atomic<Index> tiles_begun_{0};
  Chunks tiles_;
  std::vector<DeviceId> workers_;

  std::vector<Buffer> buffers_;
  Index tile_bytes_ = 0;
  int slots_ = 1;
  std::vector<std::vector<Content>> contents_;
  std::vector<QueueLease> queue_sets_;
  std::vector<Block> arenas_;
  Usage usage_;
  std::optional<Dispatcher> dispatcher_;  // declared last: its threads use the other members
};

}  // namespace

void stream(const Pass& pass, const Context& context) {
  if (volume(pass.region.extents) > 0) Streamer(pass, context).run();
}

}  // namespace einfold::arrays
