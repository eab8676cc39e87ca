// Contractions and factorizations of arrays: the usual ones, on the arrays where they rest.
#include "array/algebra.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "array/backlog.h"
#include "array/shards.h"
#include "array/tally.h"
#include "base/errors.h"
#include "machine/node_share.h"

namespace einfold::arrays {
namespace {

std::vector<Tensor> descriptions_of(const std::vector<Array>& arrays) {
  std::vector<Tensor> tensors;
  for (const Array& array : arrays)
    tensors.push_back({.dtype = array.dtype(), .shape = array.shape()});
  return tensors;
}

// Arrays as tensors. One in a file is mapped, since a tensor cannot be a part of a file.
class Loans {
 public:
  explicit Loans(const Context& context) : context_(context), windows_(context) {}

  std::vector<Tensor> lend(const std::vector<Array>& arrays, bool are_written) {
    std::vector<Tensor> tensors;
    for (const Array& array : arrays) {
      const View& view = view_of(array);
      tensors.push_back(view.store->shard ? own_block({view, !are_written, are_written})
                                          : whole(view, are_written));
    }
    return tensors;
  }

  void take_back() { windows_.send_back(); }

 private:
  Tensor own_block(const Window& window) {
    const Region space{Extents(window.view.rank()), window.view.shape};
    const Division division = divide_space(space, {&window, 1}, context_);
    const View local = windows_.localize(window, division);
    const std::optional<Region>& region = division.regions[context_.group->rank()];
    Tensor block{.dtype = local.dtype, .shape = space.shape, .origin = space.origin};
    block.shape[std::max(division.axis, 0)] = 0;
    if (region) {
      block = whole(local.cut(*region), window.is_written);
      block.origin = region->origin;
    }
    block.whole_shape = space.shape;
    return block;
  }

  Tensor whole(const View& view, bool is_written) {
    kept_.push_back(view.store);
    const Storage& storage = view.store->storage;
    const DeviceId device = storage.file != nullptr ? DeviceId{} : storage.device;
    const std::byte* memory =
        storage.file != nullptr ? map(*view.store, is_written) : storage.memory;
    return {memory + view.offset, view.dtype,   view.shape,
            view.strides,         device.place, device.ordinal};
  }

  const std::byte* map(const ArrayData& store, bool is_written) {
    const Storage& storage = store.storage;
    const Index bytes = std::max<Index>(storage.file_offset + store.bytes, 1);
    void* memory = mmap(nullptr, bytes, PROT_READ | (is_written ? PROT_WRITE : 0), MAP_SHARED,
                        storage.file->descriptor(), 0);
    if (memory == MAP_FAILED)
      fail_setup("cannot map ", storage.file->name(), ": ", system_reason(), ".");
    kept_.emplace_back(memory, [bytes](void* address) { munmap(address, bytes); });
    return static_cast<const std::byte*>(memory) + storage.file_offset;
  }

