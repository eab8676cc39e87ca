#include "linalg/call/shared_task.h"

#include <algorithm>

#include "base/errors.h"
#include "runtime/box.h"
#include "runtime/forecast.h"

namespace einfold::linalg {
namespace {

std::vector<Tensor> wholes_of(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> wholes;
  std::ranges::transform(tensors, std::back_inserter(wholes), whole_of);
  return wholes;
}

// All that must be the same on every rank, a line for each.
std::string text_of(const Task& own, const Settings& settings) {
  const Problem& problem = own.problem;
  std::vector<std::string> lines{
      concat(own.name(), " with ", counted(count_of(own.results), "result")),
      problem.upper ? "the upper triangle" : "no upper triangle",
      problem.operation == Operation::solve_positive ? "a positive-definite a" : "any a",
      concat("transpose ", static_cast<int>(problem.transpose)),
      problem.unit_diagonal ? "a unit diagonal" : "no unit diagonal",
      problem.full ? "full matrices" : "reduced matrices",
      problem.with_status ? "a status" : "no status",
      problem.subset ? concat("the subset ", problem.subset->first, ",", problem.subset->second)
                     : "no subset",
      problem.rcond ? concat("rcond ", format_number(*problem.rcond, 17)) : "no rcond",
      settings.trace_path.empty() ? "no --trace" : "--trace",
      settings.checkpoint.empty() ? "no --checkpoint" : "--checkpoint " + settings.checkpoint};
  for (const auto* roles : {&own.operands, &own.results}) {
    for (const auto& [name, core_ndim, tensor] : *roles) {
      const std::string file = roles == &own.results ? " in the file " + tensor.path : " in a file";
      lines.push_back(
          concat(name, " of ", name_of(tensor.dtype), " with shape ",
                 format_shape(whole_of(tensor).shape), is_named_file(tensor) ? file : "",
                 tensor.is_block() ? " in blocks" : "", tensor.conjugated ? ", conjugated" : ""));
    }
  }
  lines.push_back(concat("work in ", name_of(own.dtype)));  // real results hide a complex dtype
  return join(lines, "\n");
}

void adopt_block(Role& role, const Tensor& given) {
  if (!given.is_block()) return;
  if (is_named_file(given) || store_of(given) != nullptr || sparse_of(given) != nullptr)
    fail_value(role.name, " is sparse, a file or a store, and so cannot be a block.");
  check_layout(given, role.name);
  role.tensor = given;
  role.tensor.strides = strides_of(given);
}

void cut_into_blocks(Tensor& result, int rank, int size) {
  const Box block = default_block(result.shape, rank, size);
  result.whole_shape = std::exchange(result.shape, block.extents);
  result.origin = block.origin;
  result.strides = c_order_strides(result.shape);
}

}  // namespace

SharedTask gather_task(Group& group, const Problem& problem, const std::vector<Tensor>& operands,
                       const std::vector<Tensor>& results, const Settings& settings) {
  const Task whole = make_task(problem, wholes_of(operands), wholes_of(results), settings);
  Task own = whole;
  for (size_t i = 0; i < operands.size(); ++i) adopt_block(own.operands[i], operands[i]);
  for (size_t i = 0; i < results.size(); ++i) {
    Role& result = own.results[i];
    adopt_block(result, results[i]);
    if (results[i].is_block())
      check_output(results[i], results[i].shape, "the result " + result.name);
  }
  if (results.empty() && std::ranges::any_of(operands, &Tensor::is_block)) {
    for (Role& result : own.results) {
      if (result.core_ndim == 2) cut_into_blocks(result.tensor, group.rank(), group.size());
    }
  }
  group.require_same("their calls", text_of(own, settings));
  for (const auto* roles : {&own.operands, &own.results}) {
    for (const auto& [name, core_ndim, tensor] : *roles) {
      if (tensor.is_block())
        gather_blocks(group, tensor.whole_shape, {tensor.origin, tensor.shape}, name);
    }
  }
  return {whole, own};
}

SharedTask as_forecast(SharedTask task, int rank, int ranks) {
  bool has_blocks = false;
  for (auto& [name, core_ndim, tensor] : task.own.operands) {
    if (tensor.is_block() || !is_forecast_in_blocks(tensor, name)) continue;
    cut_into_blocks(tensor, rank, ranks);
    has_blocks = true;
  }
  for (auto& [name, core_ndim, tensor] : task.own.results) {
    if (has_blocks && core_ndim == 2 && !tensor.is_block() && !is_named_file(tensor))
      cut_into_blocks(tensor, rank, ranks);
  }
  return task;
}

}  // namespace einfold::linalg
