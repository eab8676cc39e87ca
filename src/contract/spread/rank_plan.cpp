#include "contract/spread/rank_plan.h"

#include "base/errors.h"
#include "contract/spread/cell_symmetry.h"
#include "machine/sparse_room.h"
#include "runtime/allowance.h"
#include "runtime/message_buffers.h"
#include "runtime/shared_part.h"

namespace einfold {
namespace {

// Messages of 4 MiB reach a network's full rate. A buffer takes at most budget / message_parts.
constexpr Index most_message_bytes = 4 * MiB;
constexpr Index message_parts = 16;

// Intermediates beyond budget / intermediate_parts go to the scratch folder. After the buffers for
// messages and for cells, over budget / cell_parts is left for a cell's own program.
constexpr Index intermediate_parts = 3;
constexpr Index cell_parts = 4;

constexpr Index most_starved_rounds = 64;

// Cells differ only by the rounding of their edges, so a rank's first cells represent the rest.
constexpr Index sampled_waves = 1024;

[[noreturn]] void refuse_beside_messages(Tier tier, Index given, Index needed) {
  throw Shortage(
      tier,
      concat("the job does not fit ", option_of(tier), " ", format_bytes(given),
             ", with the buffers for messages.\n  Use ", option_of(tier), " ", needed, " or more."),
      needed, given);
}

Home with_unit_stride(Home home) {
  home.strides.insert(home.strides.begin(), 0);
  return home;
}

// The scratch that a rank takes to write this box of a shared file.
double scratch_for_pages(const SpreadJob& job, const Home& home, const Box& box) {
  if (job.ranks == 1) return 0;
  return static_cast<double>(SharedPart::scratch_bytes({box, {}, home.dtype, home.strides}));
}

Index message_bytes_for(const SpreadJob& job, const Spread& spread, const RankSetup& setup) {
  Index bytes = std::min(most_message_bytes, setup.machine.host_budget / message_parts);
  bytes = std::min(bytes, static_cast<Index>(buffer_allowance(job).usual / 4));
  if (setup.demand.operand_gpu && !setup.machine.is_cpu()) {
    bytes = std::min(bytes, setup.machine.device_budget / message_parts);
  }
  const bool has_blocks =
      std::ranges::count(job.operands, Layout::blocks, &Distribution::layout) > 0;
  const bool only_output_moves = !has_blocks && !job.durable && spread.cuts.empty();
  if (only_output_moves && job.output.layout == Layout::copies) {
    bytes = std::min(bytes, 16 * std::min(job.output.box_of(0, job.extents()).volume(), MiB));
  }
  return round_up(std::max<Index>(bytes, 1), 16);
}

// `numbers` has the cell's own number for each label of the whole job.
void give_symmetry(Job& cell, CellSymmetry symmetry, const Labels& numbers) {
  cell.symmetries = std::move(symmetry.inputs);
  for (size_t i = 0; i < symmetry.axes.size(); ++i) {
    for (Label& label : symmetry.axes[i]) label = label == no_label ? no_label : numbers[label];
    cell.expression.inputs[i].axes = std::move(symmetry.axes[i]);
  }
}

void keep_uncut_groups(PackedLayout& layout, const SpreadJob& job, const Shape& cell,
                       const Labels& numbers) {
  layout.groups = uncut_groups(job, std::move(layout.groups), cell);
  for (LabelGroup& group : layout.groups) {
    for (Label& label : group.labels) label = numbers[label];
  }
  layout.exchanges_groups = layout.exchanges_groups && layout.groups.size() == 2;
}

}  // namespace

RankPlan::RankPlan(const SpreadJob& job, const Spread& spread, RankSetup setup)
    : job_(job),
      spread_(spread),
      setup_(std::move(setup)),
      extents_(job.extents()),
      message_bytes_(message_bytes_for(job, spread, setup_)),
      output_(with_unit_stride(job.job.output)),
      plans_(spread.phases.size()) {
  for (const Home& home : job.job.operands) homes_.push_back(with_unit_stride(home));
  place_results();
  for (int phase = 0; phase < count_of(spread.phases); ++phase) plan_phase(phase);
  if (!spread.ends_in_output) plan_finish();
  if (!usage_.devices.empty()) return;
  for (const DeviceId device : setup_.machine.devices) usage_.devices.push_back(device.name());
}

Index RankPlan::slot_bytes(int phase, const Distribution& distribution) const {
  const Shape cell = spread_.phases[phase].grid.largest_cell(extents_);
  return checked_volume(project(cell, distribution.labels), size_of(distribution.dtype), "a cell");
}

void RankPlan::place_results() {
  const Machine& machine = setup_.machine;
  const auto messages = static_cast<double>(MessageBuffers::buffer_count * message_bytes_);
  Figures live{.peak_device_bytes = gpu() ? messages : 0, .peak_host_bytes = messages};
  const Index entries = sparse_room(machine);
  live.hold(DeviceId{}, entries);
  std::vector<Index> bytes(homes_.size());  // held by each tensor until it has been read
  const auto charge = [&](const Home& home, Index amount) {
    (home.is_file() ? live.scratch_bytes : live.peak_host_bytes) += static_cast<double>(amount);
  };
  const auto place = [&](const Distribution& distribution) {
    const Shape shape = distribution.box_of(setup_.rank, extents_).extents;
    const bool is_own = distribution.layout != Layout::shared;
    bytes.push_back(is_own ? checked_volume(shape, size_of(distribution.dtype), "an intermediate")
                           : 0);
    const bool fits = static_cast<Index>(live.peak_host_bytes - messages) + bytes.back() <=
                      entries + ((machine.host_budget - entries) / intermediate_parts);
    homes_.emplace_back(DeviceId{is_own && fits ? Place::host : Place::file}, distribution.dtype,
                        -1, 0, c_order_strides(shape));
    charge(homes_.back(), bytes.back());
  };
  for (int number = 0; number < count_of(spread_.phases); ++number) {
    const Phase& phase = spread_.phases[number];
    if (spread_.ends_in_output && &phase == &spread_.phases.back()) {
      homes_.push_back(output_);
    } else {
      place(phase.target);
    }
    targets_.push_back(homes_.back());
    Index buffers = phase.result_slots() * slot_bytes(number, phase.target);
    for (int i = 0; i < count_of(phase.inputs); ++i) {
      if (phase.input_slots[i] == 0) continue;
      buffers += phase.input_slots[i] * slot_bytes(number, spread_.tensors[phase.inputs[i]]);
    }
    held_.push_back(live);
    held_.back().peak_host_bytes += static_cast<double>(buffers);
    for (const int input : phase.inputs) charge(homes_[input], -bytes[input]);
    if (!job_.durable) continue;
    charge(homes_.back(), -bytes.back());
    homes_.pop_back();
    bytes.pop_back();
    place(spread_.tensors[homes_.size()]);
  }
  if (spread_.phases.empty()) place(spread_.tensors.back());
  held_.push_back(live);
  for (const Figures& held : held_) usage_.Figures::add(held);

  const auto scratch = static_cast<Index>(usage_.scratch_bytes);
  if (scratch <= job_.machine.scratch_budget) return;
  throw Shortage(
      Tier::host,
      concat(
          "the job does not fit --host-memory ", format_bytes(machine.host_budget), ": ",
          format_bytes(scratch), " of intermediates would go to ", machine.scratch, ", where ",
          format_bytes(job_.machine.scratch_budget),
          " are free.\n  Use more ranks, a larger budget, or a --scratch folder with more room."),
      std::min(scratch, size_limit / intermediate_parts) * intermediate_parts, machine.host_budget);
}

std::shared_ptr<const Schedule> RankPlan::plan_local(const std::vector<Side>& inputs,
                                                     const Side& output, const Shape& extents,
                                                     Tree tree, int phase) const {
  const bool is_cell = phase < count_of(spread_.phases);
  Job local{.expression = {},
            .work_type = job_.job.work_type,
            .allow_tf32 = job_.job.allow_tf32,
            .keeps_operand_types = job_.job.keeps_operand_types};
  std::vector<Label> numbers(extents.size(), no_label);
  const auto add = [&](const Side& side, Term& term) {
    Home home = side.home;
    home.storage = count_of(local.operands);
    home.offset = 0;
    home.strides.clear();
    for (int axis = 0; axis < count_of(side.labels); ++axis) {
      const Label label = side.labels[axis];
      if (extents[label] == 1) continue;
      if (numbers[label] == no_label) {
        numbers[label] = count_of(local.expression.extents);
        local.expression.extents.push_back(extents[label]);
        local.expression.names.push_back(job_.job.expression.names[label]);
      }
      term.labels.push_back(numbers[label]);
      home.strides.push_back(side.home.strides[axis]);
    }
    term.axes = term.labels;
    if (home.packing) keep_uncut_groups(*home.packing, job_, extents, numbers);
    return home;
  };
  for (const Side& input : inputs) {
    local.operands.push_back(add(input, local.expression.inputs.emplace_back()));
  }
  local.output = add(output, local.expression.output);
  const auto renumber = [&](Labels labels) {
    for (Label& label : labels) label = numbers[label];
    std::erase(labels, no_label);
    return labels;
  };
  for (int i = 0; is_cell && i < count_of(inputs); ++i) {
    const std::vector<Sparsity>& all = job_.job.sparse;
    const auto whole = std::ranges::find(all, spread_.phases[phase].inputs[i], &Sparsity::operand);
    if (whole == all.end()) continue;
    Sparsity part = whole->in_box(extents_, extents);
    part.operand = i;
    part.labels = renumber(part.labels);
    for (Sparsity::Count& count : part.counts) count.labels = renumber(count.labels);
    if (!part.labels.empty()) local.sparse.push_back(std::move(part));
  }
  if (is_cell) {
    give_symmetry(local,
                  symmetry_in_cell(job_, spread_.tensors, spread_.phases[phase].inputs, extents),
                  numbers);
  }
  tree.sliced = renumber(tree.sliced);
  local.keeps_slices = is_cell && job_.job.keeps_slices;
  if (is_cell) local.given_slices = renumber(job_.job.given_slices);
  if (is_cell) local.slice_range = job_.job.slice_range;
  return plan_in_what_is_left(std::move(local), std::move(tree), phase);
}

std::shared_ptr<const Schedule> RankPlan::plan_in_what_is_left(Job local, Tree tree,
                                                               int phase) const {
  const bool is_cell = phase < count_of(spread_.phases);
  const Machine& machine = setup_.machine;
  const auto held = static_cast<Index>(held_[phase].peak_host_bytes);
  Settings settings = setup_.settings;
  settings.strip_exponent = settings.strip_exponent && is_cell;
  // The tree is given, and at most needs more slices.
  settings.search = {std::nullopt, 1, settings.search.seed, std::nullopt};
  settings.host_memory = {.bytes = std::max<Index>(machine.host_budget - held, 0)};
  if (gpu() && !machine.is_cpu()) {
    settings.device_memories.clear();
    settings.device_memory = {.bytes = machine.device_budget -
                                       (MessageBuffers::buffer_count * message_bytes_)};
  }
  Demand demand = setup_.demand;
  demand.unallocated_result = 0;
  demand.sparse_bytes = 0;  // which are among the held ones
  try {
    return std::make_shared<const Schedule>(
        plan_job(std::move(local), {settings, demand, std::move(tree), {}}));
  } catch (const Shortage& shortage) {
    // shortage.needed() leaves out the memory that the rank holds besides the cell.
    const Index least = std::min(shortage.needed(), size_limit / cell_parts);
    if (shortage.tier != Tier::device) {
      refuse_beside_messages(Tier::host, machine.host_budget,
                             std::max(cell_parts * least, held + least));
    }
    if (!gpu()) throw;
    refuse_beside_messages(Tier::device, machine.device_budget, 2 * least);
  }
}

std::shared_ptr<const Schedule> RankPlan::cell_plan(int phase, const Box& cell) const {
  if (const auto found = plans_[phase].find(cell.extents); found != plans_[phase].end()) {
    return found->second;
  }
  const Phase& work = spread_.phases[phase];
  const auto side = [&](const Distribution& distribution, Home home, bool is_buffered) {
    if (is_buffered) {
      home.where = {};
      home.store_chunks.reset();
      home.packing.reset();
      home.strides = c_order_strides(project(cell, distribution.labels).extents);
    }
    return Side{distribution.labels, std::move(home)};
  };
  std::vector<Side> inputs;
  inputs.reserve(work.inputs.size());
  for (int i = 0; i < count_of(work.inputs); ++i) {
    const int tensor = work.inputs[i];
    inputs.push_back(side(spread_.tensors[tensor], homes_[tensor], work.input_slots[i] > 0));
  }
  Side output = side(work.target, targets_[phase], !work.writes_target);
  if (work.cells_add()) output.home.update = Update::added;
  return plan_local(inputs, output, cell.extents, work.tree, phase);
}

void RankPlan::count(const std::shared_ptr<const Schedule>& plan, int phase, double times) {
  Usage cell = planned_usage(*plan);
  cell.hold(held_[phase]);
  usage_.add(cell, times);
  if (times * cell.flops > costliest_flops_) costliest_ = plan;
  costliest_flops_ = std::max(costliest_flops_, times * cell.flops);
}

void RankPlan::plan_phase(int phase) {
  const Phase& work = spread_.phases[phase];
  const Grid& grid = work.grid;
  // Refuse a tiny, probably mistyped budget: the cells would be so many that the run seems to hang.
  if (const Index budget = setup_.machine.host_budget;
      budget < least_tiled_bytes && grid.rounds() > most_starved_rounds) {
    refuse_beside_messages(Tier::host, budget, cell_parts * least_tiled_bytes);
  }
  usage_.estimated_seconds += work.network_seconds;
  usage_.bytes_sent += work.bytes_sent;
  if (work.target.layout == Layout::shared) {
    // A cell is delivered while the next one runs.
    const Box box = Box::whole(project(grid.largest_cell(extents_), work.target.labels));
    held_[phase].scratch_bytes +=
        (grid.waves() > 1 ? 2 : 1) * scratch_for_pages(job_, targets_[phase], box);
    usage_.Figures::add(held_[phase]);
  }
  if (setup_.rank >= std::min<Index>(grid.active, grid.cells())) return;
  const Index own = ceil_div(grid.cells() - setup_.rank, grid.active);
  const Index sampled = std::min(own, sampled_waves);
  std::map<Shape, double> counts;
  for (Index wave = 0; wave < sampled; ++wave) {
    const Box cell = grid.cell((wave * grid.active) + setup_.rank, extents_);
    if (!cell.empty())
      counts[cell.extents] += static_cast<double>(own) / static_cast<double>(sampled);
  }
  // A cell's program is costed for all the slices.
  const std::optional<SliceRange>& range = job_.job.slice_range;
  const auto slices = static_cast<double>(range ? range->output_slices * range->summed_slices : 1);
  for (const auto& [extents, times] : counts) {
    const auto plan = cell_plan(phase, Box::whole(extents));
    plans_[phase][extents] = plan;
    count(plan, phase, times * static_cast<double>(extents.back()) / slices);
  }
}

void RankPlan::plan_finish() {
  const Distribution& last = spread_.tensors.back();
  const Distribution& output = job_.output;
  finished_box_ = (output.layout == Layout::shared ? last : output).box_of(setup_.rank, extents_);
  if (output.layout == Layout::shared && last.layout == Layout::shared) {
    finished_box_ = default_block(finished_box_.extents, setup_.rank, job_.ranks);
  }
  if (finished_box_.empty()) return;
  Shape extents = extents_;
  for (int axis = 0; axis < count_of(last.labels); ++axis) {
    extents[last.labels[axis]] = finished_box_.extents[axis];
  }
  const int phase = count_of(spread_.phases);
  if (output.layout == Layout::shared)
    held_[phase].scratch_bytes += scratch_for_pages(job_, output_, finished_box_);
  finish_ =
      plan_local({{last.labels, homes_.back()}}, {output.labels, output_}, extents, {}, phase);
  count(finish_, phase, 1);
}

}  // namespace einfold
