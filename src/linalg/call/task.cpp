#include "linalg/call/task.h"

#include <algorithm>
#include <cmath>

#include "base/dense.h"
#include "base/errors.h"
#include "runtime/aliasing.h"
#include "runtime/open_tensors.h"
#include "runtime/packed.h"
#include "store/formats.h"

namespace einfold::linalg {
namespace {

bool is_one_of(Operation operation, std::initializer_list<Operation> set) {
  return std::ranges::count(set, operation) > 0;
}

void check_problem(const Task& task) {
  using enum Operation;
  const Problem& problem = task.problem;
  const auto require = [&](bool given, std::string_view what,
                           std::initializer_list<Operation> set) {
    if (given && !is_one_of(problem.operation, set))
      fail_value(task.name(), " takes no '", what, "'.");
  };
  require(problem.upper, "upper",
          {eigh, eigvalsh, cholesky, solve_positive, solve_triangular, eigh_apply});
  require(problem.transpose != Transpose::none, "transpose", {solve_triangular});
  require(problem.unit_diagonal, "unit_diagonal", {solve_triangular});
  require(problem.function != nullptr, "function", {eigh_apply, svd});
  if (problem.transpose > Transpose::adjoint) fail_value("there is no such transpose.");
  require(problem.full, "full", {svd, qr});
  require(problem.subset.has_value(), "subset", {eigh, eigvalsh, svd, svdvals});
  if (problem.subset && problem.full) fail_value("a subset of an svd has no full matrices.");
  require(problem.rcond.has_value(), "rcond", {lstsq, pinv});
  if (problem.rcond && std::isnan(*problem.rcond)) fail_value("rcond is not a number.");
  if (task.m != task.n && !is_one_of(problem.operation, {svd, svdvals, qr, qr_r, lstsq, pinv})) {
    fail_value(task.name(), " needs square matrices, but a has shape ",
               format_shape(task.operands[0].tensor.shape), ".");
  }
  const auto [first, last] = problem.subset.value_or(std::pair<Index, Index>{});
  const Index count = std::min(task.m, task.n);
  if (problem.subset && (first < 0 || last < first || last >= count)) {
    fail_value(problem.operation <= eigvalsh ? "the eigenvalues " : "the singular values ", first,
               " to ", last, " were asked for, but they count from 0 to ", count - 1,
               ", and the first comes first.");
  }
}

void check_operand_count(const Task& task, size_t count) {
  using enum Operation;
  const Operation operation = task.problem.operation;
  const bool needs_b =
      is_one_of(operation, {solve, lstsq, solve_positive, solve_triangular, eigh_apply});
  const bool takes_b = needs_b || is_one_of(operation, {eigh, eigvalsh});
  if ((count == 1 && !needs_b) || (count == 2 && takes_b)) return;
  fail_value(task.name(), " takes ", takes_b && !needs_b ? "1 or " : "",
             counted(takes_b ? 2 : 1, "operand"), ", not ", count, ".");
}

void check_second_operand(const Task& task) {
  const Shape& a = task.operands[0].tensor.shape;
  const Shape& b = task.operands[1].tensor.shape;
  const bool has_columns = !task.is_generalized() || b.back() == task.n;
  if (b.end()[-task.operands[1].core_ndim] == task.m && has_columns) return;
  fail_value("a has shape ", format_shape(a), ", so b needs ", counted(task.m, "row"),
             task.is_generalized() ? " and as many columns" : "", ", but it has shape ",
             format_shape(b), ".");
}

// As in NumPy, integers and booleans count as float64.
DType work_type(const Task& task, const Settings& settings) {
  std::vector<DType> dtypes;
  for (const Role& operand : task.operands) {
    const DType dtype = operand.tensor.dtype;
    dtypes.push_back(kind_of(dtype) < Kind::real ? DType::float64 : dtype);
  }
  const DType dtype = settings.dtype.value_or(promote(dtypes));
  if (!is_blas_type(dtype)) {
    fail_type(task.name(), " cannot work in ", name_of(dtype),
              ", which is unsupported in linalg. Set the option dtype to float32, float64, "
              "complex64 or complex128.");
  }
  for (const Role& operand : task.operands) {
    check_cast(operand.tensor.dtype, dtype, operand.name, settings.casting);
  }
  return dtype;
}

Shape broadcast_batch(const Task& task) {
  Shape batch;
  for (const Role& operand : task.operands) {
    const Shape& shape = operand.tensor.shape;
    const Index rank = std::ssize(shape) - operand.core_ndim;
    if (rank > std::ssize(batch)) batch.insert(batch.begin(), rank - std::ssize(batch), 1);
    for (Index axis = 0; axis < rank; ++axis) {
      Index& extent = batch[std::ssize(batch) - rank + axis];
      if (extent == 1) extent = shape[axis];
      if (shape[axis] == 1 || shape[axis] == extent) continue;
      fail_value("the batches of a, of shape ", format_shape(task.operands[0].tensor.shape),
                 ", and of b, of shape ", format_shape(shape), ", do not broadcast.");
    }
  }
  return batch;
}

std::vector<Role> described_results(const Task& task) {
  using enum Operation;
  const auto& [problem, dtype, batch, m, n, operands, none, stays_single, limits] = task;
  const Tensor& a = operands.front().tensor;
  const DeviceId where = first_gpu({&a, 1}, {&operands.back().tensor, 1}).value_or(DeviceId{});
  std::vector<Role> results;
  const auto add = [&](const char* name, DType type, const Shape& core, bool by_rows = false) {
    Shape shape = task.batch;
    shape.insert(shape.end(), core.begin(), core.end());
    checked_volume(shape, size_of(type), name);
    std::vector<Index> strides = c_order_strides(shape);
    if (core.size() == 2 && !by_rows) {
      strides.end()[-2] = 1;
      strides.back() = std::max<Index>(core[0], 1);
    }
    results.push_back(
        {name, count_of(core), {nullptr, type, shape, strides, where.place, where.ordinal}});
  };
  const DType real = real_type_of(dtype);
  const Index k = std::min(m, n);
  const Operation operation = problem.operation;
  const Index count = problem.subset ? problem.subset->second - problem.subset->first + 1 : k;
  if (operation == eigh || operation == eigvalsh) add("w", real, {count});
  if (operation == eigh) add("v", dtype, {n, count});
  // A wide matrix's SVD is that of its transpose.
  if (operation == svd) add("u", dtype, {m, problem.full ? m : count}, m < n);
  if (operation == svd || operation == svdvals) add("s", real, {problem.function ? k : count});
  if (operation == svd) add("vh", dtype, {problem.full ? n : count, n}, m < n);
  if (operation == qr) add("q", dtype, {m, problem.full ? m : k});
  if (operation == qr || operation == qr_r) add("r", dtype, {problem.full ? m : k, n});
  // On the CPU the factor takes the operand's memory order, since only a GPU transposes cheaply.
  if (operation == cholesky) {
    add("l", dtype, {n, n}, where.is_cpu() ? std::abs(a.strides.back()) == 1 : problem.upper);
  }
  if (operation == inv || operation == pinv) add("x", dtype, {n, m});
  if (operation == det || operation == slogdet) add(operation == det ? "det" : "sign", dtype, {});
  if (operation == slogdet) add("logabsdet", real, {});
  if (task.has_right_side()) {
    const Shape columns =
        operands[1].core_ndim == 1 ? Shape{} : Shape{operands[1].tensor.shape.back()};
    add("x", dtype, columns.empty() ? Shape{n} : Shape{n, columns[0]});
    if (operation == eigh_apply) add("w", real, {n});
    if (operation == lstsq) {
      add("residuals", real, columns.empty() ? Shape{1} : columns);
      add("rank", DType::int32, {});
      add("s", real, {k});
    }
  }
  if (problem.with_status) add("status", DType::int32, {});
  return results;
}

void adopt_result(Role& role, const Tensor& given) {
  Tensor& tensor = role.tensor;
  if (given.conjugated) fail_value("only an operand may be marked as conjugated.");
  if (is_named_file(given)) {
    tensor = {nullptr, tensor.dtype, tensor.shape, c_order_strides(tensor.shape), Place::file,
              0,       given.path};
    return;
  }
  check_output(given, tensor.shape, concat("the result ", role.name));
  if (given.dtype != tensor.dtype) {
    fail_type("the result ", role.name, " must be ", name_of(tensor.dtype), ", not ",
              name_of(given.dtype), ".");
  }
  tensor = given;
  tensor.strides = strides_of(given);
}

// The address of the first element, as if any stripes followed each other in memory.
const void* origin_of(const Tensor& tensor) {
  if (!is_striped(tensor)) return tensor.data;
  const Storage& storage = tensor.backing->file;
  return storage.stripes->front().memory + storage.file_offset;
}

bool share_storage(const Tensor& first, const Tensor& second) {
  if (location_of(first) != location_of(second)) return false;
  if (is_striped(first) && first.backing->file.stripes != second.backing->file.stripes)
    return false;
  if (first.place != Place::file) {
    return spans_overlap(origin_of(first), byte_span(first), origin_of(second), byte_span(second));
  }
  return first.backing || second.backing ? first.backing == second.backing
                                         : same_output(first.path, second.path);
}

}  // namespace

std::string_view Task::name() const {
  constexpr std::array names{"eigh",
                             "eigvalsh",
                             "svd",
                             "svdvals",
                             "qr",
                             "qr",
                             "cholesky",
                             "solve",
                             "lstsq",
                             "inv",
                             "pinv",
                             "solve",
                             "solve_triangular",
                             "det",
                             "slogdet",
                             "eigh_apply"};
  return names.at(static_cast<size_t>(problem.operation));
}

std::string Task::title() const {
  return concat(name(), " of ", name_of(dtype), " of shape ",
                format_shape(operands[0].tensor.shape));
}

Index Task::members() const { return checked_volume(batch, 1, "the batch"); }

bool Task::has_pivots() const {
  using enum Operation;
  return is_generalized() ||
         is_one_of(problem.operation, {cholesky, solve, inv, solve_positive, solve_triangular});
}

bool Task::is_tiny_single() const {
  const auto is_tiny = [&](const Role& operand) {
    return can_cast(operand.tensor.dtype, dtype, Casting::safe) &&
           checked_volume(operand.tensor.shape, 1, operand.name) <= most_widened_elements;
  };
  return real_type_of(dtype) == DType::float32 && std::ranges::all_of(operands, is_tiny);
}

Task make_task(const Problem& problem, const std::vector<Tensor>& operands,
               const std::vector<Tensor>& results, const Settings& settings) {
  if (problem.operation > Operation::eigh_apply) fail_value("there is no such operation.");
  Task task{problem, {}, {}, 0, 0, {}, {}};
  check_operand_count(task, operands.size());
  if (operands.front().shape.size() < 2 || operands.back().shape.empty()) {
    const Subscripts least_ndims(operands.back().shape.empty() ? "ij,i" : "ij,...");
    const auto fitted = fit_text_operands(least_ndims, operands);
    if (fitted) return make_task(problem, *fitted, results, settings);
  }
  for (const Tensor& given : operands) {
    Role& role = task.operands.emplace_back(Role{task.operands.empty() ? "a" : "b", 2, given});
    if (task.has_right_side() && given.shape.size() <= 1) role.core_ndim = 1;
    check_layout(given, role.name);
    role.tensor.strides = strides_of(given);
    if (count_of(given.shape) < role.core_ndim) {
      fail_value(role.name, " has shape ", format_shape(given.shape), ", but ", task.name(),
                 " needs at least ", counted(role.core_ndim, "dimension"), " there.");
    }
  }
  task.m = operands[0].shape.end()[-2];
  task.n = operands[0].shape.back();
  check_problem(task);
  if (operands.size() == 2) check_second_operand(task);
  task.dtype = work_type(task, settings);
  task.batch = broadcast_batch(task);
  task.results = described_results(task);
  if (!results.empty() && results.size() != task.results.size()) {
    fail_value("this ", task.name(), " has ", counted(count_of(task.results), "result"), ", not ",
               results.size(), ".");
  }
  for (size_t i = 0; i < results.size(); ++i) adopt_result(task.results[i], results[i]);
  return task;
}

void check_addresses(const Task& task, std::span<const Tensor> operands,
                     std::span<const Tensor> results, const Settings& settings) {
  for (size_t i = 0; i < operands.size(); ++i) check_data(operands[i], task.operands[i].name);
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& out = results[i];
    const std::string& name = task.results[i].name;
    check_data(out, name);
    for (size_t j = 0; j < i; ++j) {
      if (share_storage(results[j], out) || maps_file_of(out, results[j]))
        fail_value("the results ", task.results[j].name, " and ", name, " overlap.");
    }
    for (size_t j = 0; j < operands.size() && out.place != Place::file; ++j) {
      const Tensor& in = operands[j];
      if (!share_storage(data_of(in), out)) continue;
      const bool can_replace = task.problem.operation == Operation::cholesky &&
                               origin_of(in) == origin_of(out) && in.dtype == out.dtype &&
                               strides_of(in) == strides_of(out) && !in.conjugated;
      if (can_replace && settings.overwrite) continue;
      fail_value("the result ", name, " overlaps ", task.operands[j].name,
                 can_replace ? ". To factor it in place, set the option overwrite."
                             : ". Give it memory of its own.");
    }
  }
}

Report::Outline outline_of(const Task& task, Usage usage, const Budgets& budgets) {
  for (const auto* roles : {&task.operands, &task.results}) {
    for (const Role& role : *roles)
      usage.hold({Place::file}, bytes_of_stores({&role.tensor, 1}, {}));
  }
  return {std::string(task.name()), task.title(), std::move(usage), budgets};
}

std::vector<Tensor> completed(const Task& task, std::vector<Tensor> results) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (is_named_file(results[i])) results[i] = task.results[i].tensor;
  }
  return results;
}

}  // namespace einfold::linalg
