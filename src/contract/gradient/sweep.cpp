#include "contract/gradient/sweep.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "contract/schedule/arena.h"
#include "contract/schedule/layout.h"
#include "contract/schedule/lower.h"
#include "device/gpu/route.h"

namespace einfold::gradient {
namespace {

// Single precision loses little in a sum of this many terms. Longer sums go on in double precision.
constexpr double most_narrow_terms = 1024;

// Starting threads and adding the devices' sums through the host takes about this long.
constexpr double wave_seconds = 1e-3;

// The tape leaves one part in this many for the kernels' workspaces and for gaps.
constexpr Index spare_share = 8;

// Steps on larger buffers fill a GPU by themselves. Smaller buffers are kept apart while that takes
// no more than the cache keeps between calls.
constexpr Index most_apart_bytes = 64 * MiB;
constexpr Index most_apart_total = 512 * MiB;

Index aligned(double bytes) {
  const auto alignment = buffer_alignment(bytes);
  return round_up(static_cast<Index>(std::min<double>(bytes, size_limit)), alignment);
}

DType widened(DType dtype) {
  if (dtype == DType::float32) return DType::float64;
  return dtype == DType::complex64 ? DType::complex128 : dtype;
}

class SweepCompiler {
 public:
  SweepCompiler(const Setting& setting, const Nest& nest)
      : task_(setting.task),
        machine_(setting.machine),
        ranks_(setting.ranks),
        loops_(nest.tiling.loops),
        tile_(task_.job),
        dtype_(task_.job.work_type),
        working_(Allowance(machine_).working),
        sweep_{.nest = nest} {
    form_.label_depths.resize(tile_.expression.extents.size());
    for (int i = 0; i < count_of(loops_); ++i) {
      form_.label_depths[loops_[i].label] = i + 1;
      tile_.expression.extents[loops_[i].label] = loops_[i].block;
    }
    const double share = std::ceil(nest.tiling.iterations() / ranks_);
    sweep_.devices = static_cast<int>(std::min<double>(machine_.device_count(), share));
    place_copies();
  }

  NestCost cost() {
    if (fixed_bytes_ >= working_) return {.has_room = false};
    make_graph(whole_piece_unarranged(tile_, sweep_.nest.tree, false));
    NestCost cost{.least_seconds = fixed_seconds_};
    for (const NodeCost& each : costs_) cost.least_seconds += each.seconds;
    if (const auto tape = record_tape(graph_, costs_, count_of(loops_), tape_room()))
      cost.seconds = fixed_seconds_ + tape->seconds;
    return cost;
  }

  std::optional<Sweep> compile() {
    if (fixed_bytes_ >= working_) return std::nullopt;
    make_graph(whole_piece(tile_, sweep_.nest.tree, false));
    for (Index room = tape_room();; room -= ceil_div(room, 2 * spare_share)) {
      const std::optional<Tape> tape = record_tape(graph_, costs_, count_of(loops_), room);
      if (!tape) return std::nullopt;
      sweep_.seconds = fixed_seconds_ + tape->seconds;
      offsets_.resize(tape->buffers.size());
      choose_apart(*tape);
      if (!place_buffers(*tape)) continue;
      lower(*tape);
      return std::move(sweep_);
    }
  }

 private:
  int inputs() const { return count_of(task_.layouts.inputs); }
  int arena_base() const { return inputs() + count_of(task_.layouts.results); }
  Index tape_room() const { return (working_ - fixed_bytes_) / spare_share * (spare_share - 1); }

  bool is_addressable(const Tensor& tensor) const {
    return sweep_.devices == 1 && !tensor.backing &&
           location_of(tensor) == machine_.devices.front();
  }

  std::optional<Index> reserve(double elements, DType dtype) {
    const double bytes = elements * static_cast<double>(size_of(dtype));
    const Index offset = round_up(fixed_bytes_, buffer_alignment(bytes));
    fixed_bytes_ = std::min(offset + aligned(bytes), size_limit);
    fixed_seconds_ += bytes / machine_.rates.link_bandwidth;
    return offset;
  }

