#include "contract/schedule/estimate.h"

#include <algorithm>

#include "device/gpu/candidates.h"

namespace einfold {
namespace {

// The planner's link is the slowest of PCIe 5 that was measured. The usual one is this much faster.
constexpr double usual_link_gain = 1.2;

// A staged store ends only when its last chunk is emptied, and the link idles meanwhile.
constexpr double store_drain_seconds = 4.5e-4;

// The share of first touches that delays loads too. During the rest, other cores do the loads.
constexpr double blocking_touch_share = 0.6;

// How many of the operation's largest tiles make up its work in the whole stage.
double tiles_of(const Op& op, const Stage& stage) {
  const Tiling& tiling = stage.tiling;
  const int depth = op.at_unit_end ? tiling.output_loops : op.depth;
  double tiles = tiling.positions(0, depth) * stage.ordered.share(tiling, depth);
  for (const Dimension& dimension : op.dimensions) {
    if (dimension.loop < 0) continue;
    const Loop& loop = tiling.loops[dimension.loop];
    tiles *= static_cast<double>(loop.extent) / static_cast<double>(loop.count() * loop.block);
  }
  return tiles;
}

double positions_of(const Op& op) {
  double elements = 1;
  for (const Dimension& dimension : op.dimensions)
    elements *= static_cast<double>(dimension.extent);
  return elements;
}

double seconds_on_hopper(const KernelSpec& spec) {
  if (spec.operation != EINFOLD_PRODUCT && spec.operation != EINFOLD_SUM)
    return gpu::launch_seconds + gpu::seconds_to_move_all(spec);
  return gpu::axis_to_halve(spec, gpu::Toolset::hopper)
             ? gpu::modelled_seconds(spec)
             : gpu::choose_route(spec, gpu::Toolset::hopper).seconds;
}

class Estimator {
 public:
  Estimator(const Schedule& schedule, std::span<const Pages> pages, const HostRates& host)
      : job_(schedule.job), machine_(schedule.machine), pages_(pages), host_(host) {
    const double result = job_.expression.volume(job_.expression.output.labels);
    if (pages.back() == Pages::untouched)
      untouched_output_ = result * static_cast<double>(size_of(job_.output.dtype));
    untouched_rest_ = static_cast<double>(schedule.program.rest(Tier::host));
  }

  void refine(Stage& stage) {
    Cost& cost = stage.cost;
    const bool overlaps = stage.tiling.pipelined && !stage.tiling.loops.empty();
    const auto together = [&](double kernels, double copies) {
      return overlaps ? std::max(kernels, copies) : kernels + copies;
    };
    cost.seconds += together(kernel_seconds(stage), copy_seconds(stage)) -
                    together(cost.kernel_seconds, cost.copy_seconds);
  }

 private:
  // By the model that chooses each kernel, where that knows the GPU.
  double kernel_seconds(const Stage& stage) const {
    if (!machine_.is_hopper) return stage.cost.kernel_seconds;
    double seconds = 0;
    for (const Op& op : stage.ops) {
      if (op.is_transfer()) continue;
      if (op.kind == OpKind::chain) return stage.cost.kernel_seconds;
      if (positions_of(op) > static_cast<double>(size_limit) || !op.splits.empty())
        return stage.cost.kernel_seconds;
      const KernelSpec spec = kernel_spec(op, full_extents(op), 1, job_.allow_tf32);
      seconds += tiles_of(op, stage) * seconds_on_hopper(spec);
    }
    return seconds / stage.cost.devices;
  }

  // The longest of three: the link, the host's cores, and the queue of stores.
  double copy_seconds(const Stage& stage) {
    double staged = 0;
    double stores = 0;
    double touches = 0;
    double link_gain = usual_link_gain;
    const double store_rate =
        std::min(host_.staging, link_gain * machine_.rates.link_bandwidth * stage.cost.devices);
    for (const Op& op : stage.ops) {
      if (!op.is_transfer()) continue;
      const Access& home = op.kind == OpKind::load ? op.a : op.c;
      const Pages pages = pages_of(home.storage);
      if (pages == Pages::elsewhere) link_gain = 1;
      if (pages <= Pages::pinned) continue;
      const double tiles = tiles_of(op, stage);
      const double share =
          op.splits.empty() ? 1 : count_blocks(op.splits.front(), full_extents(op)).share;
      const double bytes =
          share * tiles * positions_of(op) * static_cast<double>(size_of(home.dtype));
      staged += bytes / host_.staging;
      if (op.kind == OpKind::load) continue;
      stores += (bytes / store_rate) + (tiles * store_drain_seconds / stage.cost.devices);
      double& untouched =
          home.storage == job_.output_storage() ? untouched_output_ : untouched_rest_;
      touches += std::min(bytes, untouched) / host_.first_touch;
      untouched -= std::min(bytes, untouched);
    }
    return std::max({stage.cost.copy_seconds / link_gain, staged + (blocking_touch_share * touches),
                     stores + touches});
  }

  Pages pages_of(int storage) const {
    if (storage <= job_.output_storage()) return pages_[storage];
    return storage == job_.tier_storage(Tier::host) ? Pages::untouched : Pages::elsewhere;
  }

  const Job& job_;
  const Machine& machine_;
  std::span<const Pages> pages_;
  HostRates host_;
  double untouched_output_ = 0;
  double untouched_rest_ = 0;
};

}  // namespace

void refine_estimates(Schedule& schedule, std::span<const Pages> pages, const HostRates& host) {
  Estimator estimator(schedule, pages, host);
  for (Stage& stage : schedule.program.stages) {
    if (!stage.ops.empty()) estimator.refine(stage);
  }
}

}  // namespace einfold
