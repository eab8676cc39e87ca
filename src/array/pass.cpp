#include "array/pass.h"

#include <algorithm>
#include <map>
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

// A GPU gets no tile of this many positions while it has one to finish, so that Ctrl-C is heard.
constexpr Index least_awaited_positions = Index{1} << 28;

Cut cut_for(const Pass& pass, const Tiling& tiling, const Slab& slab, const Window& window,
            Box region) {
  for (int axis = 0; window.is_folded && axis < count_of(slab.block); ++axis) {
    if (!has_axis(pass.reduced, axis)) continue;
    Index& origin = region.origin[axis];
    origin = ((origin - slab.region.origin[axis]) / slab.block[axis]) +
             (axis == tiling.axis ? slab.first_fold : 0);
    region.extents[axis] = 1;
  }
  return cut_with_halo(window, std::move(region));
}

Patch patch_at(std::byte* first, Extents strides, const Cut& cut) {
  const Index offset =
      std::inner_product(cut.inset.begin(), cut.inset.end(), strides.begin(), Index{0});
  return {first + (offset * size_of(cut.view.dtype)), std::move(strides)};
}

// The bytes that a view of a striped base spans on each GPU.
void add_footprints(const View& view, bool is_written, std::vector<Footprint>& footprints) {
  const Span span = view.span();
  for (const Stripe& stripe : *view.base->storage.stripes) {
    const Span own{std::max(span.begin, stripe.begin) - stripe.begin,
                   std::min(span.end, stripe.end) - stripe.begin};
    if (!own.empty())
      footprints.push_back(Footprint::of({stripe.memory, stripe.device}, own, is_written));
  }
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
  Streamer(const Pass& pass, const Tiling& tiling, const Context& context)
      : pass_(pass), tiling_(tiling), context_(context), workers_(tiling.workers) {}

  void run() {
    const bool in_place =
        std::ranges::none_of(tiling_.slabs, [&](const Slab& slab) { return needs_copies(slab); });
    if (!in_place) prepare();
    tiling_.for_each_tile([this, in_place](const Slab& slab, Box region, int worker) {
      if (number_ > 0) tick();
      Tile tile{std::move(region), {}};
      tile.patches.reserve(pass_.windows.size());
      in_place ? run_in_place(slab, tile, worker) : run_copied(slab, tile, worker);
      ++number_;
    });
    if (dispatcher_) dispatcher_->wait_for_all();
    count();
  }

 private:
  // What one of a worker's buffers holds now.
  struct Content {
    std::optional<View> view{};
    int slot = 0;
  };

  struct Worker {
    QueueLease queues;
    Block arena;
    const Slab* slab = nullptr;  // whose layout the buffers have
    std::vector<Content> contents{};
  };

  struct Copy {
    int worker;
    Transfer transfer;
    std::vector<Footprint> touched;  // its buffer, and then any elements that are updated in place
  };

  // A reduction's results had no storage when the tiles were planned.
  bool needs_copies(const Slab& slab) const {
    if (slab.worker < 0 && workers_.size() > 1) return true;
    for (int i = 0; i < count_of(pass_.windows); ++i) {
      const Window& window = pass_.windows[i];
      if (slab.buffered[i] &&
          !(window.is_folded && address_on(workers_[std::max(slab.worker, 0)], window.view)))
        return true;
    }
    return false;
  }

  void tick() {
    progress_.tick(static_cast<double>(tiles_begun_) / static_cast<double>(tiling_.tile_count));
  }

  void prepare() {
    await_default_queues();
    const bool on_gpus = !workers_[0].is_cpu();
    if (on_gpus) dispatcher_.emplace([this] { tick(); });
    const BlockRequest arena{tiling_.arena_bytes(), tiling_.room, tiling_.room};
    for (const DeviceId worker : workers_) {
      QueueSet& queues =
          *states_.emplace_back(Worker{lease_queues(worker), {worker, arena}}).queues;
      if (!on_gpus) continue;
      for (const Direction direction : {Direction::load, Direction::store})
        queues.stager(direction).reshape(context_.staging, context_.machine.warn_on_pin_failure);
      for (const QueueKind kind : {QueueKind::compute, QueueKind::in, QueueKind::out}) {
        dispatcher_->add_feed(queues.device(), queues.queue(kind), queues.timeline(kind),
                              count_of(states_));
      }
    }
  }

  void run_in_place(const Slab& slab, Tile& tile, int worker) {
    const DeviceId device = workers_[worker];
    for (const Window& window : pass_.windows) {
      const Cut cut = cut_for(pass_, tiling_, slab, window, tile.region);
      tile.patches.push_back(patch_at(address_on(device, cut.view).value(), cut.view.strides, cut));
    }
    if (number_ > 0 && number_ % count_of(workers_) == 0 && !device.is_cpu())
      await_default_queues();  // so that a long pass can be interrupted
    ++tiles_begun_;
    run_in_default_queue(device,
                         [&](const Queue& queue) { pass_.body(queue.device(), queue, tile); });
  }

  // Tiles conflict in the arrays' storage only through delayed windows. So the other footprints
  // are those of buffers.
  void run_copied(const Slab& slab, Tile& tile, int worker) {
    const DeviceId device = workers_[worker];
    Worker& state = states_[worker];
    if (std::exchange(state.slab, &slab) != &slab) state.contents.assign(pass_.windows.size(), {});
    std::vector<Footprint> touched;
    if (slab.worker >= 0 && tile.region.volume() >= least_awaited_positions) {
      touched.push_back(Footprint::of({.device = device}, {0, 1}, true));  // no real memory
      dispatcher_->wait_for(touched);
    }
    const Delay delay = tiling_.delays.empty() ? Delay{number_, 0} : tiling_.delays[number_];
    Index offset = 0;
    Index delayed_offset = (tiling_.slots * tiling_.tile_bytes) + delay.offset;
    for (int i = 0; i < count_of(pass_.windows); ++i) {
      const Window& window = pass_.windows[i];
      const Cut cut = cut_for(pass_, tiling_, slab, window, tile.region);
      const Extents& block = window.is_delayed ? tile.region.extents : slab.block;
      const Index bytes =
          slab.buffered[i] ? slot_bytes(pass_, window, block, device, tiling_.parts) : 0;
      Index& next = window.is_delayed ? delayed_offset : offset;
      std::byte* buffer = state.arena.data() + std::exchange(next, next + bytes);
      const bool reads_old_values = !tiling_.delays.empty() && reads_delayed(pass_, window);
      if (const auto address = window.is_delayed ? std::nullopt : address_on(device, cut.view)) {
        tile.patches.push_back(patch_at(*address, cut.view.strides, cut));
        if (reads_old_values) add_footprints(cut.view, false, touched);
        continue;
      }
      Content& content = state.contents[i];
      const bool is_there =
          !window.is_written && content.view && is_same_elements(*content.view, cut.view);
      if (!is_there) content = {cut.view, (content.slot + 1) % tiling_.slots};
      if (!window.is_delayed) buffer += content.slot * tiling_.tile_bytes;
      auto [patch, transfer] = patch_in_buffer(cut, buffer);
      tile.patches.push_back(std::move(patch));
      touched.push_back(Footprint::of({buffer, device}, {0, bytes}, window.is_written));
      Copy copy{worker, std::move(transfer), {touched.back()}};
      if (reads_old_values) add_footprints(cut.view, false, copy.touched);
      if (window.is_read && !is_there) submit(copy);
      copy.transfer.direction = Direction::store;
      if (window.is_delayed) add_footprints(cut.view, true, copy.touched);
      if (window.is_written)
        stores_.emplace(window.is_delayed ? delay.last_reader : number_, std::move(copy));
    }
    submit(worker, QueueKind::compute, touched, false,
           [this, tile = std::move(tile)](const Queue& queue) {
             ++tiles_begun_;
             pass_.body(queue.device(), queue, tile);
           });
    for (; !stores_.empty() && stores_.begin()->first == number_; stores_.erase(stores_.begin()))
      submit(stores_.begin()->second);
  }

  static bool is_same_elements(const View& first, const View& second) {
    return first.offset == second.offset && first.shape == second.shape;
  }

  void submit(Copy& copy) {
    const auto& [worker, transfer, touched] = copy;
    const bool loads = transfer.direction == Direction::load;
    Figures traffic = traffic_of(transfer, workers_[worker]);
    const double over_link = traffic.bytes_to_device + traffic.bytes_from_device;
    const Machine& machine = context_.machine;
    const double peer_bandwidth = std::max(machine.peer_bandwidth, machine.rates.link_bandwidth);
    traffic.estimated_seconds =
        transfer.storage.file != nullptr
            ? static_cast<double>(volume_of(transfer.axes) * size_of(transfer.buffer_type)) /
                  machine.rates.file_bandwidth
            : ((over_link / machine.rates.link_bandwidth) +
               (traffic.bytes_between_devices / peer_bandwidth)) /
                  count_of(workers_);
    usage_.Figures::add(traffic);
    copy.touched[0].is_written = loads;
    submit(worker, loads ? QueueKind::in : QueueKind::out, touched,
           tiling_.tile_count > 1 && over_link > 0,
           [this, queues = states_[worker].queues.get(), moved = transfer](const Queue& queue) {
             perform(moved, *queues, queue, context_.machine.threads);
           });
  }

  void submit(int worker, QueueKind kind, std::span<const Footprint> touched, bool blocks,
              Work work) {
    if (!dispatcher_) return work(states_[worker].queues->queue(kind));
    dispatcher_->submit((worker * queue_count) + static_cast<int>(kind), touched, blocks,
                        std::move(work));
  }

  void count() {
    if (!states_.empty()) usage_.hold(workers_[0], tiling_.arena_bytes());
    for (const Worker& state : states_)
      usage_.hold(DeviceId{}, dispatcher_ ? state.queues->used_staging_bytes() : 0);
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
    record_pass(context_, std::move(usage_), tiling_.tile_count);
  }

  const Pass& pass_;
  const Tiling& tiling_;
  const Context& context_;
  const std::vector<DeviceId>& workers_;
  Progress progress_{current_should_stop()};
  std::atomic<Index> tiles_begun_{0};
  Index number_ = 0;  // of the tile that is being submitted

  std::vector<Worker> states_;
  std::multimap<Index, Copy> stores_;  // by the number of the tile that they follow
  Usage usage_;
  std::optional<Dispatcher> dispatcher_;  // declared last: its threads use the other members
};

}  // namespace

bool reads_delayed(const Pass& pass, const Window& window) {
  const auto overwrites = [&](const Window& other) {
    return other.is_delayed && other.view.base == window.view.base;
  };
  return window.is_read && !window.is_delayed && std::ranges::any_of(pass.windows, overwrites);
}

void stream(const Pass& pass, const Tiling& tiling, const Context& context) {
  Streamer(pass, tiling, context).run();
}

void stream(const Pass& pass, const Context& context) {
  if (!pass.region.empty()) stream(pass, plan_tiles(pass, context).value(), context);
}

}  // namespace einfold::arrays
