// Contractions and factorizations of arrays: the usual ones, on the arrays where they rest.
#include <sys/mman.h>

#include <algorithm>

#include "array/backlog.h"
#include "array/tally.h"
#include "base/errors.h"

namespace einfold::arrays {
namespace {

Tensor description_of(const Array& array) {
  return {.dtype = array.dtype(), .shape = array.shape()};
}

// Arrays as tensors. One in a file is mapped, since a tensor cannot be a part of a file.
class Loans {
 public:
  Loans(const Turn& turn, const Context& context, const std::vector<Array>& arrays,
        bool are_written) {
    for (const Array& array : arrays) {
      arrays_.push_back(view_of(array).store ? array : array.astype(array.dtype()));
    }
    for (const Array& array : arrays_) {
      const View& view = view_of(array);
      settle(turn, view, are_written, context);
      const Storage& storage = view.store->storage;
      const bool is_file = storage.file != nullptr;
      const DeviceId device = is_file ? DeviceId{} : storage.device;
      const std::byte* memory = is_file ? map(*view.store, are_written) : storage.memory;
      tensors.push_back({memory + view.offset, view.dtype, view.shape, view.strides, device.place,
                         device.ordinal});
    }
  }

  std::vector<Tensor> tensors;

 private:
  const std::byte* map(const Store& store, bool is_written) {
    const Storage& storage = store.storage;
    const Index bytes = std::max<Index>(storage.file_offset + store.bytes, 1);
    void* memory = mmap(nullptr, bytes, PROT_READ | (is_written ? PROT_WRITE : 0), MAP_SHARED,
                        storage.file->descriptor(), 0);
    if (memory == MAP_FAILED)
      fail_setup("cannot map ", storage.file->name(), ": ", system_reason(), ".");
    mappings_.emplace_back(memory, [bytes](void* address) { munmap(address, bytes); });
    return static_cast<const std::byte*>(memory) + storage.file_offset;
  }

  std::vector<Array> arrays_;
  std::vector<std::shared_ptr<void>> mappings_;
};

// Of a budget that was given, they get what arrays leave. Any other is a share of what is free.
Options options_beside_arrays(const Context& context) {
  Options options = context.options;
  if (context.settings.device_memory && !context.machine.is_cpu()) {
    options.set("device-memory", concat(context.device.working));
  }
  if (context.settings.host_memory) options.set("host-memory", concat(context.host.working));
  return options;
}

using Algebra =
    std::function<Report(const std::vector<Tensor>& operands, const std::vector<Tensor>& results,
                         const Options&, const RunControl&)>;

void run_algebra(const std::vector<Array>& operands, const std::vector<Array>& results,
                 const Algebra& algebra) {
  const std::shared_ptr<const Context> context = current_context();
  const Turn turn;
  const Loans read(turn, *context, operands, false);
  const Loans written(turn, *context, results, true);
  await_resident_queues();
  const Options options = options_beside_arrays(*context);
  const RunControl control{.should_stop = current_should_stop()};
  Report report;
  try {
    report = algebra(read.tensors, written.tensors, options, control);
  } catch (const BudgetError&) {
    release_kept_blocks();
    report = algebra(read.tensors, written.tensors, options, control);
  }
  tally().add_pass(*context, context->machine.devices, report.peak_device_bytes,
                   report.peak_host_bytes);
  tally().figures.flops += report.flops;
  tally().figures.bytes_to_device += report.bytes_to_device;
  tally().figures.bytes_from_device += report.bytes_from_device;
}

}  // namespace

Array einsum(const Subscripts& subscripts, const std::vector<Array>& operands) {
  std::vector<Tensor> described;
  std::ranges::transform(operands, std::back_inserter(described), description_of);
  const Tensor kind = describe_result(subscripts, described, current_context()->options);
  Array result = empty(kind.shape, kind.dtype);
  run_algebra(operands, {result},
              [&](const auto& tensors, const auto& results, const Options& options,
                  const RunControl& control) {
                return einfold::einsum(subscripts, tensors, results[0], options, control);
              });
  return result;
}

std::vector<Array> factorize(const linalg::Problem& problem, const std::vector<Array>& operands) {
  std::vector<Tensor> described;
  std::ranges::transform(operands, std::back_inserter(described), description_of);
  std::vector<Array> results;
  for (const Tensor& kind :
       linalg::describe_results(problem, described, current_context()->options)) {
    View view = view_of(empty(kind.shape, kind.dtype));
    if (!kind.strides.empty()) view.strides = kind.strides;
    results.push_back(ArrayAccess::wrap(std::move(view)));
  }
  run_algebra(operands, results,
              [&](const auto& tensors, const auto& outs, const Options& options,
                  const RunControl& control) {
                return linalg::run(problem, tensors, outs, options, control);
              });
  return results;
}

}  // namespace einfold::arrays