  void place_copies() {
    const auto& [given, results, parts] = task_.layouts;
    for (int i = 0; i < inputs(); ++i) {
      const bool is_copied = !is_addressable(given[i]);
      const double elements = task_.job.expression.volume(task_.term_of(i).labels);
      sweep_.copies.push_back(is_copied ? reserve(elements, dtype_) : std::nullopt);
      auto& steps = form_.conversions.emplace_back();
      if (!is_copied && given[i].dtype != dtype_) steps.push_back(EINFOLD_CONVERT);
      if (task_.conjugates(given[i], given[i].conjugated)) steps.push_back(EINFOLD_CONJUGATE);
    }
    const double iterations = sweep_.nest.tiling.iterations();
    const bool loses_digits = widened(dtype_) != dtype_ && iterations > most_narrow_terms;
    const bool has_waves = loses_digits || sweep_.devices > 1 || ranks_ > 1 || machine_.durable;
    sweep_.sums.begin = fixed_bytes_ = round_up(fixed_bytes_, workspace_alignment);
    for (const Tensor& result : results) {
      const bool is_copied = has_waves || !is_addressable(result) || result.dtype != dtype_;
      const auto elements = static_cast<double>(checked_volume(result.shape, 1, "a result"));
      sweep_.copies.push_back(is_copied ? reserve(elements, dtype_) : std::nullopt);
    }
    sweep_.sums.end = fixed_bytes_;
    if (has_waves) {
      sweep_.total_type = widened(dtype_);
      const Index elements = (sweep_.sums.end - sweep_.sums.begin) / size_of(dtype_);
      sweep_.totals = reserve(static_cast<double>(elements), sweep_.total_type);
      fixed_seconds_ += wave_seconds;
    }
    if (loses_digits)
      sweep_.longest_wave = static_cast<Index>(std::max(most_narrow_terms, std::sqrt(iterations)));
    fixed_bytes_ = round_up(fixed_bytes_, workspace_alignment);

    // A result whose parts are all conjugated is conjugated once, when it is complete.
    conjugates_result_.assign(results.size(), true);
    for (const Part& part : parts) {
      if (!part.conjugated) conjugates_result_[part.result] = false;
    }
    for (const Part& part : parts)
      form_.conjugates.push_back(part.conjugated && !conjugates_result_[part.result]);
  }

  double bytes_of(int node) const { return node == none ? 0 : tile_.bytes_of(graph_[node].labels); }

  double step_seconds(int node) const {
    const Node& step = graph_[node];
    if (!step.operation) return 0;
    const double flops = tile_.expression.volume(labels_in_step(graph_, step)) *
                         flops_per_position(*step.operation, dtype_);
    const double bytes = bytes_of(step.reads[0]) + bytes_of(step.reads[1]) + bytes_of(node);
    return machine_.rates.step_seconds(flops, bytes, dtype_);
  }

  void make_graph(const Piece& whole) {
    for (const Value& value : whole)
      form_.is_hoisted.push_back(tile_.bytes_of(value.labels) <=
                                 sweep_.nest.tiling.max_hoisted_bytes);
    graph_ = reverse_of(task_, whole, form_);
    const double workers = ranks_ * sweep_.devices;
    for (int i = 0; i < count_of(graph_); ++i) {
      const double repeats = std::ceil(sweep_.nest.tiling.positions(0, graph_[i].depth) / workers);
      costs_.push_back({aligned(bytes_of(i)), repeats * step_seconds(i)});
    }
  }

  bool may_be_graph() const {
    return !machine_.is_cpu() && loops_.empty() && sweep_.seconds < brief_sweep_seconds;
  }

  // Buffers and workspaces that share no memory let the branches of a graph run at once. The
  // smallest get that, as far as the room that the tape leaves goes.
  void choose_apart(const Tape& tape) {
    apart_bytes_ = 0;
    if (!may_be_graph() || tape.recomputed > 0) return;
    std::vector<Index> sizes;
    std::ranges::transform(tape.buffers, std::back_inserter(sizes), &Tape::Buffer::bytes);
    for (const Tape::Entry& entry : tape.entries)
      sizes.push_back(workspace_for(launch_for(tape, entry).spec));
    std::ranges::sort(sizes);
    const Index spare =
        working_ - fixed_bytes_ - tape.peak_bytes - (sizes.empty() ? 0 : sizes.back());
    Index left = std::min(spare / 2, most_apart_total);
    apart_bytes_ = most_apart_bytes;
    for (const Index bytes : sizes) {
      left -= bytes;
      if (left < 0) apart_bytes_ = std::min(apart_bytes_, bytes - 1);
    }
  }

  std::optional<Index> place(Index bytes, Index alignment, int first, int last) {
    const bool throughout = bytes <= apart_bytes_;
    const std::optional<Index> offset =
        arena_->place(bytes, alignment, throughout ? 0 : first, throughout ? times_ - 1 : last,
                      working_ - fixed_bytes_);
    return offset ? std::optional(fixed_bytes_ + *offset) : std::nullopt;
  }

  bool place_buffers(const Tape& tape) {
    times_ = std::max(count_of(tape.entries), 1);
    arena_.emplace(times_);
    std::vector<int> order(tape.buffers.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int i) { return -tape.buffers[i].bytes; });
    return std::ranges::all_of(order, [&](int i) {
      const auto [bytes, first, last] = tape.buffers[i];
      const auto offset = place(bytes, buffer_alignment(static_cast<double>(bytes)), first, last);
      offsets_[i] = offset.value_or(0);
      return offset.has_value();
    });
  }

