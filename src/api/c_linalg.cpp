// The C ABI of the factorizations and of decompose, over the C++ interface.
#include <utility>

#include "api/c_bridge.h"
#include "einfold/decompose.hpp"
#include "einfold/linalg.hpp"

namespace einfold {
namespace {

// The first release's sizes.
constexpr size_t least_problem_size = offsetof(einfold_linalg_problem, rcond) + sizeof(void*);
constexpr size_t least_decomposition_size =
    offsetof(einfold_decomposition, column_major) + sizeof(int32_t);
constexpr size_t least_info_size =
    offsetof(einfold_decompose_info, discarded_weight) + sizeof(double);

linalg::SpectralFunction function_from(einfold_spectral_function function, void* user_data) {
  if (function == nullptr) return {};
  return [=](std::span<const double> w, std::span<std::complex<double>> values) {
    const int code =
        function(user_data, w.size(), w.data(), reinterpret_cast<einfold_scalar*>(values.data()));
    if (code != 0)
      fail_value("the function of the eigenvalues failed, with the result ", code, ".");
  };
}

linalg::Problem problem_from(const einfold_linalg_problem* caller) {
  const auto given =
      read_sized(required(caller, "problem"), least_problem_size, "einfold_linalg_problem");
  if (given.operation < 0 || given.operation > EINFOLD_EIGH_APPLY) {
    fail_value("the operation ", given.operation, " is no einfold_linalg_operation.");
  }
  linalg::Problem problem{static_cast<linalg::Operation>(given.operation), given.upper != 0,
                          given.full != 0, given.with_status != 0};
  if (given.subset != nullptr) problem.subset = {given.subset[0], given.subset[1]};
  if (given.rcond != nullptr) problem.rcond = *given.rcond;
  if (given.transpose < 0 || given.transpose > 2)
    fail_value("transpose is ", given.transpose, ", but must be 0, 1 or 2.");
  problem.transpose = static_cast<linalg::Transpose>(given.transpose);
  problem.unit_diagonal = given.unit_diagonal != 0;
  problem.function = function_from(given.function, given.user_data);
  return problem;
}

Decomposition decomposition_from(const einfold_decomposition* caller) {
  if (caller == nullptr) return {};
  const auto given = read_sized(caller, least_decomposition_size, "einfold_decomposition");
  Decomposition how{.abs_cutoff = given.abs_cutoff,
                    .rel_cutoff = given.rel_cutoff,
                    .discarded_weight_cutoff = given.discarded_weight_cutoff,
                    .contracts = given.contracts != 0,
                    .column_major = given.column_major != 0};
  if (given.method != nullptr) how.method = given.method;
  if (given.max_extent != nullptr) how.max_extent = *given.max_extent;
  if (given.normalization != nullptr) how.normalization = given.normalization;
  if (given.partition != nullptr) how.partition = given.partition;
  if (given.iterations != nullptr) how.iterations = *given.iterations;
  return how;
}

AllocateFactor allocator_from(einfold_allocate_factor allocate, void* user_data) {
  required(allocate, "allocate");
  return [=](einfold_factor factor, const Tensor& description) {
    einfold_tensor tensor = to_c(description);
    if (allocate(user_data, factor, &tensor) == 0) return from_c(tensor, true);
    throw BudgetError(concat("the caller has no memory for a factor of shape ",
                             format_shape(description.shape), "."),
                      checked_volume(description.shape, size_of(description.dtype), "a factor"), 0);
  };
}

void write_info(const einfold_decompose_info& info, einfold_decompose_info* target) {
  if (target != nullptr) write_sized(info, target, least_info_size, "einfold_decompose_info");
}

}  // namespace

}  // namespace einfold

using einfold::decomposition_from;
using einfold::from_c;
using einfold::guard;
using einfold::last_report;
using einfold::options_of;
using einfold::problem_from;
using einfold::required;

einfold_status einfold_linalg_run(const einfold_context* context,
                                  const einfold_linalg_problem* problem, size_t operand_count,
                                  const einfold_tensor* operands, size_t result_count,
                                  const einfold_tensor* results) {
  return einfold_linalg_run_with(context, problem, operand_count, operands, result_count, results,
                                 nullptr);
}

einfold_status einfold_linalg_run_with(const einfold_context* context,
                                       const einfold_linalg_problem* problem, size_t operand_count,
                                       const einfold_tensor* operands, size_t result_count,
                                       const einfold_tensor* results,
                                       const einfold_control* control) {
  return guard(context, [&] {
    last_report() = einfold::linalg::run(problem_from(problem), from_c(operands, operand_count),
                                         from_c(results, result_count, true), options_of(context),
                                         from_c(control));
  });
}

einfold_status einfold_linalg_describe(const einfold_context* context,
                                       const einfold_linalg_problem* problem, size_t operand_count,
                                       const einfold_tensor* operands, size_t* result_count,
                                       einfold_tensor* results) {
  return guard(context, [&] {
    std::vector<einfold::Tensor> described = einfold::linalg::describe_results(
        problem_from(problem), from_c(operands, operand_count), options_of(context));
    const size_t room = std::exchange(*required(result_count, "result_count"), described.size());
    if (room < described.size()) {
      einfold::fail_value("there are ", described.size(), " results, but room for ", room, ".");
    }
    einfold::write_descriptions(std::move(described), required(results, "results"));
  });
}

einfold_status einfold_linalg_dry_run(const einfold_context* context,
                                      const einfold_linalg_problem* problem, size_t operand_count,
                                      const einfold_tensor* operands, size_t result_count,
                                      const einfold_tensor* results) {
  return guard(context, [&] {
    last_report() =
        einfold::linalg::dry_run(problem_from(problem), from_c(operands, operand_count),
                                 from_c(results, result_count, true), options_of(context));
  });
}

einfold_status einfold_decompose(const einfold_context* context, const char* subscripts,
                                 size_t operand_count, const einfold_tensor* operands,
                                 const einfold_decomposition* how, einfold_allocate_factor allocate,
                                 void* user_data, einfold_decompose_info* info,
                                 const einfold_control* control) {
  return guard([&] {
    einfold::write_info({}, info);  // a bad size is found before the work
    const einfold::Decomposed done =
        einfold::decompose(required(subscripts, "subscripts"), from_c(operands, operand_count),
                           decomposition_from(how), einfold::allocator_from(allocate, user_data),
                           options_of(context), from_c(control));
    last_report() = done.report;
    einfold::write_info(done.info, info);
  });
}

einfold_status einfold_decompose_dry_run(const einfold_context* context, const char* subscripts,
                                         const einfold_tensor* operand,
                                         const einfold_decomposition* how) {
  return guard([&] {
    last_report() = einfold::decompose_dry_run(required(subscripts, "subscripts"),
                                               from_c(*required(operand, "operand"), false),
                                               decomposition_from(how), options_of(context));
  });
}
