#include "contract/schedule/body.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "base/dense.h"
#include "device/gpu/short_floats.h"

namespace einfold {
namespace {

// Limits on the inputs that are loaded whole: their share of the memory, and the bytes of each.
constexpr double whole_share = 1.0 / 16;
constexpr double max_whole_bytes = 4 * MiB;

// A matrix product in core adds blocks of this many terms in single precision.
constexpr double product_block_terms = 256;

// A wide total costs next to nothing if the result's tile takes this share of the memory.
constexpr double cheap_tile_share = 1.0 / 32;

// A real matrix multiplies the two parts of a complex tensor at half the flops. With a shorter side
// the flops hardly count, and complex kernels move the parts faster.
constexpr double least_real_side = 64;

// Narrower blocks of a symmetric tile would slow the kernels, and so would more of them for a gain
// below this.
constexpr Index least_split_extent = 12;
constexpr double least_halving_gain = 0.98;

// Each image of a tile is one more copy in the body, and may need a buffer.
constexpr double most_images = 23;

double aligned_bytes(double elements, DType dtype) {
  const double bytes = elements * static_cast<double>(size_of(dtype));
  const auto alignment = static_cast<double>(buffer_alignment(bytes));
  return std::ceil(bytes / alignment) * alignment;
}

}  // namespace

// An image would overwrite an input that is still to be read, or miss its update. A checkpoint
// takes a tile's checksum when its own unit ends, so it cannot have images either.
std::span<const LabelGroup> orderable_groups(const Problem& problem) {
  const Value& result = problem.piece.back();
  if (!result.home || problem.limits.in_place || !problem.limits.sliced.empty()) return {};
  if (result.home->packing) return result.home->packing->groups;
  if (result.home->update != Update::plain || problem.machine.durable) return {};
  return result.symmetry;
}

Body::Body(const Problem& problem)
    : problem_(problem),
      types_(problem.piece.size(), problem.work_type),
      chains_(Chain::all_in(problem)),
      placements_(problem.piece.size()),
      order_(problem.piece.size()),
      loop_of_(problem.extents.size(), -1),
      tile_extents_(problem.extents) {
  for (const Value& value : problem.piece) {
    full_elements_.push_back(volume_in(problem.extents, value.labels));
    for (const int child : {value.left, value.right}) {
      if (child != no_value) types_[child] = operand_type(value, child);
    }
  }
  for (int index = 0; index < count_of(types_); ++index) {
    routes_.push_back(route_of(problem.piece[index], types_[index]));
  }
  const auto inputs = std::max<Index>(1, std::ranges::count_if(problem.piece, &Value::is_input));
  const Index memory_for_each = problem.limits.memory / inputs;
  whole_elements_ = std::min(max_whole_bytes, whole_share * static_cast<double>(memory_for_each)) /
                    static_cast<double>(size_of(problem.work_type));
}

// The product of the extents of a value's labels that are not among `labels`.
double Body::volume_outside(int value, const Labels& labels) const {
  double volume = 1;
  for (const Label label : problem_.piece[value].labels) {
    if (!has(labels, label)) volume *= static_cast<double>(problem_.extents[label]);
  }
  return volume;
}

DType Body::operand_type(const Value& step, int operand) const {
  const DType work_type = problem_.work_type;
  if (!problem_.limits.keeps_operand_types || is_level(problem_.piece, step)) return work_type;
  const auto stored_type = [&](int index) {
    const std::optional<Home>& home = problem_.piece[index].home;
    return home ? home->dtype : work_type;
  };
  const int other = operand == step.left && step.right != no_value ? step.right : step.left;
  if (work_type == DType::float32) {
    const DType dtype = stored_type(operand);
    const bool stays_short = gpu::is_short_type(dtype) && stored_type(other) == dtype &&
                             gpu::reads_short_floats(problem_.machine.devices.front().place);
    return stays_short ? dtype : work_type;
  }
  if (kind_of(work_type) != Kind::complex || other == operand) return work_type;
  // One factor must be complex, so of two real factors the larger stays real.
  const auto merit = [&](int index) {
    return std::tuple(kind_of(stored_type(index)) != Kind::complex, full_elements_[index], index);
  };
  const bool stays_real = std::get<bool>(merit(operand)) && merit(operand) > merit(other) &&
                          volume_outside(operand, step.labels) >= least_real_side &&
                          volume_outside(operand, problem_.piece[other].labels) >= least_real_side;
  return stays_real ? real_type_of(work_type) : work_type;
}

// Whether the last step itself rounds the result to a short float. One kernel must hold each sum.
bool Body::rounds_at_once(const Tiling& tiling) const {
  const Value& result = problem_.piece.back();
  if (result.left == no_value || !gpu::is_short_type(types_[result.left]) || !result.home ||
      result.home->dtype != types_[result.left] || result.home->update != Update::plain) {
    return false;
  }
  return tiling.iterations() == tiling.units() &&
         volume_outside(result.left, result.labels) <= gpu::most_rounded_terms;
}

Route Body::route_of(const Value& value, DType dtype) const {
  if (!value.home) return Route::none;
  if (value.is_sparse()) return Route::listed;
  if (!problem_.machine.addresses(value.home->where)) return Route::copied;
  const bool in_place = !value.is_input() && problem_.limits.in_place;
  const bool as_it_is = !value.home->conjugated && value.home->update == Update::plain;
  return value.home->dtype == dtype && as_it_is && !in_place ? Route::direct : Route::converted;
}

void Body::arrange(const Tiling& tiling) {
  for (const Label label : looped_) {
    loop_of_[label] = -1;
    tile_extents_[label] = problem_.extents[label];
  }
  looped_.clear();
  for (const Loop& loop : tiling.loops) {
    loop_of_[loop.label] = count_of(looped_);
    looped_.push_back(loop.label);
    tile_extents_[loop.label] = loop.block;
  }
  deal(tiling);
  for (int value = 0; value < count_of(placements_); ++value) size_value(value, tiling);
  size_total(tiling);
  if (std::isfinite(tiling.max_hoisted_bytes)) sink_large_values(tiling.max_hoisted_bytes);
  size_chains(tiling);
  sort_by_depth(count_of(tiling.loops));
  find_lifetimes();
}

void Body::deal(const Tiling& tiling) {
  const double available = problem_.machine.device_count();
  const double units = tiling.units();
  const double result_bytes =
      full_elements_.back() * static_cast<double>(size_of(problem_.work_type));
  const double parts =
      std::min({available / units, tiling.iterations() / units,
                static_cast<double>(problem_.limits.partial_bytes) / result_bytes});
  parts_ = parts >= 2 ? static_cast<int>(parts) : 1;
  ordered_ = parts_ > 1 ? OrderedLoops() : OrderedLoops(orderable_groups(problem_), tiling);
  if (stores_images() && ordered_.image_count() > most_images) ordered_ = {};
  devices_ = static_cast<int>(std::min(available, ordered_.visited_units(tiling) * parts_));
}

bool Body::stores_images() const {
  return !ordered_.empty() && !problem_.piece.back().home.value().packing;
}

void Body::size_value(int index, const Tiling& tiling) {
  const Value& value = problem_.piece[index];
  const bool is_result = index + 1 == count_of(placements_);
  Placement placement{.route = is_result && parts_ > 1 ? Route::copied : routes_[index],
                      .dtype = types_[index],
                      .elements = 1};
  if (is_result && rounds_at_once(tiling)) {
    placement.dtype = types_[value.left];
    placement.route = route_of(value, placement.dtype);
  }
  for (const Label label : value.labels) {
    const int loop = loop_of_[label];
    placement.depth = std::max(placement.depth, loop + 1);
    placement.elements *=
        static_cast<double>(loop < 0 ? problem_.extents[label] : tiling.loops[loop].block);
  }
  for (const int child : {value.left, value.right}) {
    if (child != no_value) placement.depth = std::max(placement.depth, placements_[child].depth);
  }
  if (placement.route == Route::copied && value.is_input()) {
    // An input that the result overwrites cannot be loaded whole: other devices write parts of it.
    const auto is_dealt = [&](Label label) {
      return loop_of_[label] >= 0 && loop_of_[label] < tiling.output_loops;
    };
    const bool is_shared =
        problem_.limits.in_place && devices_ > 1 && std::ranges::any_of(value.labels, is_dealt);
    placement.whole = placement.depth > 0 && full_elements_[index] <= whole_elements_ && !is_shared;
    if (placement.whole) placement.elements = full_elements_[index];
  }
  if (placement.route == Route::copied && tiling.pipelined) {
    const bool streams = is_result ? tiling.units() > devices_ : placement.made_at() > 0;
    placement.slots = streams ? 2 : 1;
  }
  if (is_result && parts_ == 1 && value.home && value.home->update != Update::plain) {
    placement.paired = placement.route == Route::copied || value.home->dtype != problem_.work_type;
  }
  if (is_result && placement.route == Route::copied && stores_images())
    placement.images = static_cast<int>(ordered_.image_count());
  if (placement.route != Route::direct) {
    placement.slot_bytes = aligned_bytes(placement.elements, placement.dtype) * placement.tiles();
  }
  placements_[index] = placement;
}

// A tile may hold only a part of a sum, which need not be symmetric. That does no harm: copying
// blocks is linear, so it comes out right once the parts are added.
// A resumed run must give the same bits, though the rest of a saved sum may run on another machine,
// and a checkpoint does not record an input's symmetry.
bool Body::may_split(int index) const {
  const Value& value = problem_.piece[index];
  const Machine& machine = problem_.machine;
  if (value.is_input()) {
    const Placement& placement = placements_[index];
    return !machine.is_cpu() && !machine.durable && placement.route == Route::copied &&
           !placement.whole && value.home && (value.home->where.is_cpu() || value.home->packing);
  }
  const auto is_summed = [&](Label label) { return !has(problem_.piece.back().labels, label); };
  return value.operation == EINFOLD_PRODUCT && !is_level(problem_.piece, value) &&
         !(machine.durable && std::ranges::any_of(looped_, is_summed));
}

double Body::seconds_with(int index, const SymmetricSplit& split) const {
  const Value& step = problem_.piece[index];
  const Rates& rates = problem_.machine.rates;
  const auto size = static_cast<double>(size_of(placements_[index].dtype));
  const double written = placements_[index].elements * size;
  if (step.is_input()) return split_load_seconds(split, tile_extents_, step.labels, size, rates);
  double positions = placements_[index].elements;
  for (const Label label : problem_.piece[step.left].labels) {
    if (!has(step.labels, label)) positions *= static_cast<double>(tile_extents_[label]);
  }
  const double flops = positions * (kind_of(problem_.work_type) == Kind::complex ? 8 : 2);
  const auto operand = [&](int child) {
    return ProductWork::Operand{&problem_.piece[child].labels, placements_[child].elements * size};
  };
  const ProductWork work{
      flops, types_[step.left], {operand(step.left), operand(step.right)}, written};
  return split_seconds(split, tile_extents_, work, rates);
}

SymmetricSplit Body::split_of(int value, const Diagonal& diagonal) const {
  SymmetricSplit split;
  if (!may_split(value)) return split;
  const auto is_looped = [&](Label label) { return loop_of_[label] >= 0; };
  const auto add_part = [&](LabelGroup group, const auto& is_left_out) {
    std::erase_if(group.labels, is_left_out);
    if (group.labels.size() > 1) split.groups.push_back(std::move(group));
  };
  for (const LabelGroup& group : problem_.piece[value].symmetry) {
    const bool moves = std::ranges::any_of(
        group.companions, [&](const auto& pair) { return std::ranges::any_of(pair, is_looped); });
    if (moves) continue;
    add_part(group, is_looped);
    for (const Labels& run : diagonal.runs)
      add_part(group, [&](Label label) { return !has(run, label); });
  }
  if (split.empty()) return split;

  Index narrowest = size_limit;
  for (const LabelGroup& group : split.groups)
    narrowest = std::min(narrowest, tile_extents_[group.labels[0]]);
  double least = seconds_with(value, split);
  while (narrowest >> (split.halvings + 1) >= least_split_extent) {
    ++split.halvings;
    const double now = seconds_with(value, split);
    if (now >= least_halving_gain * least) {
      --split.halvings;
      break;
    }
    least = now;
  }
  return split.halvings > 0 ? split : SymmetricSplit{};
}

// A large matrix product in deep tiles rounds no more often than in core. A wide total would only
// take the room of its tiles.
bool Body::is_deep_product(double tiles) const {
  const Value& result = problem_.piece.back();
  const double bytes = aligned_bytes(placements_.back().elements, problem_.work_type);
  if (result.right == no_value ||
      bytes <= cheap_tile_share * static_cast<double>(problem_.limits.memory))
    return false;
  const Labels& left = problem_.piece[result.left].labels;
  const Labels& right = problem_.piece[result.right].labels;
  const auto lacks_a_label = [&](const Labels& labels) {
    return !std::ranges::all_of(result.labels, [&](Label label) { return has(labels, label); });
  };
  return lacks_a_label(left) && lacks_a_label(right) &&
         volume_outside(result.left, result.labels) >= tiles * product_block_terms;
}

void Body::size_total(const Tiling& tiling) {
  const double terms = tiling.positions(tiling.output_loops, count_of(tiling.loops)) / parts_;
  total_type_ = sum_type(problem_.work_type, problem_.limits.widens_sums ? terms : 1);
  if (total_type_ != problem_.work_type && is_deep_product(terms)) total_type_ = problem_.work_type;
  total_bytes_ = total_type_ == problem_.work_type
                     ? 0
                     : aligned_bytes(placements_.back().elements, total_type_);
}

void Body::sink_large_values(double max_bytes) {
  for (int index = count_of(placements_) - 1; index >= 0; --index) {
    const Value& value = problem_.piece[index];
    for (const int child : {value.left, value.right}) {
      if (child == no_value || problem_.piece[child].is_input()) continue;
      if (placements_[child].slot_bytes > max_bytes || problem_.piece[child].is_sparse())
        placements_[child].depth = placements_[index].depth;
    }
  }
}

// All steps of a chain run as often as its top, and have only a chunk of their fibres at a time.
void Body::size_chains(const Tiling& tiling) {
  for (Chain& chain : chains_) {
    const int depth = placements_[chain.top()].depth;
    chain.arrange(tiling, depth);
    for (int tier = 0; chain.values()[tier] != chain.top(); ++tier) {
      Placement& placement = placements_[chain.values()[tier]];
      placement.depth = depth;
      placement.elements = chain.most_fibres(tier) * chain.row(tier);
      placement.slot_bytes = tier == 0 ? chain.chunk_bytes() + chain.kept_bytes()
                                       : aligned_bytes(placement.elements, placement.dtype);
    }
  }
}

// A consumer is never shallower than its operands, so sorting keeps a valid order of evaluation.
void Body::sort_by_depth(int loops) {
  depth_starts_.assign(loops + 2, 0);
  for (const Placement& placement : placements_) ++depth_starts_[placement.made_at() + 1];
  std::partial_sum(depth_starts_.begin(), depth_starts_.end(), depth_starts_.begin());
  for (int value = 0; value < count_of(placements_); ++value) {
    Placement& placement = placements_[value];
    placement.position = placement.first = depth_starts_[placement.made_at()]++;
    order_[placement.first] = value;
  }
}

// The chain is one operation, at the position of its top.
void Body::extend_lifetimes(const Chain& chain) {
  const int position = placements_[chain.top()].position;
  for (const int index : chain.values()) {
    if (index != chain.top()) placements_[index].first = placements_[index].last = position;
    const int factor = problem_.piece[index].right;
    if (factor != no_value) placements_[factor].last = std::max(placements_[factor].last, position);
  }
  if (chain.kept_bytes() == 0) return;
  Placement& trees = placements_[chain.values().front()];
  trees.first = depth_starts_[0];
  trees.last = count_of(placements_) - 1;
}

void Body::find_lifetimes() {
  const int end = count_of(placements_) - 1;
  const int first_in_loops = depth_starts_[0];
  for (int index = 0; index <= end; ++index) {
    const Value& value = problem_.piece[index];
    for (const int child : {value.left, value.right}) {
      if (child == no_value) continue;
      const bool hoisted = placements_[child].made_at() < placements_[index].depth;
      placements_[child].last = hoisted ? end : placements_[index].first;
    }
  }
  placements_[end].last = end;
  for (const Chain& chain : chains_) extend_lifetimes(chain);

  live_.assign(end + 2, 0);
  live_[0] += total_bytes_;
  live_[end + 1] -= total_bytes_;
  for (int index = 0; index <= end; ++index) {
    Placement& placement = placements_[index];
    // Slots in flight, and the sum in the result's buffer, outlive an iteration.
    if (placement.slots > 1 || (index == end && placement.depth > 0)) {
      placement.first = first_in_loops;
      placement.last = end;
    }
    live_[placement.first] += placement.slot_bytes * placement.slots;
    live_[placement.last + 1] -= placement.slot_bytes * placement.slots;
  }
  std::partial_sum(live_.begin(), live_.end(), live_.begin());
  peak_bytes_ = std::ranges::max(live_);
}

}  // namespace einfold