  Address address_of(int tensor) const {
    const std::optional<Index>& copy = sweep_.copies[tensor];
    return copy ? Address{arena_base(), *copy} : Address{tensor};
  }

  Shape result_strides(int result) const {
    const Tensor& tensor = task_.layouts.results[result];
    return sweep_.copies[inputs() + result] ? c_order_strides(tensor.shape) : tensor.strides;
  }

  // Tensors outside the buffers get one pseudo-byte each, which is enough to order their uses.
  static Span use_of(int tensor) { return {size_limit + tensor, size_limit + tensor + 1}; }

  // A moving window on an input or a result.
  void lay_out_whole(const Node& node, const Labels& labels, size_t role, Launch& launch) const {
    const Part* part = node.part == none ? nullptr : &task_.layouts.parts[node.part];
    const int tensor = part != nullptr ? inputs() + part->result : node.input;
    const Term& term = task_.term_of(part != nullptr ? part->input : node.input);
    Shape strides;
    DType dtype = dtype_;
    if (part != nullptr) {
      strides = term.label_strides(result_strides(part->result));
      launch.use.at(role) = use_of(tensor);
    } else if (sweep_.copies[tensor]) {
      for (const Axis& axis : copy_axes(task_, tensor)) strides.push_back(axis.c);
    } else {
      strides = term.label_strides(task_.layouts.inputs[tensor].strides);
      launch.spec.input_type = dtype = task_.layouts.inputs[tensor].dtype;
    }
    Window& window = launch.tensors.at(role);
    window.start = address_of(tensor);
    for (size_t i = 0; i < strides.size(); ++i) {
      const Label label = term.labels[i];
      axis_of(label, labels, launch).*roles.at(role) = strides[i];
      if (const int loop = form_.label_depths[label] - 1; loop >= 0)
        window.moves.emplace_back(loop, strides[i] * loops_[loop].block * size_of(dtype));
    }
  }

  static Axis& axis_of(Label label, const Labels& labels, Launch& launch) {
    return launch.spec.axes[std::ranges::find(labels, label) - labels.begin()];
  }

  Launch launch_for(const Tape& tape, const Tape::Entry& entry) const {
    const Node& step = graph_[entry.node];
    const Labels labels = entry.zeroes ? step.labels : labels_in_step(graph_, step);
    Launch launch{{entry.zeroes ? EINFOLD_ZERO : step.operation.value_or(EINFOLD_ZERO),
                   dtype_,
                   dtype_,
                   {},
                   0,
                   machine_.threads,
                   tile_.allow_tf32}};
    for (const Label label : labels) {
      const int loop = form_.label_depths[label] - 1;
      if (loop >= 0 && loops_[loop].extent % loops_[loop].block != 0)
        launch.uneven.emplace_back(count_of(launch.spec.axes), loop);
      launch.spec.axes.push_back({tile_.expression.extents[label], 0, 0, 0});
    }
    const std::array nodes{step.reads[0], step.reads[1], entry.node};
    for (size_t role = entry.zeroes ? 2 : 0; role < nodes.size(); ++role) {
      if (nodes.at(role) == none) continue;
      const Node& node = graph_[nodes.at(role)];
      const int buffer = entry.buffers.at(role);
      if (buffer == none) {
        lay_out_whole(node, labels, role, launch);
        continue;
      }
      Index stride = 1;
      for (const Label label : std::views::reverse(node.labels)) {
        axis_of(label, labels, launch).*roles.at(role) = stride;
        stride *= tile_.expression.extents[label];
      }
      launch.tensors.at(role).start = {arena_base(), offsets_[buffer]};
      launch.use.at(role) = {offsets_[buffer], offsets_[buffer] + tape.buffers[buffer].bytes};
    }
    launch.accumulates = !entry.zeroes && step.sum_depth < step.depth;
    launch.seconds = entry.zeroes ? 0 : step_seconds(entry.node);
    return launch;
  }

  // On all of one result, in place.
  void add_pass(einfold_operation operation, int result) {
    Launch launch{{operation, dtype_, dtype_, {}, 0, machine_.threads}};
    const Shape& shape = task_.layouts.results[result].shape;
    const Shape strides = result_strides(result);
    const bool reads = operation != EINFOLD_ZERO;
    for (size_t axis = shape.size(); axis-- > 0;)
      launch.spec.axes.push_back({shape[axis], reads ? strides[axis] : 0, 0, strides[axis]});
    launch.tensors[2].start = address_of(inputs() + result);
    if (reads) launch.tensors[0] = launch.tensors[2];
    launch.use[2] = use_of(inputs() + result);
    sweep_.launches.push_back(std::move(launch));
  }