  const Context& context_;
  LocalWindows windows_;
  std::vector<std::shared_ptr<void>> kept_;
};

// Of a budget that was given, they get what arrays leave. Any other is a share of what is free.
Options options_beside_arrays(const Context& context) {
  Options options = context.options;
  const NodeShare node_share =
      context.settings.node_share ? *context.settings.node_share : NodeShare{};
  const auto set = [&](std::string_view name, Index bytes) {
    options.set(name, concat(context.group ? context.group->least(bytes) : bytes));
  };
  if (context.settings.device_memory && !context.machine.is_cpu()) {
    set("device-memory", context.device.working * node_share.device_sharers);
  }
  if (context.settings.host_memory)
    set("host-memory", context.host.working * node_share.host_sharers);
  return options;
}

// The figures of a refusal are those of the working share.
[[noreturn]] void refuse_beside_arrays(const BudgetError& error, const Context& context) {
  const auto blames = [&](const char* option) {
    return std::strstr(error.what(), option) != nullptr;
  };
  const bool of_gpu = blames("fit --device-memory");
  const auto& given = of_gpu ? context.settings.device_memory : context.settings.host_memory;
  const NodeShare node_share =
      context.settings.node_share ? *context.settings.node_share : NodeShare{};
  const Index sharers = of_gpu ? node_share.device_sharers : node_share.host_sharers;
  const Index each = ceil_div(error.needed(), sharers);
  const Index budget = budget_for_working(each);
  if (!given || budget == each || !(of_gpu || blames("fit --host-memory"))) throw error;
  const Index needed = std::min(budget, size_limit / sharers) * sharers;
  throw BudgetError(concat(error.what(), "\n  Arrays keep the rest of that budget, so in all give ",
                           "the option ", needed, " bytes or more."),
                    needed, given->bytes);
}

using Algebra =
    std::function<Report(const std::vector<Tensor>& operands, const std::vector<Tensor>& results,
                         const Options&, const RunControl&)>;

void run_algebra(std::vector<Array> operands, const std::vector<Array>& results,
                 const Algebra& algebra) {
  const std::shared_ptr<const Context> context = current_context();
  const Turn turn;
  for (Array& operand : operands) {
    const bool has_no_blocks = context->group && (operand.rank() == 0 || operand.size() == 0);
    if (!view_of(operand).store || has_no_blocks) operand = operand.astype(operand.dtype());
  }
  for (const Array& operand : operands) settle(turn, view_of(operand), false, *context);
  for (const Array& result : results) settle(turn, view_of(result), true, *context);
  Report report;
  const auto attempt = [&] {
    Loans loans(*context);
    const std::vector<Tensor> read = loans.lend(operands, false);
    const std::vector<Tensor> written = loans.lend(results, true);
    await_resident_queues();
    report = algebra(read, written, options_beside_arrays(*context),
                     {.should_stop = current_should_stop()});
    loans.take_back();
  };
  try {
    context->together(attempt);
  } catch (const BudgetError&) {
    release_kept_blocks();
    try {
      context->together(attempt);
    } catch (const BudgetError& error) {
      refuse_beside_arrays(error, *context);
    }
  }
  tally().add_pass(*context, context->machine.devices, report.peak_device_bytes,
                   report.peak_host_bytes);
  tally().figures.flops += report.flops;
  tally().figures.bytes_to_device += report.bytes_to_device;
  tally().figures.bytes_from_device += report.bytes_from_device;
}

// Descriptions need no ranks.
Options own_options() { return Options(current_context()->options).set("comm", "none"); }

// Without those that would change the values.
Options options_for_copy(const Options& given, DType dtype) {
  Options options;
  for (const auto& [name, value] : given.values()) {
    if (name != "slices" && name != "strip-exponent") options.set(name, value);
  }
  options.set("dtype", name_of(dtype));
  return options;
}

}  // namespace

Array decode_file(const std::string& path) {
  Tensor file;
  current_context()->together([&] { file = input_file(path); });
  Array result = empty(file.shape, file.dtype);
  run_algebra(
      {}, {result},
      [&](const auto&, const auto& results, const Options& options, const RunControl& control) {
        return einfold::einsum("...->...", {file}, results[0],
                               options_for_copy(options, file.dtype), control);
      });
  return result;
}

Array einsum(const Subscripts& subscripts, const std::vector<Array>& operands) {
  if (current_context()->settings.strip_exponent) {
    fail_value("--strip-exponent is not covered for arrays. Leave it out, or pass NumPy's arrays.");
  }
  const Tensor kind = describe_result(subscripts, descriptions_of(operands), own_options());
  Array result = empty(kind.shape, kind.dtype);
  run_algebra(operands, {result},
              [&](const auto& tensors, const auto& results, const Options& options,
                  const RunControl& control) {
                return einfold::einsum(subscripts, tensors, results[0], options, control);
              });
  return result;
}

std::vector<Array> factorize(const linalg::Problem& problem, const std::vector<Array>& operands) {
  std::vector<Array> results;
  for (const Tensor& kind :
       linalg::describe_results(problem, descriptions_of(operands), own_options())) {
    View view = view_of(empty(kind.shape, kind.dtype));
    if (!kind.strides.empty() && !current_context()->group) view.strides = kind.strides;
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
