// The public C++ functions of contractions.
#include "array/context.h"
#include "base/errors.h"
#include "contract/contraction.h"
#include "contract/gradient/gradient.h"
#include "contract/small_plan.h"
#include "einfold/einfold.hpp"
#include "linalg/call/factorize.h"
#include "machine/recent_machine.h"
#include "runtime/plan_cache.h"
#include "store/pending_file.h"

namespace einfold {

struct Plan::State : Contraction {
  using Contraction::Contraction;
};

Plan::Plan(const Subscripts& subscripts, const std::vector<Tensor>& operands,
           const Options& options, const Tensor* out, const RunControl& control)
    : state_(std::make_shared<State>(Call(options, control), Einsum{subscripts, operands, out})) {}

Plan Plan::load(const std::string& path, const std::vector<Tensor>& operands,
                const Options& options, const Tensor* out, const RunControl& control) {
  const Network network = read_network(path);
  if (const auto fitted = fit_text_operands(network.subscripts, operands)) {
    return load(path, *fitted, options, out, control);
  }
  if (operands.size() != network.shapes.size()) {
    fail_value(path, " is for ", counted(count_of(network.shapes), "operand"), ", not ",
               operands.size(), ".");
  }
  for (int i = 0; i < count_of(operands); ++i) {
    const Shape shape = whole_of(operands[i]).shape;
    if (shape == network.shapes[i]) continue;
    fail_value("operand ", i, " has shape ", format_shape(shape), ", but ", path, " is for ",
               format_shape(network.shapes[i]), ".");
  }
  return {network.subscripts, operands, options, out, control};
}

std::string Plan::json() const { return state_->saved_plan(); }

void Plan::save(const std::string& path) const { write_text_file(path, json()); }

void Plan::save_html(const std::string& path) const { write_text_file(path, state_->page()); }

const Contraction& PlanAccess::contraction(const Plan& plan) { return *plan.state_; }

const Compiled* PlanAccess::compiled(const Plan& plan) { return plan.state_->compiled(); }

const Tensor& Plan::result() const { return state_->result(); }

const Report& Plan::report() const { return state_->report(); }

Report Plan::run(const std::vector<Tensor>& operands, const Tensor& out,
                 const RunControl& control) const {
  return state_->run(operands, out, control);
}

Report Plan::run(std::span<const void* const> operands, void* out,
                 const RunControl& control) const {
  return state_->run(operands, out, control);
}

Tensor describe_result(const Subscripts& subscripts, const std::vector<Tensor>& operands,
                       const Options& options) {
  return describe_contraction({options, {}}, subscripts, operands);
}

Symmetry result_symmetry(const Subscripts& subscripts, const std::vector<Tensor>& operands) {
  return symmetry_of_result(subscripts, operands);
}

Report einsum(const Subscripts& subscripts, const std::vector<Tensor>& operands, const Tensor& out,
              const Options& options, const RunControl& control) {
  return contract({options, control}, subscripts, operands, out);
}

Report value_and_grad(const Plan& plan, const std::vector<Tensor>& operands,
                      const Derivatives& derivatives, const RunControl& control) {
  const Contraction& planned = PlanAccess::contraction(plan);
  return gradient::differentiate({planned.settings(), control}, planned, operands, derivatives);
}

Report value_and_grad(const Subscripts& subscripts, const std::vector<Tensor>& operands,
                      const Derivatives& derivatives, const Options& options,
                      const RunControl& control) {
  return gradient::differentiate({options, control}, subscripts, operands, derivatives);
}

Report estimate_gradients(const Plan& plan, const std::vector<int>& gradient_of,
                          const RunControl& control) {
  const Contraction& planned = PlanAccess::contraction(plan);
  return gradient::estimate({planned.settings(), control}, planned, gradient_of);
}

void release_memory() {
  gradient::forget_plans();
  PlanCache<Compiled>::instance().clear();
  forget_patterns();
  forget_recent_machines();
  linalg::forget_plans();
  arrays::forget_contexts();
  release_idle_queues();
  evict_all_blocks();
}

}  // namespace einfold