  Index workspace_for(KernelSpec spec) const {
    spec.axes = simplify(spec.axes);
    return std::max(wanted_workspace(machine_.devices.front().place, spec),
                    may_emulate(machine_, dtype_) ? gpu::wanted_emulation_workspace(spec) : 0);
  }

  void add_workspace(int time, Launch& launch) {
    Index bytes = workspace_for(launch.spec);
    for (; bytes > 0; bytes = round_down(bytes - ceil_div(bytes, 4), workspace_alignment)) {
      const std::optional<Index> offset = place(bytes, workspace_alignment, time, time);
      if (!offset) continue;
      launch.spec.workspace_bytes = bytes;
      launch.workspace_offset = *offset;
      launch.use.back() = {*offset, *offset + bytes};
      return;
    }
  }

  double flops_of(const Node& step) const {
    const Labels labels = labels_in_step(graph_, step);
    double positions = task_.job.expression.volume(labels);
    for (const Loop& loop : std::span(loops_).first(step.depth))
      positions *= has(labels, loop.label) ? 1 : static_cast<double>(loop.count());
    return positions * flops_per_position(step.operation.value_or(EINFOLD_ZERO), dtype_);
  }

  void lower(const Tape& tape) {
    const auto& [given, results, parts] = task_.layouts;
    // Loops add to a result, and a diagonal leaves most of it untouched.
    std::vector<bool> is_begun(results.size(), !loops_.empty());
    for (const Part& part : parts) {
      const Term& term = task_.term_of(part.input);
      if (std::ranges::count(term.axes, no_label) + count_of(term.labels) < count_of(term.axes))
        is_begun[part.result] = true;
    }
    for (int result = 0; result < count_of(results); ++result) {
      if (is_begun[result]) add_pass(EINFOLD_ZERO, result);
    }
    const int first = count_of(sweep_.launches);
    for (int time = 0; time < count_of(tape.entries); ++time) {
      const Tape::Entry& entry = tape.entries[time];
      const Node& step = graph_[entry.node];
      Launch launch = launch_for(tape, entry);
      if (step.part != none) {
        launch.accumulates = is_begun[parts[step.part].result];
        is_begun[parts[step.part].result] = true;
      }
      if (!entry.zeroes) sweep_.flops += flops_of(step);
      add_workspace(time, launch);
      sweep_.launches.push_back(std::move(launch));
    }
    for (int result = 0; result < count_of(results); ++result) {
      if (conjugates_result_[result]) add_pass(EINFOLD_CONJUGATE, result);
    }
    for (const Span& range : tape.ranges)
      sweep_.ranges.push_back({first + range.begin, first + range.end});
    sweep_.ranges.front() = {0, std::ssize(sweep_.launches)};
    sweep_.recomputed = tape.recomputed;
    sweep_.arena_bytes = fixed_bytes_ + arena_->size();
  }

  static constexpr std::array<StrideOf, 3> roles{&Axis::a, &Axis::b, &Axis::c};

  const Task& task_;
  const Machine& machine_;
  int ranks_;
  const std::vector<Loop>& loops_;
  Job tile_;  // with the extents of one block
  DType dtype_;
  Index working_;
  Sweep sweep_;

  Index fixed_bytes_ = 0;  // of the copies and the totals, which the buffers follow
  double fixed_seconds_ = 0;
  std::vector<bool> conjugates_result_;
  GraphForm form_;
  Graph graph_;
  std::vector<NodeCost> costs_;

  int times_ = 0;
  Index apart_bytes_ = 0;  // a buffer of up to this size shares its memory with no other
  std::optional<ArenaLayout> arena_;
  std::vector<Index> offsets_;  // of the tape's buffers
};

}  // namespace

NestCost cost_of(const Setting& setting, const Nest& nest) {
  return SweepCompiler(setting, nest).cost();
}

std::optional<Sweep> compile_sweep(const Setting& setting, const Nest& nest) {
  return SweepCompiler(setting, nest).compile();
}

Axes copy_axes(const Task& task, int input) {
  const Term& term = task.term_of(input);
  const Shape strides = term.label_strides(task.layouts.inputs[input].strides);
  Axes axes;
  for (size_t i = 0; i < strides.size(); ++i)
    axes.push_back({task.job.expression.extents[term.labels[i]], strides[i], 0, 0});
  std::vector<int> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, {}, [&](int i) { return strides[i] == 0 ? size_limit : std::abs(strides[i]); });
  Index dense = 1;
  for (const int i : order) axes[i].c = std::exchange(dense, dense * axes[i].extent);
  return axes;
}

}  // namespace einfold::gradient
