// Contractions and factorizations of arrays: runs the tensor engines on the arrays' own storage.
#include "array/algebra.h"

#include <algorithm>
#include <bit>

#include "array/backlog.h"
#include "array/placement.h"
#include "array/shards.h"
#include "array/tiled_products.h"
#include "array/usage.h"
#include "base/errors.h"
#include "contract/contraction.h"
#include "linalg/call/factorize.h"
#include "machine/node_share.h"

namespace einfold::arrays {
namespace {

std::vector<Tensor> descriptions_of(const std::vector<Array>& arrays) {
  std::vector<Tensor> tensors;
  for (const Array& array : arrays)
    tensors.push_back({.dtype = array.dtype(), .shape = array.shape()});
  return tensors;
}

Tensor tensor_of(const View& view, const Box& region) {
  return tensor_in(view.bound(region).storage, {nullptr, view.dtype, region.extents, view.strides});
}

// The array's storage as a Tensor. For a sharded array, this rank's block.
Tensor tensor_of(const Window& window, LocalWindows& locals, std::vector<View>& kept,
                 const Context& context) {
  const Box space = Box::whole(window.view.shape);
  if (!window.view.base->shard) return tensor_of(window.view, space);
  const Division division = divide_space(space, {&window, 1}, context);
  const View& local = kept.emplace_back(locals.localize(window, division));
  const std::optional<Box>& region = division.regions[context.group->rank()];
  Tensor block{.dtype = local.dtype, .shape = space.extents};
  block.shape[std::max(division.axis, 0)] = 0;
  if (region) block = tensor_of(local, *region);
  block.origin = region.value_or(space).origin;
  block.whole_shape = space.extents;
  return block;
}

// A Shortage counts only the working share, so this adds the whole budget that the user must give.
// Call it while the shortage is being handled.
[[noreturn]] void refuse_beside_arrays(const Shortage& shortage, const Context& context) {
  const auto& given =
      shortage.tier == Tier::device ? context.settings.device_memory : context.settings.host_memory;
  const Index sharers = sharers_of(context.settings, shortage.tier);
  const Index each = ceil_div(shortage.needed(), sharers);
  const Index budget = budget_for_working(each);
  if (!given || budget == each) throw;
  const Index needed = std::min(budget, size_limit / sharers) * sharers;
  throw shortage.of_whole(concat("Arrays keep the rest of that budget, so in all give the option ",
                                 needed, " bytes or more."),
                          needed, given->bytes);
}

using Algebra = std::function<Report(const Call&, const std::vector<Tensor>& operands,
                                     const std::vector<Tensor>& results)>;

// The options of a nested call, whose budget is less if arrays have borrowed from it.
std::shared_ptr<const Settings> nested_settings(const Context& context) {
  if (context.group || context.gpus.empty() || !context.settings.device_memory)
    return context.nested;
  const Index left = working_bytes(context, context.gpus.front().device);
  if (left == context.gpu_working) return context.nested;
  // In coarse steps, since each budget has its own plans.
  const auto step = static_cast<Index>(std::bit_floor(static_cast<size_t>(left / 8) | 1U));
  return resolve_settings(
      Options(context.nested->options).set("device-memory", concat(round_down(left, step))));
}

void run_claimed(const std::vector<Window>& windows, const Context& context,
                 const Algebra& algebra) {
  const Claim claim(windows, context);
  context.together([&] {
    LocalWindows locals(context);
    std::vector<View> kept;
    std::array<std::vector<Tensor>, 2> tensors;  // those read, and those written
    for (const Window& window : windows)
      tensors.at(window.is_written ? 1 : 0).push_back(tensor_of(window, locals, kept, context));
    await_default_queues();
    const Report report = algebra(
        {nested_settings(context), {.should_stop = current_should_stop()}}, tensors[0], tensors[1]);
    locals.send_back();
    record_pass(context, report.outline->usage, 0);
  });
}

void run_algebra(std::vector<Array> operands, const std::vector<Array>& results,
                 const Algebra& algebra) {
  const std::shared_ptr<const Context> context = current_context();
  std::vector<Window> windows;
  for (Array& operand : operands) {
    const bool has_no_blocks = context->group && (operand.rank() == 0 || operand.size() == 0);
    if (!view_of(operand).base || has_no_blocks) operand = operand.astype(operand.dtype());
    windows.push_back({view_of(operand)});
  }
  for (const Array& result : results) windows.push_back({view_of(result), false, true});

  try {
    with_working_share(*context, [&] { run_claimed(windows, *context, algebra); });
  } catch (const Shortage& shortage) {
    refuse_beside_arrays(shortage, *context);
  }
}

// Copies by an identity contraction, without the options that would change the values.
Report copy_tensor(const Call& call, const Tensor& source, const Tensor& target) {
  Options options;
  for (const auto& [name, value] : call.settings().options.values()) {
    if (name != "slices" && name != "strip-exponent" && name != "checkpoint")
      options.set(name, value);
  }
  options.set("dtype", name_of(source.dtype)).set("casting", "unsafe");
  return contract({options, call.control()}, "...->...", {source}, target);
}

Array deferred_product(const Subscripts& subscripts, std::vector<Array> operands,
                       const Tensor& kind, const std::shared_ptr<const Context>& context) {
  Array result = ArrayAccess::wrap(new_view(kind.shape, kind.dtype));
  Step step{context, &copy_function, kind.dtype, {}, view_of(result)};
  std::vector<Shape> shapes;
  for (Array& operand : operands) {
    if (!view_of(operand).base) operand = operand.astype(operand.dtype());
    step.inputs.push_back(view_of(operand));
    shapes.push_back(operand.shape());
  }
  step.product =
      std::make_shared<const Product>(Product{subscripts, make_expression(subscripts, shapes)});
  submit(std::move(step));
  return result;
}

}  // namespace

Array copy_of_stored(const Tensor& source) {
  Array result = empty(source.shape, source.dtype);
  run_algebra({}, {result}, [&](const Call& call, const auto&, const auto& results) {
    return copy_tensor(call, source, results[0]);
  });
  return result;
}

void copy_to_store(const Array& array, const Tensor& target) {
  run_algebra({array}, {}, [&](const Call& call, const auto& operands, const auto&) {
    return copy_tensor(call, operands[0], target);
  });
}

void contract_claimed(const Subscripts& subscripts, std::span<const View> operands,
                      const View& result, const Context& context) {
  const auto whole = [](const View& view) { return tensor_of(view, Box::whole(view.shape)); };
  std::vector<Tensor> tensors;
  for (const View& operand : operands) tensors.push_back(whole(operand));
  await_default_queues();
  try {
    const Report report = contract({context.nested, {.should_stop = current_should_stop()}},
                                   subscripts, tensors, whole(result));
    record_pass(context, report.outline->usage, 0);
  } catch (const Shortage& shortage) {
    refuse_beside_arrays(shortage, context);
  }
}

Array einsum(const Subscripts& subscripts, const std::vector<Array>& operands) {
  const std::shared_ptr<const Context> context = current_context();
  if (context->settings.strip_exponent) {
    fail_value("--strip-exponent is not covered for arrays. Leave it out, or pass NumPy's arrays.");
  }
  const Tensor kind =
      describe_contraction({context->local, {}}, subscripts, descriptions_of(operands));
  if (subscripts.sliced.empty() && is_worth_deferring(kind, operands, *context))
    return deferred_product(subscripts, operands, kind, context);
  Array result = empty(kind.shape, kind.dtype);
  run_algebra(operands, {result}, [&](const Call& call, const auto& tensors, const auto& results) {
    return contract(call, subscripts, tensors, results[0]);
  });
  return result;
}

std::vector<Array> factorize(const linalg::Problem& problem, const std::vector<Array>& operands) {
  const std::shared_ptr<const Context> context = current_context();
  std::vector<Array> results;
  for (const Tensor& kind :
       linalg::describe({context->local, {}}, problem, descriptions_of(operands))) {
    View view = view_of(empty(kind.shape, kind.dtype));
    if (!kind.strides.empty() && !context->group) view.strides = kind.strides;
    results.push_back(ArrayAccess::wrap(std::move(view)));
  }
  run_algebra(operands, results, [&](const Call& call, const auto& tensors, const auto& outs) {
    return linalg::factorize(call, problem, tensors, outs);
  });
  return results;
}

}  // namespace einfold::arrays
