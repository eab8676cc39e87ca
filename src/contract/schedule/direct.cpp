#include "contract/schedule/direct.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "contract/schedule/arena.h"
#include "contract/schedule/compile.h"
#include "contract/schedule/lower.h"
#include "device/gpu/short_floats.h"
#include "machine/recent_machine.h"

namespace einfold {
namespace {

// With this many times the memory of all intermediates, a budget changes nothing in the lowering.
constexpr Index ample_factor = 4;

// The elements in one contiguous run of a tensor.
double run_in(const Axes& axes, StrideOf tensor) {
  for (Index run = 1;;) {
    const auto next =
        std::ranges::find_if(axes, [&](const Axis& axis) { return std::abs(axis.*tensor) == run; });
    if (next == axes.end()) return static_cast<double>(run);
    run *= next->extent;
  }
}

class DirectCompiler {
 public:
  DirectCompiler(const Job& job, const Piece& whole, const Sizes& sizes, const Machine& machine)
      : job_(job),
        whole_(whole),
        sizes_(sizes),
        machine_(machine),
        dtype_(job.output.dtype),
        room_(std::min(Allowance(machine).working, ample_factor * negligible_bytes)) {}

  std::optional<DirectProgram> run() {
    if (!place_buffers()) return std::nullopt;
    program_.workspace_offset = round_up(program_.arena_bytes, workspace_alignment);
    program_.steps.reserve(whole_.size() - job_.operands.size());
    for (int index = 0; index < count_of(whole_); ++index) {
      if (!whole_[index].is_input() && !add_step(index)) return std::nullopt;
    }
    if (program_.arena_bytes > std::min(room_, negligible_bytes)) return std::nullopt;
    return std::move(program_);
  }

 private:
  struct Intermediate {
    int value;
    int reader;
    Index bytes;
    Index offset = 0;
  };

  double bytes_of(const Value& value) const {
    auto bytes = static_cast<double>(size_of(dtype_));
    for (const Label label : value.labels) bytes *= static_cast<double>(sizes_.extents[label]);
    return bytes;
  }

  bool place_buffers() {
    double total = 0;
    for (int index = 0; index < count_of(whole_); ++index) {
      for (const int child : {whole_[index].left, whole_[index].right}) {
        if (child == no_value || whole_[child].home) continue;
        const double bytes = bytes_of(whole_[child]);
        const auto alignment = static_cast<double>(buffer_alignment(bytes));
        const double aligned = std::ceil(bytes / alignment) * alignment;
        total += aligned;
        if (ample_factor * total > static_cast<double>(room_)) return false;
        buffers_.push_back({child, index, static_cast<Index>(aligned)});
      }
    }
    if (buffers_.empty()) return true;
    std::ranges::sort(buffers_, {},
                      [](const Intermediate& each) { return std::pair(-each.bytes, each.value); });
    ArenaLayout arena(count_of(whole_));
    for (auto& [value, reader, bytes, offset] : buffers_) {
      const bool alone = !machine_.is_cpu() && static_cast<double>(bytes) <= small_buffer_bytes;
      offset = arena
                   .place(bytes, buffer_alignment(static_cast<double>(bytes)), alone ? 0 : value,
                          alone ? count_of(whole_) - 1 : reader)
                   .value_or(size_limit);
    }
    program_.arena_bytes = arena.size();
    return true;
  }

  // One axis for each label of the job. Those that the step lacks have the extent 1.
  Axes axes_in(const std::array<int, 3>& values) const {
    Axes axes(sizes_.extents.size(), {1, 0, 0, 0});
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] == no_value) continue;
      const Value& value = whole_[values[i]];
      Index dense = 1;
      for (const Label label : std::views::reverse(value.labels)) {
        axes[label].extent = sizes_.extents[label];
        axes[label].*tensors[i] = value.home ? sizes_.stride(value.home->storage, label) : dense;
        dense *= axes[label].extent;
      }
    }
    return axes;
  }

  // False if the job turns out not to be brief.
  bool add_step(int index) {
    const std::array values{whole_[index].left, whole_[index].right, index};
    const einfold_operation operation = whole_[index].operation.value_or(EINFOLD_ZERO);
    const Axes axes = axes_in(values);
    double positions = 1;
    for (const Axis& axis : axes) positions *= static_cast<double>(axis.extent);
    if (positions >= cpu_multiplications) return false;
    if (operation == EINFOLD_PRODUCT) multiplications_ += positions;

    DirectProgram::Step& step = program_.steps.emplace_back(DirectProgram::Step{
        {operation, dtype_, dtype_, simplify(axes), 0, machine_.threads, job_.allow_tf32}});
    if (gpu::is_short_type(dtype_) &&
        volume_of(axes) > gpu::most_rounded_terms * elements_of(axes, &Axis::c)) {
      return false;
    }
    double traffic = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] == no_value) continue;
      const Value& value = whole_[values[i]];
      if (value.home) {
        const double run = run_in(step.spec.axes, tensors[i]);
        traffic += strided_traffic(bytes_of(value), run * static_cast<double>(size_of(dtype_)));
        step.tensors[i] = {value.home->storage};
      } else {
        const Intermediate& buffer = *std::ranges::find(buffers_, values[i], &Intermediate::value);
        traffic += bytes_of(value);
        step.tensors[i] = {job_.output_storage() + 1, buffer.offset};
        step.use[i] = {buffer.offset, buffer.offset + buffer.bytes};
      }
    }
    const double flops = positions * flops_per_position(operation, job_.work_type);
    program_.flops += flops;
    program_.seconds += machine_.rates.step_seconds(flops, traffic, dtype_);
    if (multiplications_ >= cpu_multiplications || program_.seconds >= least_tiled_seconds)
      return false;

    step.spec.workspace_bytes = wanted_workspace(machine_.devices.front().place, step.spec);
    const Index end = program_.workspace_offset + step.spec.workspace_bytes;
    step.use.back() = {program_.workspace_offset, end};
    if (step.spec.workspace_bytes > 0) program_.arena_bytes = std::max(program_.arena_bytes, end);
    return true;
  }

  static constexpr std::array<StrideOf, 3> tensors{&Axis::a, &Axis::b, &Axis::c};

  const Job& job_;
  const Piece& whole_;
  const Sizes& sizes_;
  const Machine& machine_;
  DType dtype_;  // of all tensors
  Index room_;
  std::vector<Intermediate> buffers_;
  double multiplications_ = 0;
  DirectProgram program_;
};

}  // namespace

std::optional<DirectProgram> compile_directly(const Job& job, const Piece& whole,
                                              const Sizes& sizes, const Machine& machine) {
  return DirectCompiler(job, whole, sizes, machine).run();
}

}  // namespace einfold
