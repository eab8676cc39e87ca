#include "contract/schedule/cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "contract/schedule/packing.h"
#include "contract/schedule/sparse_job.h"

namespace einfold {
namespace {

// The cost of starting a contiguous run, as a number of bytes moved: for a cache miss, a row of a
// strided transfer, and a system call.
constexpr double memory_run_cost = 64;
constexpr double link_run_cost = 512;
constexpr double file_run_cost = 8192;

// Zarr and h5py from Python, with their default compression, on Zen 4.
constexpr double store_bandwidth = 1e9;
constexpr double store_call_seconds = 3e-4;
constexpr double store_chunk_seconds = 3e-4;

// With both directions busy an H100's link moves 48 GB/s, against 41 and 34 one way.
constexpr double duplex_gain = 1.3;

// Overlap is never perfect. This also gives the search a slope where the maximum is flat.
constexpr double interference = 0.05;

// Progress and Ctrl-C are only seen between kernels, so longer ones are discouraged.
constexpr double patient_seconds = 0.5;
constexpr double impatience = 0.02;

// A GPU's kernels on the blocks of a symmetric tile take about this much longer than is modelled.
// So fewer flops are worth having even where the link seems to hide them.
constexpr double symmetric_slowdown = 0.5;

// For less, equal shares are kept, since the rates are only nominal.
constexpr double least_pace_gain = 1.05;

// About this much working memory is kept between runs, and costs nothing to obtain.
double kept_bytes(const Machine& machine) {
  return static_cast<double>(
      std::max(128 * MiB, machine.is_cpu() ? 0 : machine.device_budget / 16));
}

}  // namespace

// Seconds are those of the busiest device.
struct TilingModel::Totals {
  Cost cost;
  double compute = 0;
  double longest_kernel = 0;
  double in = 0;
  double out = 0;
  double ramp = 0;    // the first loads and the last store, which nothing hides
  double serial = 0;  // single-buffered transfers, which overlap no kernel
};

double flops_per_position(einfold_operation operation, DType dtype) {
  const bool complex = kind_of(dtype) == Kind::complex;
  if (operation == EINFOLD_PRODUCT) return complex ? 8 : 2;
  if (operation == EINFOLD_SUM) return complex ? 2 : 1;
  return 0;
}

double first_unit(double units, std::span<const double> paces, int device) {
  const double before = std::accumulate(paces.begin(), paces.begin() + device, 0.0);
  return std::round(units * (before / std::accumulate(paces.begin(), paces.end(), 0.0)));
}

double strided_traffic(double bytes, double run_bytes) {
  return bytes * (1 + (memory_run_cost / run_bytes));
}

TilingModel::TilingModel(const Problem& problem) : problem_(problem), body_(problem) {
  for (const Value& value : problem.piece) {
    step_labels_.push_back(value.is_input() ? value.labels : labels_in_step(problem.piece, value));
  }
}

double TilingModel::element_bytes(int value) const {
  return static_cast<double>(size_of(body_[value].dtype));
}

double TilingModel::mean_elements(const Labels& labels, int depth) const {
  double elements = 1;
  for (const Label label : labels) {
    const int loop = body_.loop_of(label);
    elements *= loop >= 0 && loop < depth ? mean_blocks_[loop]
                                          : static_cast<double>(problem_.extents[label]);
  }
  return elements;
}

// The bytes in one contiguous run of a tile at its home. An undecided layout counts as contiguous.
double TilingModel::run_bytes(int index) const {
  const Value& value = problem_.piece[index];
  if (!value.home || value.home->strides.empty())
    return body_[index].elements * element_bytes(index);
  double run = 1;
  for (int i = count_of(value.labels) - 1; i >= 0; --i) {
    if (static_cast<double>(std::abs(value.home->strides[i])) != run) break;
    const int loop = body_[index].whole ? -1 : body_.loop_of(value.labels[i]);
    run *= loop < 0 ? static_cast<double>(problem_.extents[value.labels[i]]) : mean_blocks_[loop];
    if (loop >= 0) break;
  }
  return run * static_cast<double>(size_of(value.home->dtype));
}

// The bytes that a kernel moves to read or write one tile of the value.
double TilingModel::traffic_of(int value) const {
  const double bytes =
      mean_elements(problem_.piece[value].labels, body_[value].depth) * element_bytes(value);
  return body_[value].route == Route::direct ? strided_traffic(bytes, run_bytes(value)) : bytes;
}

// The positions that a step computes in a tile of this kind, over those of a mean tile.
double TilingModel::computed_share(int index, const Diagonal& diagonal,
                                   const SymmetricSplit& split) const {
  std::vector<Index> extents(body_.tile_extents().begin(), body_.tile_extents().end());
  const auto computed = [&] {
    double share = count_blocks(split, extents).share;
    for (const Labels& run : diagonal.runs) {
      for (const Label label : run) {
        if (has(step_labels_[index], label))
          share *= static_cast<double>(extents[label]) / mean_blocks_[body_.loop_of(label)];
      }
    }
    return share;
  };
  const double full = computed();
  double share = full;
  for (const auto& [run, chance] : diagonal.at_last) {
    const Loop& cut = tiling_->loops[body_.loop_of(run.front())];
    for (const Label label : run) extents[label] = ((cut.extent - 1) % cut.block) + 1;
    share *= 1 + (chance * ((computed() / full) - 1));
    for (const Label label : run) extents[label] = cut.block;
  }
  return share;
}

void TilingModel::add_level(int index, Totals& totals) const {
  const Value& step = problem_.piece[index];
  const Rates& rates = problem_.machine.rates;
  const int depth = body_[index].depth;
  const Chain& chain = *std::ranges::find_if(
      body_.chains(), [&](const Chain& other) { return has(other.values(), index); });
  const LevelWork work = chain.work(
      static_cast<int>(std::ranges::find(chain.values(), index) - chain.values().begin()));
  CostModel model = cost_model(rates, problem_.work_type);
  model.per_step *= chain.chunks();
  double seconds = cost_of(work, model);
  if (index == chain.top()) {
    // The tile is written whole, unless the fibres are added to a running sum.
    const bool widens = step.home && body_.total_bytes() > 0;
    const double terms = step.home && !widens ? tiling_->iterations() / tiling_->units() : 1;
    const double added = terms > 1 ? work.parents * work.parent_row * element_bytes(index) : 0;
    const double bytes =
        (traffic_of(index) / terms) + added + (widens ? 2 * body_.total_bytes() : 0);
    seconds += bytes / rates.memory_bandwidth;
  }
  totals.compute += seconds * on_one_[depth];
  if (depth + 1 < count_of(on_one_)) totals.cost.hoisted_seconds += seconds;
  totals.longest_kernel = std::max(totals.longest_kernel, seconds);
  double share = 0;
  for (const Diagonal& diagonal : body_.ordered().diagonals(*tiling_, depth))
    share += diagonal.share * computed_share(index, diagonal, {});
  totals.cost.flops += work.children * work.positions * share * on_all_[depth] *
                       flops_per_position(step.operation.value_or(EINFOLD_SUM), problem_.work_type);
}

// The thread that launches the kernels builds the trees, and copies them in the same queue.
void TilingModel::add_trees(const Chain& chain, Totals& totals) const {
  const int depth = body_[chain.top()].depth;
  const double builds = chain.builds(on_one_[depth]);
  const double bytes = problem_.machine.is_cpu() ? 0 : chain.tree_bytes();
  const double seconds = chain.tree_seconds() + (bytes / problem_.machine.rates.link_bandwidth);
  totals.compute += builds * seconds;
  totals.cost.bytes_in += builds * bytes * on_all_[depth] / on_one_[depth];
}

void TilingModel::add_step(int index, Totals& totals) const {
  const Value& step = problem_.piece[index];
  if (is_level(problem_.piece, step)) return add_level(index, totals);
  const Rates& rates = problem_.machine.rates;
  const int depth = body_[index].depth;
  const DType operands = body_[step.left == no_value ? index : step.left].dtype;
  const bool has_real_factor = step.right != no_value && body_[step.right].dtype != operands;
  const double each =
      flops_per_position(step.operation.value_or(EINFOLD_ZERO), problem_.work_type) /
      (has_real_factor ? 2 : 1);
  const double flops = mean_elements(step_labels_[index], depth) * each;
  double bytes = traffic_of(index);
  const bool widens = step.home && body_.total_bytes() > 0;
  if (step.home && sums_in_loops_) bytes *= 2;  // a running sum is read again
  if (widens) bytes += 2 * body_.total_bytes();
  for (const int child : {step.left, step.right}) {
    if (child != no_value) bytes += traffic_of(child);
  }
  double seconds = rates.step_seconds(flops, bytes, operands);
  double share = 1;
  if (!step.symmetry.empty() || !body_.ordered().empty()) {
    const double whole_seconds = seconds;
    share = 0;
    for (const Diagonal& diagonal : body_.ordered().diagonals(*tiling_, depth)) {
      const SymmetricSplit split = body_.split_of(index, diagonal);
      share += diagonal.share * computed_share(index, diagonal, split);
      if (split.empty()) continue;
      const auto operand = [&](int child) {
        return ProductWork::Operand{&problem_.piece[child].labels, traffic_of(child)};
      };
      const ProductWork work{flops,
                             operands,
                             {operand(step.left), operand(step.right)},
                             bytes - traffic_of(step.left) - traffic_of(step.right)};
      seconds += diagonal.share *
                 (split_seconds(split, body_.tile_extents(), work, rates) - whole_seconds);
    }
  }
  if (widens) seconds += 1 / rates.launches;
  totals.compute += seconds * on_one_[depth];
  if (depth + 1 < count_of(on_one_)) totals.cost.hoisted_seconds += seconds;
  totals.longest_kernel = std::max(totals.longest_kernel, seconds);
  // Whole numbers, so that the count is exact where mean tiles would round it.
  double positions = 1;
  double tiles = 1;
  for (const Label label : step_labels_[index]) {
    const auto extent = static_cast<double>(problem_.extents[label]);
    positions *= extent;
    const int loop = body_.loop_of(label);
    if (loop >= 0 && loop < depth) tiles *= std::round(extent / mean_blocks_[loop]);
  }
  totals.cost.flops += positions * share * each * (on_all_[depth] / tiles);
}

// A store unpacks every chunk that a tile touches, and packs it again if the tile is written.
double TilingModel::store_seconds(int index, double bytes, double run_cost) const {
  const Value& value = problem_.piece[index];
  const Home& home = value.home.value();
  if (home.store_chunks.value().empty())
    return store_call_seconds + (bytes * (1 + run_cost) / store_bandwidth);
  double touched = 1;  // bytes of chunks for each byte of the tile
  double chunk_bytes = element_bytes(index);
  for (int axis = 0; axis < count_of(value.labels); ++axis) {
    const Index chunk = home.chunk_along(axis);
    chunk_bytes *= static_cast<double>(chunk);
    const int loop = body_[index].whole ? -1 : body_.loop_of(value.labels[axis]);
    if (loop < 0) continue;
    const Index block = blocks_[loop];
    touched *=
        static_cast<double>(block + chunk - std::gcd(block, chunk)) / static_cast<double>(block);
  }
  if (touched > 1 && !value.is_input()) touched *= 2;
  return store_call_seconds +
         (bytes * touched * ((1 / store_bandwidth) + (store_chunk_seconds / chunk_bytes)));
}

// The host unpacks all of a tile, but packs only its distinct elements.
double TilingModel::packed_seconds(int index, int depth) const {
  const Value& value = problem_.piece[index];
  std::vector<double> blocks;
  for (const Label label : value.labels) blocks.push_back(mean_elements({label}, depth));
  const double tile = mean_elements(value.labels, depth);
  const auto& groups = value.home.value().packing.value().groups;
  const double copied =
      value.is_input() ? tile
                       : distinct_elements(value.labels, groups, problem_.extents) / on_all_[depth];
  const Machine& machine = problem_.machine;
  const double on_link =
      machine.is_cpu() ? 0 : tile * element_bytes(index) / machine.rates.link_bandwidth;
  return std::max(packing_seconds(value, blocks, copied, problem_.extents, machine), on_link) +
         (1 / machine.rates.launches);
}

// A kernel makes each image, in the home or in a buffer.
void TilingModel::add_images(Totals& totals) const {
  const int index = count_of(problem_.piece) - 1;
  const int depth = tiling_->output_loops;
  const double images = on_one_[depth] * ((1 / body_.ordered().share(*tiling_, depth)) - 1);
  totals.compute +=
      images * problem_.machine.rates.step_seconds(0, 2 * traffic_of(index), body_[index].dtype);
}

// How much of the tiles of a value on the GPUs lies on another than the one that works on them.
double TilingModel::foreign_share(int index) const {
  const Value& value = problem_.piece[index];
  const Home& home = value.home.value();
  const std::span<const DeviceId> all = problem_.machine.devices;
  const std::span<const DeviceId> working = all.first(body_.devices());
  if (home.where.ordinal != DeviceId::several)
    return 1 - (static_cast<double>(std::ranges::count(working, home.where)) / body_.devices());
  // Stripes follow the outermost label, and the devices' shares the outermost loop. An undecided
  // layout will suit the stage that writes it.
  const bool is_dealt_alike = home.strides.empty() ? !value.is_input()
                                                   : !value.labels.empty() && !body_[index].whole &&
                                                         body_.loop_of(value.labels.front()) == 0;
  return is_dealt_alike && working.size() == all.size() ? 0 : 1 - (1.0 / count_of(all));
}

// Counts the traffic of a tile whose home is on the GPUs, and returns the busiest device's seconds.
double TilingModel::add_gpu_transfer(int index, double bytes, double times, Cost& cost) const {
  const Home& home = problem_.piece[index].home.value();
  const Machine& machine = problem_.machine;
  const bool is_direct = machine.peer_bandwidth > 0 && home.dtype == body_[index].dtype &&
                         home.where.place == machine.devices.front().place;
  const double foreign = foreign_share(index);
  if (is_direct) {
    cost.bytes_between += foreign * bytes * times;
  } else {
    cost.bytes_in += foreign * bytes * times;
    cost.bytes_out += foreign * bytes * times;
  }
  const bool is_striped = home.where.ordinal == DeviceId::several;
  const double far = is_striped ? foreign : std::ceil(foreign);
  const double copies = is_striped ? 1 + (foreign * machine.device_count()) : 1;
  const double bandwidth = is_direct ? machine.peer_bandwidth : machine.rates.link_bandwidth;
  return (far * bytes * (1 + (link_run_cost / run_bytes(index))) / bandwidth) +
         ((1 - far) * 2 * bytes / machine.rates.memory_bandwidth) +
         (copies / machine.rates.launches);
}

// The bytes and the seconds of an input's loads, over those of whole mean tiles.
std::pair<double, double> TilingModel::loaded_shares(int index, int depth) const {
  const Value& value = problem_.piece[index];
  if (!value.is_input() || value.symmetry.empty()) return {1, 1};
  std::pair<double, double> shares;
  for (const Diagonal& diagonal : body_.ordered().diagonals(*tiling_, depth)) {
    const SymmetricSplit split = body_.split_of(index, diagonal);
    shares.first += diagonal.share * computed_share(index, diagonal, split);
    shares.second +=
        diagonal.share * body_.seconds_with(index, split) / body_.seconds_with(index, {});
  }
  return shares;
}

void TilingModel::add_transfer(int index, Totals& totals) const {
  const Value& value = problem_.piece[index];
  const Placement& placement = body_[index];
  const Rates& rates = problem_.machine.rates;
  const bool is_file = value.home && value.home->is_file();
  int depth = placement.made_at();
  if (!value.is_input()) {
    depth = 0;
    for (const Label label : value.labels) depth = std::max(depth, body_.loop_of(label) + 1);
  }
  const double bytes = mean_elements(value.labels, depth) * element_bytes(index);
  if (placement.route == Route::converted) {
    const double traffic = bytes * (2 + (memory_run_cost / run_bytes(index)));
    totals.compute += ((traffic / rates.memory_bandwidth) + (1 / rates.launches)) * on_one_[depth];
    return;
  }
  // Partial sums go to the host, wherever the result's home is.
  const bool is_on_gpus = value.home && value.home->where.is_gpu() && !problem_.machine.is_cpu() &&
                          (value.is_input() || body_.parts() == 1);
  const bool reads_too = placement.paired && value.home->update == Update::added;
  // With its images, every tile of the result is stored.
  const double copies = placement.images > 0 ? 1 / body_.ordered().share(*tiling_, depth) : 1;
  double seconds = 0;
  if (is_on_gpus) {
    seconds =
        add_gpu_transfer(index, bytes, on_all_[depth] * (reads_too ? 2 : copies), totals.cost);
  } else {
    const double run_cost = (is_file ? file_run_cost : link_run_cost) / run_bytes(index);
    const double bandwidth = is_file ? rates.file_bandwidth : rates.link_bandwidth;
    seconds = (bytes * (1 + run_cost) / bandwidth) + (1 / rates.launches);
    if (is_file && value.home->packing) {
      seconds = packed_seconds(index, depth);
    } else if (is_file && value.home->store_chunks) {
      seconds = store_seconds(index, bytes, run_cost);
    }
    const auto [byte_share, time_share] = loaded_shares(index, depth);
    seconds *= time_share;
    if (value.is_input() || reads_too) totals.cost.bytes_in += byte_share * bytes * on_all_[depth];
    if (!value.is_input()) totals.cost.bytes_out += bytes * on_all_[depth] * copies;
  }
  seconds *= copies;
  if (reads_too) (placement.slots == 1 ? totals.serial : totals.in) += seconds * on_one_[depth];
  if (value.is_input() && depth + 1 < count_of(on_one_)) totals.cost.hoisted_seconds += seconds;
  // On the CPU, packing takes the cores that the kernels need.
  if (placement.slots == 1 || (problem_.machine.is_cpu() && is_file && value.home->packing)) {
    totals.serial += seconds * on_one_[depth];
    return;
  }
  (value.is_input() ? totals.in : totals.out) += seconds * on_one_[depth];
  totals.ramp += seconds;
}

// The cost so far is that of the slowest GPU with an equal share. A faster one gains only as far as
// its kernels, and not its copies, take the time.
void TilingModel::deal_by_pace(double units, Cost& cost) {
  paces_.clear();
  const Machine& machine = problem_.machine;
  // A checkpoint counts each device's iterations, and may be resumed on other GPUs.
  if (machine.surpluses.empty() || machine.durable || cost.parts > 1) return;
  for (int device = 0; device < cost.devices; ++device) {
    const double kernels = cost.kernel_seconds / machine.speed(device, problem_.work_type);
    paces_.push_back(std::max(cost.kernel_seconds, cost.copy_seconds) /
                     std::max(kernels, cost.copy_seconds));
  }
  double longest = 0;
  for (int device = 0; device < cost.devices; ++device) {
    const double dealt = first_unit(units, paces_, device + 1) - first_unit(units, paces_, device);
    longest = std::max(longest, dealt / paces_[device]);
  }
  const double gain = std::ceil(units / cost.devices) / longest;
  if (gain > least_pace_gain && units < 0x1p53) {
    cost.seconds /= gain;
  } else {
    paces_.clear();
  }
}

Cost TilingModel::evaluate(const Tiling& tiling) {
  body_.arrange(tiling);
  const double devices = body_.devices();
  tiling_ = &tiling;
  const OrderedLoops& ordered = body_.ordered();
  const double units = ordered.visited_units(tiling);
  const double portions = units * body_.parts();
  const double busiest_share = std::ceil(portions / devices) / portions;
  on_one_.assign(1, 1);
  on_all_.assign(1, devices);
  mean_blocks_.clear();
  blocks_.clear();
  sums_in_loops_ = count_of(tiling.loops) > tiling.output_loops;
  double positions = 1;
  for (const Loop& loop : tiling.loops) {
    positions *= static_cast<double>(loop.count());
    blocks_.push_back(loop.block);
    const double visited = std::round(positions * ordered.share(tiling, count_of(blocks_)));
    on_one_.push_back(std::ceil(visited * busiest_share * (1 - 1e-12)));
    on_all_.push_back(std::max(visited, devices));
    mean_blocks_.push_back(static_cast<double>(loop.extent) / static_cast<double>(loop.count()));
  }

  Totals totals{
      .cost = {.memory = body_.peak_bytes(), .devices = body_.devices(), .parts = body_.parts()}};
  for (int value = 0; value < count_of(problem_.piece); ++value) {
    const Placement& placement = body_[value];
    if (!problem_.piece[value].is_input()) add_step(value, totals);
    if (placement.route == Route::converted || placement.route == Route::copied)
      add_transfer(value, totals);
    if (placement.route == Route::listed) continue;  // its buffer is a share of the memory
    totals.cost.pressure += placement.slot_bytes * placement.slot_bytes;
  }
  for (const Chain& chain : body_.chains()) add_trees(chain, totals);
  if (body_.stores_images()) add_images(totals);
  totals.cost.pressure += body_.total_bytes() * body_.total_bytes();

  const Rates& rates = problem_.machine.rates;
  Cost& cost = totals.cost;
  const double link = std::max({totals.in, totals.out, (totals.in + totals.out) / duplex_gain});
  cost.kernel_seconds = totals.compute;
  cost.copy_seconds = totals.serial + link;
  cost.seconds = totals.serial + (interference * std::min(totals.compute, link)) +
                 std::max(totals.compute + totals.ramp,
                          link + (totals.compute / on_one_.back()) + (totals.ramp / 2)) +
                 (std::max(0.0, cost.memory - kept_bytes(problem_.machine)) / rates.fresh_memory);
  if (cost.parts > 1) {
    const int result = count_of(problem_.piece) - 1;
    const double bytes = body_.full_elements(result) * element_bytes(result);
    cost.seconds += (cost.parts + 1) * bytes / rates.link_bandwidth / devices;
  }
  deal_by_pace(units, cost);
  // Idle devices are penalized, since the user expects every selected device to get work.
  cost.score =
      cost.seconds * std::sqrt(problem_.machine.device_count() / devices) *
      (1 + (impatience * std::log2(std::max(1.0, totals.longest_kernel / patient_seconds))));
  const auto is_symmetric = [](const Value& value) { return !value.symmetry.empty(); };
  if (!problem_.machine.is_cpu() && std::ranges::any_of(problem_.piece, is_symmetric))
    cost.score += symmetric_slowdown * totals.compute;
  // Each GPU has a link of its own, but one host stages pageable memory for all, at about the rate
  // of one link. Peers have a way around it.
  if (problem_.machine.device_count() > 1 && problem_.machine.peer_bandwidth > 0)
    cost.score += (cost.bytes_in + cost.bytes_out) / rates.link_bandwidth;
  return cost;
}

std::vector<StepCost> TilingModel::profile(const Tiling& tiling) {
  evaluate(tiling);
  std::vector<StepCost> steps;
  for (const int index : body_.order()) {
    if (problem_.piece[index].is_input()) continue;
    Totals totals;
    add_step(index, totals);
    steps.push_back({problem_.piece[index].number, totals.cost.flops, totals.compute,
                     body_[index].elements * element_bytes(index), body_.live_bytes(index)});
  }
  return steps;
}

}  // namespace einfold
