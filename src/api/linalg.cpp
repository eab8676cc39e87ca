// The public C++ functions of factorizations and of decompose.
#include "base/errors.h"
#include "decompose/decompose.h"
#include "linalg/call/factorize.h"

namespace einfold {
namespace {

// Only decompose may give an svd a function.
void refuse_truncation(const linalg::Problem& problem) {
  if (problem.operation == linalg::Operation::svd && problem.function)
    fail_value("svd takes no 'function'.");
}

}  // namespace

std::vector<Tensor> linalg::describe_results(const Problem& problem,
                                             const std::vector<Tensor>& operands,
                                             const Options& options) {
  refuse_truncation(problem);
  return describe({options, {}}, problem, operands);
}

Report linalg::dry_run(const Problem& problem, const std::vector<Tensor>& operands,
                       const std::vector<Tensor>& results, const Options& options) {
  return dry_run(problem, operands, results, options, {});
}

Report linalg::dry_run(const Problem& problem, const std::vector<Tensor>& operands,
                       const std::vector<Tensor>& results, const Options& options,
                       const RunControl& control) {
  refuse_truncation(problem);
  return estimate({options, control}, problem, operands, results);
}

Report linalg::run(const Problem& problem, const std::vector<Tensor>& operands,
                   const std::vector<Tensor>& results, const Options& options,
                   const RunControl& control) {
  refuse_truncation(problem);
  return factorize({options, control}, problem, operands, results);
}

Decomposed decompose(std::string_view subscripts, const std::vector<Tensor>& operands,
                     const Decomposition& how, const AllocateFactor& allocate,
                     const Options& options, const RunControl& control) {
  return splitting::split({options, control}, subscripts, operands, how, &allocate);
}

Report decompose_dry_run(std::string_view subscripts, const Tensor& operand,
                         const Decomposition& how, const Options& options) {
  return splitting::split({options, {}}, subscripts, {operand}, how, nullptr).report;
}

}  // namespace einfold
