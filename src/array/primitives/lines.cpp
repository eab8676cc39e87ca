#include "array/primitives/lines.h"

#include <numeric>

#include "array/primitives/host_work.h"
#include "array/usage.h"
#include "base/errors.h"
#include "base/parallel.h"

namespace einfold::arrays {
namespace {

// Lines that cross the rows of a file are transposed first, unless a tile has this much of each
// row.
constexpr Index least_crossed_bytes = 4 * KiB;

// A call of the kernel gets up to this many elements, and then the pass looks for Ctrl-C.
constexpr Index most_batch_elements = Index{1} << 20;
constexpr Index least_batch_lines = 8;

constexpr Index line_padding = 256;

Index line_bytes(const Array& array, int axis, const LineJob& job) {
  return round_up(array.shape()[axis] * size_of(array.dtype()), line_padding) +
         round_up(job.length * size_of(job.dtype), line_padding);
}

Array off_the_gpus(const Extents& shape, DType dtype, const Context& context) {
  const View view = new_view(shape, dtype);
  place(*view.base, context, Homes::no_gpu);
  return ArrayAccess::wrap(view);
}

Window whole_lines(const Array& array, bool is_written) {
  Window window{view_of(array), !is_written, is_written, Extents(array.rank())};
  window.halo.back() = array.shape().back();
  return window;
}

void run_batches(const Tile& tile, const LineJob& job, DType input, const Context& context) {
  const Index count = tile.region.volume();
  const Index workspace = round_up(job.workspace_bytes, line_padding);
  const Index affordable = context.host.working / 2 / std::max<Index>(workspace, 1);
  const Index useful = std::min(count, count * job.length / task_elements);
  const auto workers =
      static_cast<int>(std::clamp<Index>(std::min(affordable, useful), 1, context.machine.threads));
  const HostBuffer buffer(context, workers * workspace, !job.takes_own_workspace);
  record_pass(context, {}, 0);
  const Index most_lines = std::max(most_batch_elements / job.length, least_batch_lines);
  const Chunks batches(Box::whole(tile.region.extents),
                       std::min(ceil_div(count, workers), most_lines));
  parallel_for(batches.count(), workers, [&](Index number, int worker) {
    if (worker == 0 && number > 0) check_stop(current_should_stop());
    const Box batch = batches[number];
    const auto moved = [&](Patch patch, DType dtype) {
      patch.data += size_of(dtype) * std::inner_product(batch.origin.begin(), batch.origin.end(),
                                                        patch.strides.begin(), Index{0});
      return patch;
    };
    job.kernel({batch.extents, moved(tile.patches[0], input), moved(tile.patches[1], job.dtype),
                job.takes_own_workspace ? nullptr : buffer.data() + (worker * workspace),
                workers == 1 ? context.machine.threads : 1});
  });
}

}  // namespace

Array with_axis_last(const Array& array, int axis) {
  std::vector<int> order(array.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return array.transpose(order);
}

Array with_last_axis_at(const Array& array, int axis) {
  std::vector<int> order(array.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + axis, order.end() - 1, order.end());
  return array.transpose(order);
}

Array in_c_order(const Array& array) {
  const bool is_dense =
      strides_agree(array.shape(), array.strides(), c_order_strides(array.shape()));
  return is_dense ? array : array.astype(array.dtype());
}

bool lines_fit(const Array& array, int axis, const LineJob& job) {
  return std::max(line_bytes(array, axis, job), job.workspace_bytes) <=
         buffer_allowance(*current_context());
}

// The pass's region has one position along the axis, and the lines are its halo. Ranks always get
// dense lines, so that each holds those which it works on.
Array along_axis(const Array& array, int axis, const LineJob& job) {
  const std::shared_ptr<const Context> context = current_context();
  Extents shape = array.shape();
  shape[axis] = job.length;
  const View ordered = view_of(empty(shape, job.dtype));
  if (ordered.size() == 0) return ArrayAccess::wrap(ordered);
  const bool has_ranks = context->group != nullptr;
  const bool is_narrow =
      context->host.working / 2 / line_bytes(array, axis, job) * size_of(array.dtype()) <
      least_crossed_bytes;

  Array input = with_axis_last(array, axis);
  const auto is_usable = [&](Place home) {
    return home == Place::host ||
           (home == Place::file && (!is_narrow || std::abs(input.strides().back()) <= 1));
  };
  if (has_ranks || !view_of(input).base || !is_usable(input.home().first)) {
    const Array copy = off_the_gpus(input.shape(), input.dtype(), *context);
    copy.assign(std::exchange(input, copy));
  }

  Array output = with_axis_last(ArrayAccess::wrap(ordered), axis);
  const bool is_transposed =
      output.strides().back() > 1 &&
      (has_ranks || (is_narrow && !try_place(*ordered.base, *context, Homes::host)));
  if (is_transposed) output = off_the_gpus(output.shape(), job.dtype, *context);
  place(*view_of(output).base, *context, Homes::no_gpu);

  Box region = Box::whole(output.shape());
  region.extents.back() = 1;
  run_now({.region = region,
           .windows = {whole_lines(input, false), whole_lines(output, true)},
           .body = [&](const Device&, const Queue&,
                       const Tile& tile) { run_batches(tile, job, array.dtype(), *context); },
           .on_host = true});
  const Array result = with_last_axis_at(output, axis);
  return is_transposed || has_ranks || !context->machine.is_cpu() ? result.astype(job.dtype)
                                                                  : result;
}

}  // namespace einfold::arrays
