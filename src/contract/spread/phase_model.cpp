#include "contract/spread/phase_model.h"

#include <cmath>
#include <ranges>

#include "contract/schedule/cost.h"
#include "contract/schedule/sparse_job.h"
#include "contract/spread/cell_symmetry.h"
#include "runtime/fragments.h"

namespace einfold {
namespace {

// For each rank: a 100 Gb/s link, and the time for one wave's roll calls and exchange of box lists.
// Both figures are assumed, not measured.
constexpr double network_bandwidth = 12e9;
constexpr double wave_latency = 3e-5;  // for each doubling of the ranks

// Bytes a second for copying a box in host memory, or for adding it to another.
constexpr double host_bandwidth = 1e10;

// Messages take memory bandwidth and a core, so this much of their time is not hidden.
constexpr double overlap_loss = 0.25;

// The penalty for idle ranks, so that all ranks get work unless that is clearly slower.
constexpr double idle_penalty = 2e-3;

// A sum over many rounds gets a wide copy if it takes no more than this share of a rank's budget.
constexpr double wide_sum_share = 1.0 / 32;

// Only this many of a tree's costliest steps are modelled. The rest count as launches.
constexpr int most_steps = 256;
constexpr int most_sliced_candidates = 24;

// The largest share of a rank's box that lies on other ranks. Exactly 0 if all boxes are local.
double remote_share(const Distribution& distribution, const Grid& grid, const Shape& extents) {
  if (distribution.layout != Layout::blocks) return 0;
  if (!grid.is_aligned()) return 1;
  double largest = 0;
  for (int rank = 0; rank < grid.active; ++rank) {
    const Box box = project(grid.way(rank, extents), distribution.labels);
    if (distribution.blocks[rank].contains(box)) continue;
    const Index lacking = box.volume() - box.intersect(distribution.blocks[rank]).volume();
    largest = std::max(largest, static_cast<double>(lacking) / static_cast<double>(box.volume()));
  }
  return largest;
}

// The bytes of a cell's result that lie in pages of the file which other cells write too. They
// are held back in scratch, and then sent to the pages' owners.
double held_back(const SpreadJob& job, const Distribution& target, const Shape& cell,
                 const Shape& extents) {
  if (job.ranks == 1) return 0;
  auto run = static_cast<double>(size_of(target.dtype));
  for (const Label label : target.labels | std::views::reverse) {
    run *= static_cast<double>(cell[label]);
    if (cell[label] < extents[label]) break;
  }
  return std::min(1.0, Fragments::page_bytes / run) * target.bytes_in(cell);
}

bool moves_between_waves(const Grid& grid, Label label) {
  const Cut* cut = grid.find(label);
  return grid.waves() > 1 && cut != nullptr && (cut->rounds > 1 || !grid.is_aligned());
}

// A cell's program adds to its output through beta, in the work type, and never in bool.
bool cells_can_add(const SpreadJob& job, DType sum) {
  return !job.durable && !job.strips_exponent && sum == job.job.work_type && sum != DType::boolean;
}

double streaming_seconds(const Machine& machine, const Distribution& distribution, double bytes,
                         bool in_file) {
  const bool crosses_link = !machine.is_cpu() && !distribution.on_gpu;
  return (in_file ? bytes / machine.rates.file_bandwidth : 0) +
         (crosses_link ? bytes / machine.rates.link_bandwidth / machine.device_count() : 0);
}

}  // namespace

PhaseModel::PhaseModel(const SpreadJob& job, std::span<const Distribution> tensors,
                       const Phase& phase, Labels labels, const Distribution* output)
    : job_(job),
      extents_(job.extents()),
      tensors_(tensors),
      input_places_(phase.inputs),
      labels_(std::move(labels)),
      output_(output),
      tree_(phase.tree) {
  for (const int input : phase.inputs) inputs_.push_back(&tensors[input]);
  for (const Sparsity& sparsity : job.sparse) {
    const auto input = std::ranges::find(phase.inputs, sparsity.operand);
    if (input != phase.inputs.end())
      sparse_.emplace_back(sparsity).operand = static_cast<int>(input - phase.inputs.begin());
  }
  choose_steps(phase);
  if (job.job.slice_range) candidates_.push_back(job.slice_label());
  add_labels(
      candidates_,
      std::span(tree_.sliced).first(std::min(count_of(tree_.sliced), most_sliced_candidates)));
  add_labels(candidates_, labels_);
  for (const Distribution* input : inputs_) {
    if (input->layout == Layout::blocks) add_labels(candidates_, input->labels);
  }
  add_labels(candidates_, steps_.front().all);
  // A range of slices is numbered over the whole extents of the caller's sliced labels.
  if (job.job.slice_range) {
    std::erase_if(candidates_, [&](Label label) { return has(job.job.given_slices, label); });
  }
}

void PhaseModel::choose_steps(const Phase& phase) {
  Expression piece{{}, {labels_, {}}, extents_, {}};
  for (const Distribution* input : inputs_) piece.inputs.push_back({input->labels, {}});
  LabelTracker tracker(piece);
  for (const auto& [left, right] : phase.tree.pairs) {
    steps_.push_back({tracker.step_labels(left, right), tracker.labels(left), tracker.labels(right),
                      tracker.result_labels(left, right)});
    tracker.consume(left, right);
  }
  // Each input is read whole, also where a label of it is summed before any pair.
  for (const Distribution* input : inputs_) {
    if (phase.tree.pairs.empty() || inputs_.size() <= 8) {
      steps_.push_back({input->labels, input->labels, {}, {}});
    }
  }
  Shape slice = extents_;
  for (const Label label : tree_.sliced) slice[label] = 1;
  std::ranges::stable_sort(steps_, std::greater{},
                           [&](const Step& step) { return volume_in(slice, step.all); });
  other_steps_ = std::max(count_of(steps_) - most_steps, 0);
  steps_.resize(steps_.size() - other_steps_);
}

double PhaseModel::structured_cell_seconds(const Shape& cell) const {
  const auto term_of = [&](Labels labels) {
    std::erase_if(labels, [&](Label label) { return cell[label] == 1; });
    return Term{std::move(labels), {}};
  };
  Job local{{{}, term_of(labels_), cell, {}}, job_.job.work_type};
  for (const Distribution* input : inputs_)
    local.expression.inputs.push_back(term_of(input->labels));
  for (const Sparsity& sparsity : sparse_) local.sparse.push_back(sparsity.in_box(extents_, cell));
  CellSymmetry symmetry = symmetry_in_cell(job_, tensors_, input_places_, cell);
  local.symmetries = std::move(symmetry.inputs);
  for (size_t i = 0; i < symmetry.axes.size(); ++i)
    local.expression.inputs[i].axes = symmetry.axes[i];
  const double share = static_cast<double>(cell[job_.slice_label()]) /
                       static_cast<double>(extents_[job_.slice_label()]);
  return price_of(structure_of(local, job_.machine.rates), tree_).seconds * share /
         job_.machine.device_count();
}

double PhaseModel::cell_seconds(Shape cell) const {
  if (!sparse_.empty() || (!job_.job.symmetries.empty() && tree_.sliced.empty()))
    return structured_cell_seconds(cell);
  const Job& job = job_.job;
  auto slices = static_cast<double>(cell[job_.slice_label()]);
  for (const Label label : tree_.sliced) {
    if (!job.slice_range || !has(job.given_slices, label)) {
      slices *= static_cast<double>(cell[label]);
    }
    cell[label] = 1;
  }
  const Rates& rates = job_.machine.rates;
  double seconds = other_steps_ / rates.launches;
  for (const Step& step : steps_) {
    const double elements =
        volume_in(cell, step.left) + volume_in(cell, step.right) + volume_in(cell, step.result);
    seconds += rates.step_seconds(
        flops_per_position(EINFOLD_PRODUCT, job.work_type) * volume_in(cell, step.all),
        elements * static_cast<double>(size_of(job.work_type)), job.work_type);
  }
  // Each cell repeats the work that is hoisted out of the slices, which is taken as half a slice.
  return seconds * (slices + (tree_.sliced.empty() ? 0 : 0.5)) / job_.machine.device_count();
}

bool PhaseModel::is_summed(const Grid& grid, bool over_ways) const {
  const auto sums = [&](const Cut& cut) {
    return !has(labels_, cut.label) && cut.ways() * (over_ways ? 1 : cut.rounds) > 1;
  };
  return std::ranges::any_of(grid.cuts, sums);
}

DType PhaseModel::sum_type_of(const Grid& grid, const Distribution& target) const {
  if (is_wide_) return sum_type(job_.job.work_type, *is_wide_ ? HUGE_VAL : 1);
  double terms = 1;
  for (const Cut& cut : grid.cuts)
    terms *= has(labels_, cut.label) ? 1 : static_cast<double>(cut.rounds);
  const double share =
      target.bytes_in(extents_) / (target.layout == Layout::copies ? 1 : job_.ranks);
  const bool is_small = share <= wide_sum_share * static_cast<double>(job_.machine.host_budget);
  return sum_type(job_.job.work_type, is_small ? terms : 1);
}

PhaseModel::Locality PhaseModel::locality(const Grid& grid) const {
  Locality found{{labels_, job_.job.work_type, Layout::blocks}, {}};
  if (output_ != nullptr && output_->layout != Layout::shared && !job_.durable) {
    found.target = *output_;
  } else {
    const bool follows = grid.is_aligned() && !is_summed(grid, true);
    const Shape shape = project(extents_, labels_);
    for (int rank = 0; rank < job_.ranks; ++rank) {
      Box block =
          follows ? Box::whole(Shape(shape.size())) : default_block(shape, rank, job_.ranks);
      if (follows && rank < grid.active) block = project(grid.way(rank, extents_), labels_);
      found.target.blocks.push_back(std::move(block));
    }
  }
  for (const Distribution* input : inputs_) {
    // A checkpoint may be resumed with other blocks, so reserve buffers as if all data were remote.
    const bool may_move = job_.durable && input->layout == Layout::blocks;
    found.remote.push_back(may_move ? 1 : remote_share(*input, grid, extents_));
  }
  found.remote.push_back(remote_share(found.target, grid, extents_));
  return found;
}

PhaseModel::Estimate PhaseModel::evaluate(const Grid& grid, const Locality& locality,
                                          Phase* phase) const {
  const Machine& machine = job_.machine;
  const Shape cell = grid.largest_cell(extents_);
  const auto waves = static_cast<double>(grid.waves());
  const auto moves = [&](Label label) { return moves_between_waves(grid, label); };
  Estimate estimate;
  double traffic = 0;  // these three are of one wave
  double copied = 0;
  double streaming = 0;
  for (int i = 0; i < count_of(inputs_); ++i) {
    if (std::ranges::count(sparse_, i, &Sparsity::operand) > 0) {
      if (phase != nullptr) phase->input_slots.push_back(0);
      continue;  // each rank has it, and the cell's seconds count its entries
    }
    const double bytes = inputs_[i]->bytes_in(cell);
    streaming +=
        streaming_seconds(machine, *inputs_[i], bytes, inputs_[i]->layout == Layout::shared);
    const bool changes = locality.remote[i] > 0 && std::ranges::any_of(inputs_[i]->labels, moves);
    const int slots = locality.remote[i] > 0 ? 1 + static_cast<int>(changes) : 0;
    if (phase != nullptr) phase->input_slots.push_back(slots);
    estimate.buffer_bytes += slots * bytes;
    estimate.pressure += slots == 0 ? 0 : bytes;
    traffic += locality.remote[i] * bytes / (changes ? 1 : waves);
    copied += slots == 0 ? 0 : 2 * bytes / (changes ? 1 : waves);
  }

  const Distribution& target = locality.target;
  // With --strip-exponent, every cell is rescaled and added, even if no two cells overlap.
  const bool summed = is_summed(grid, false) || job_.strips_exponent;
  const bool to_file = job_.durable || (output_ != nullptr && output_->layout == Layout::shared);
  const bool in_file = to_file && !summed && (job_.durable || !job_.output_waits);
  const DType total = sum_type_of(grid, target);
  const bool can_add = cells_can_add(job_, total);
  const bool writes_target = in_file || (locality.remote.back() == 0 && (!summed || can_add));
  const bool keeps_sum = summed && can_add && !writes_target && waves > 1 &&
                         std::ranges::none_of(labels_, moves) && grid.is_aligned();
  const double bytes = volume_in(cell, labels_) *
                       static_cast<double>(std::max(size_of(target.dtype), size_of(total)));
  const bool cells_add = summed && (writes_target || keeps_sum);
  streaming += streaming_seconds(machine, target, cells_add ? 2 * bytes : bytes, in_file);
  const double held = in_file ? held_back(job_, target, cell, extents_) : 0;
  streaming += held / machine.rates.file_bandwidth;
  traffic += held;
  if (cells_add && machine.is_cpu()) streaming += 3 * bytes / host_bandwidth;
  if (!writes_target) {
    const double deliveries = keeps_sum ? 1 / waves : 1;
    estimate.buffer_bytes += (waves > 1 && !keeps_sum ? 2 : 1) * bytes;
    estimate.pressure += bytes;
    traffic += deliveries * locality.remote.back() * bytes;
    copied += deliveries * (summed ? 3 : 2) * bytes;
  }
  const double whole = target.bytes_in(extents_);
  const double others = 1 - (1.0 / job_.ranks);
  const double last_traffic =
      target.layout == Layout::copies ? (summed ? 2 : 1) * whole * others : 0;
  double last_seconds = last_traffic / network_bandwidth;
  if (to_file && !in_file) last_seconds += whole / job_.ranks / machine.rates.file_bandwidth;

  const double arithmetic = cell_seconds(cell);
  const double work = machine.is_cpu() ? arithmetic + streaming : std::max(arithmetic, streaming);
  const double messages = (traffic / network_bandwidth) + (copied / host_bandwidth);
  const double latency = wave_latency * (1 + std::log2(job_.ranks));
  const double hidden = (1 - overlap_loss) * std::min(work, messages) * (waves - 1);
  const double exposed = (waves * (messages + latency)) - hidden + last_seconds;
  const double busy = std::min<double>(static_cast<double>(grid.cells()), grid.active) / job_.ranks;
  estimate.cell_seconds = work;
  estimate.score = (waves * work) + exposed + (idle_penalty * (1 - busy));
  if (phase == nullptr) return estimate;
  phase->grid = grid;
  phase->target = in_file ? Distribution{labels_, job_.job.work_type, Layout::shared} : target;
  phase->is_summed = summed;
  phase->sum_type = total;
  phase->writes_target = writes_target;
  phase->keeps_sum = keeps_sum;
  phase->seconds = estimate.score;
  phase->network_seconds = exposed;
  phase->bytes_sent = (waves * traffic * others) + last_traffic;
  return estimate;
}

std::vector<Grid> PhaseModel::natural_grids() const {
  std::vector<const Distribution*> holdings = inputs_;
  if (output_ != nullptr) holdings.push_back(output_);
  std::ranges::stable_sort(holdings, std::greater{}, [&](const Distribution* distribution) {
    return distribution->bytes_in(extents_);
  });
  std::vector<Grid> grids;
  for (const Distribution* distribution : holdings) {
    const std::optional<Cut> cut = distribution->as_cut(extents_);
    if (cut && has(candidates_, cut->label) && grids.size() < 4)
      grids.push_back({{*cut}, job_.ranks});
  }
  return grids;
}

}  // namespace einfold
