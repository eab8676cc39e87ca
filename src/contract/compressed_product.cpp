#include "contract/compressed_product.h"

#include <algorithm>

#include "base/errors.h"
#include "contract/run/executor.h"
#include "contract/schedule/compile.h"
#include "contract/schedule/cost.h"
#include "device/fibres.h"
#include "machine/recent_machine.h"
#include "path/search.h"
#include "runtime/queues.h"
#include "runtime/sparse_tensors.h"

namespace einfold {
namespace {

// With more dense columns than this, sorting the entries costs little beside the product. A GPU may
// then repay the transfers.
constexpr Index many_columns = 512;

// On the CPU, dense tiles are faster with more columns than this, for a matrix that is this full.
constexpr Index dense_columns = 128;
constexpr double dense_share = 0.25;

// The CPU heeds a request to stop after about this many multiplications.
constexpr double unbroken_multiplications = 4e9;

constexpr Index arena_alignment = 256;

bool is_plain_dense(const Tensor& tensor, DeviceId device) {
  return location_of(tensor) == device && !tensor.backing && !tensor.conjugated &&
         tensor.symmetry.groups.empty() && std::ranges::count(tensor.shape, 0) == 0;
}

// The axis of the matrix that the result keeps, if the other is the only one that is summed.
std::optional<int> kept_axis_of(const Expression& expression, int sparse) {
  const Term& matrix = expression.inputs[sparse];
  const Labels& dense = expression.inputs[1 - sparse].labels;
  const Labels& result = expression.output.labels;
  if (count_of(matrix.labels) != 2) return std::nullopt;
  const int kept = has(result, matrix.axes[0]) ? 0 : 1;
  const Label summed = matrix.axes[1 - kept];
  const auto is_shared = [&](Label label) { return has(result, label) == (label != summed); };
  if (!has(result, matrix.axes[kept]) || has(dense, matrix.axes[kept]) || !has(dense, summed) ||
      !std::ranges::all_of(dense, is_shared)) {
    return std::nullopt;
  }
  return kept;
}

Index stride_along(const Home& home, const Term& term, Label label) {
  const auto found = std::ranges::find(term.labels, label);
  return found == term.labels.end() ? 0 : home.strides[found - term.labels.begin()];
}

}  // namespace

std::unique_ptr<const CompressedProduct> CompressedProduct::plan(const Call& call,
                                                                 const Einsum& einsum) {
  const std::vector<Tensor>& operands = einsum.operands;
  if (count_of(operands) != 2) return nullptr;
  const int sparse = sparse_of(operands[0]) == nullptr ? 1 : 0;
  const Sparse* matrix = plain_matrix_of(operands[sparse]);
  if (matrix == nullptr) return nullptr;
  const Settings& settings = call.settings();
  const DeviceId device = location_of(matrix->values);
  const Tensor& dense = operands[1 - sparse];
  if (!is_plain_dense(dense, device) || is_description(dense) ||
      (einsum.out != nullptr && !is_plain_dense(*einsum.out, device)) || call.control().scales() ||
      !einsum.subscripts.sliced.empty() || settings.slices || settings.search.max_intermediate ||
      settings.strip_exponent || !settings.checkpoint.empty()) {
    return nullptr;
  }

  auto [job, result] =
      make_request(einsum.subscripts, operands, einsum.out, settings, Update::plain, einsum.is_run);
  given_tree(einsum, job);  // for its checks
  const std::optional<int> kept = kept_axis_of(job.expression, sparse);
  if (!kept || matrix->compressed_axis.value_or(*kept) != *kept || !job.overlaps.empty() ||
      result.dtype != job.work_type) {
    return nullptr;
  }

  const Index columns = checked_volume(result.shape, 1, "the result") / matrix->shape[*kept];
  const double volume = job.expression.volume(job.expression.inputs[sparse].labels);
  if (device.is_cpu() && columns > dense_columns &&
      static_cast<double>(matrix->values.shape[0]) > dense_share * volume) {
    return nullptr;
  }
  Demand demand = demand_of({&dense, 1}, {});
  demand.small = columns <= many_columns;
  if (einsum.out == nullptr) demand.unallocated_result = byte_span(result).high;
  const Machine machine = demand.unallocated_result > negligible_bytes
                              ? discover_machine(settings, demand)
                              : *recent_machine(settings, demand);
  if (std::ranges::count(machine.devices, device) == 0) return nullptr;

  auto planned = std::make_unique<CompressedProduct>(einsum.subscripts);
  planned->sparse_ = sparse;
  planned->kept_axis_ = *kept;
  planned->is_coo_ = !matrix->compressed_axis;
  planned->result_ = layout_of(result);
  if (!planned->arrange(job, *matrix, machine, device)) return nullptr;
  planned->describe(std::move(job), machine, device);
  return planned;
}

// False if the budget has no room for it.
bool CompressedProduct::arrange(const Job& job, const Sparse& matrix, const Machine& machine,
                                DeviceId device) {
  const Expression& expression = job.expression;
  const Labels& labels = expression.inputs[sparse_].axes;
  const Term& term = expression.inputs[1 - sparse_];
  const Home& dense = job.operands[1 - sparse_];
  const Label summed = labels[1 - kept_axis_];
  const DType dtype = job.work_type;
  product_ = {.dtype = dtype,
              .index_type = matrix.indices[0].dtype,
              .parents = matrix.shape[kept_axis_],
              .origin = matrix.first_index,
              .children = matrix.values.shape[0],
              .a_stride = 1,
              .in_c = {stride_along(job.output, expression.output, labels[kept_axis_])},
              .threads = machine.threads};
  for (const Label label : term.labels) {
    if (label == summed) continue;
    product_.axes.push_back({expression.extents[label], 0, stride_along(dense, term, label),
                             stride_along(job.output, expression.output, label)});
  }
  product_.axes = simplify(product_.axes);
  product_.in_b.add({nullptr, matrix.first_index, stride_along(dense, term, summed)});

  const Index room = Allowance(machine).working;
  Index& used = workspace_offset_;
  if (is_coo_)
    used = round_up((product_.parents + 1) * size_of(product_.index_type), arena_alignment);
  const auto add_copy = [&](DType from, const Axes& axes) {
    const Index offset = used;
    used += round_up(volume_of(axes) * size_of(dtype), arena_alignment);
    const KernelSpec spec{EINFOLD_CONVERT, from, dtype, simplify(axes), 0, machine.threads};
    return Copy{Kernel(Device(device), spec), offset};
  };
  if (matrix.values.dtype != dtype)
    values_ = add_copy(matrix.values.dtype, {{product_.children, 1, 0, 1}});

  // Each element of a scattered row would cost a line of the cache, every time that it is read.
  const Index extent = expression.extents[summed];
  const Index columns = volume_of(product_.axes);
  const bool gains = columns >= 4 && product_.children >= extent &&
                     std::ranges::count(product_.axes, 1, &Axis::b) == 0 &&
                     columns <= (room - used - arena_alignment) / size_of(dtype) / extent;
  if (dense.dtype != dtype || gains) {
    Axes axes;
    for (Axis& axis : product_.axes) {
      axes.push_back({axis.extent, axis.b, 0, volume_of(axes)});
      axis.b = axes.back().c;
    }
    axes.push_back(
        {extent, std::exchange(product_.in_b.coordinates[0].stride, columns), 0, columns});
    dense_ = add_copy(dense.dtype, axes);
  }
  product_.workspace_bytes = std::min(wanted_workspace(device.place, product_), room - used);
  return used <= room;
}

void CompressedProduct::describe(Job job, const Machine& machine, DeviceId device) {
  const auto columns = static_cast<double>(volume_of(product_.axes));
  const auto entries = static_cast<double>(product_.children);
  const auto size = static_cast<double>(size_of(product_.dtype));
  const double result_bytes = job.bytes_of(job.expression.output.labels);
  const double traffic =
      result_bytes + (entries * ((size * (columns + 1)) +
                                 (2 * static_cast<double>(size_of(product_.index_type)))));
  const Index bytes = workspace_offset_ + product_.workspace_bytes;

  Stage stage{{}, {.memory = static_cast<double>(bytes)}};
  stage.cost.flops = entries * columns * flops_per_position(EINFOLD_PRODUCT, product_.dtype);
  stage.cost.seconds = machine.rates.step_seconds(stage.cost.flops, traffic, product_.dtype);
  stage.steps = 1;
  stage.result_in_output = true;
  stage.result_labels = job.expression.output.labels;
  stage.profile = {{2, stage.cost.flops, stage.cost.seconds, result_bytes, stage.cost.memory}};
  Tree tree = quick_tree(job.expression);
  Program program{{device}, machine.threads, false, {std::move(stage)}, bytes};
  schedule_ = std::make_shared<const Schedule>(
      Schedule{std::move(job), std::move(tree), machine, std::move(program)});
  report_ = planned_report(schedule_);
}

bool CompressedProduct::multiply(const Call& call, const Sparse& matrix, const void* dense,
                                 void* out, const Queue& queue, std::byte* arena) const {
  FibreProduct product = product_;
  const void* groups = matrix.indices[kept_axis_].data;
  const void* indices = matrix.indices[1 - kept_axis_].data;
  const FibreCheck check{.index_type = product.index_type,
                         .origin = product.origin,
                         .parents = product.parents,
                         .children = product.children,
                         .indices = indices,
                         .extent = matrix.shape[1 - kept_axis_],
                         .starts = is_coo_ ? nullptr : groups,
                         .parent_indices = is_coo_ ? groups : nullptr,
                         .room_for_starts = arena,
                         .threads = product.threads};
  if (!are_fibres_sound(queue, check)) return false;

  const auto copied = [&](const std::optional<Copy>& copy, const void* data) -> const void* {
    if (!copy) return data;
    queue.launch(copy->kernel, {data, nullptr, arena + copy->offset, nullptr, 0});
    return arena + copy->offset;
  };
  product.a = copied(values_, matrix.values.data);
  product.b = copied(dense_, dense);
  product.in_b.coordinates[0].indices = indices;
  product.workspace = arena + workspace_offset_;

  const auto* starts = static_cast<const std::byte*>(is_coo_ ? arena : groups);
  const double work = queue.device().id().is_cpu() ? report_.flops / 2 : 0;
  const Index parts = 1 + static_cast<Index>(work / unbroken_multiplications);
  for (Index part = 0; part < parts; ++part) {
    if (part > 0) check_stop(call.control().should_stop);
    const Index first = share_begin(product_.parents, parts, part);
    product.parents = share_begin(product_.parents, parts, part + 1) - first;
    product.starts = starts + (first * size_of(product.index_type));
    product.c =
        static_cast<std::byte*>(out) + (first * product.in_c.stride * size_of(product.dtype));
    multiply_fibres(queue, product);
  }
  return true;
}

std::optional<Report> CompressedProduct::run(const Call& call, const std::vector<Tensor>& operands,
                                             const Tensor& out) const {
  const Sparse& matrix = *plain_matrix_of(operands[sparse_]);
  const Tensor& dense = operands[1 - sparse_];
  if (!find_overlaps({matrix.values, matrix.indices[0], matrix.indices[1], dense}, out, false, true)
           .empty()) {
    return std::nullopt;
  }
  // The output is the one tensor that the caller hands over to be written.
  void* target = const_cast<void*>(out.data);  // NOLINT(*-const-cast)
  void* stream = call.control().stream;
  const QueueLease queues = lease_queues(location_of(out));
  const Queue& queue = queues->queue(QueueKind::compute);
  queues->bind(stream);
  BlockRequest request = arena_request(schedule_->program, schedule_->machine);
  request.queue = &queue;
  Block arena(location_of(out), request);

  // It leaves Call::run(), so that no report of this attempt is written.
  struct Unsound {};
  try {
    return call.run("einsum", {&dense, 1}, {&out, 1}, [&](OpenTensors&) {
      if (!multiply(call, matrix, dense.data, target, queue, arena.data())) throw Unsound{};
      const bool is_timed = is_observed() || !call.settings().report_path.empty();
      stream == nullptr || is_timed ? queue.synchronize() : arena.leave_running(queue);
      return report_;
    });
  } catch (const Unsound&) {
    return std::nullopt;
  } catch (...) {
    queues->drain();
    throw;
  }
}

}  // namespace einfold
