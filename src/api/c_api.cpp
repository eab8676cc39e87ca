// The C ABI of contractions, over the C++ interface.
#include "api/c_bridge.h"
#include "base/log.h"
#include "contract/contraction.h"
#include "einfold/doctor.h"
#include "einfold/doctor.hpp"
#include "einfold/gradient.h"
#include "einfold/gradient.hpp"
#include "einfold/network.h"
#include "einfold/structure.h"
#include "einfold/structure.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the name is C's.
struct einfold_plan {
  einfold::Plan plan;
  size_t operand_count;
  einfold_context context;
  std::string report = plan.report().json();
  std::string text = plan.report().text();
  const einfold::Compiled* compiled = einfold::PlanAccess::compiled(plan);
  bool is_instant = compiled != nullptr && compiled->is_instant();
};

namespace einfold {
namespace {

template <class Make>
einfold_status make_plan(const einfold_context* context, const einfold_tensor* out,
                         size_t operand_count, einfold_plan** plan, const Make& make) {
  return guard(context, [&] {
    *required(plan, "plan") = nullptr;
    const Tensor output = out == nullptr ? Tensor{} : from_c(*out, true);
    const Plan made = make(out == nullptr ? nullptr : &output);
    *plan = new einfold_plan{made, operand_count, {options_of(context)}};
  });
}

std::vector<int> places_from_c(const int32_t* gradient_of, size_t operand_count) {
  if (gradient_of == nullptr) return {};
  return {gradient_of, gradient_of + operand_count};
}

Derivatives derivatives_from_c(const einfold_derivatives* caller, size_t operand_count) {
  constexpr size_t least_size = offsetof(einfold_derivatives, gradient_of) + sizeof(int32_t*);
  const auto given = read_sized(required(caller, "derivatives"), least_size, "einfold_derivatives");
  Derivatives derivatives{.gradients = from_c(given.gradients, given.gradient_count, true),
                          .gradient_of = places_from_c(given.gradient_of, operand_count)};
  if (given.cotangent != nullptr) derivatives.cotangent = from_c(*given.cotangent, false);
  if (given.value != nullptr) derivatives.value = from_c(*given.value, true);
  return derivatives;
}

}  // namespace
}  // namespace einfold

using einfold::from_c;
using einfold::guard;
using einfold::last_report;
using einfold::required;

const char* einfold_version() { return EINFOLD_VERSION; }

einfold_status einfold_context_create(einfold_context** context) {
  return guard([&] {
    required(context, "context");
    *context = new einfold_context;
  });
}

einfold_status einfold_context_set(einfold_context* context, const char* option,
                                   const char* value) {
  return guard([&] {
    required(context, "context")->options.set(required(option, "option"), required(value, "value"));
  });
}

void einfold_context_destroy(einfold_context* context) { delete context; }

einfold_status einfold_einsum(const einfold_context* context, const char* subscripts,
                              size_t operand_count, const einfold_tensor* operands,
                              const einfold_tensor* out) {
  return einfold_einsum_with(context, subscripts, operand_count, operands, out, nullptr);
}

einfold_status einfold_einsum_with(const einfold_context* context, const char* subscripts,
                                   size_t operand_count, const einfold_tensor* operands,
                                   const einfold_tensor* out, const einfold_control* control) {
  return guard(context, [&] {
    last_report() = einfold::einsum(
        required(subscripts, "subscripts"), from_c(operands, operand_count),
        from_c(*required(out, "out"), true), einfold::options_of(context), from_c(control));
  });
}

einfold_status einfold_einsum_describe(const einfold_context* context, const char* subscripts,
                                       size_t operand_count, const einfold_tensor* operands,
                                       einfold_tensor* result) {
  return guard([&] {
    einfold::write_descriptions(
        {einfold::describe_result(required(subscripts, "subscripts"),
                                  from_c(operands, operand_count), einfold::options_of(context))},
        required(result, "result"));
  });
}

einfold_status einfold_einsum_symmetry(const char* subscripts, size_t operand_count,
                                       const einfold_tensor* operands, const char** symmetry) {
  return guard([&] {
    thread_local std::string latest;
    latest = einfold::format_symmetry(einfold::result_symmetry(required(subscripts, "subscripts"),
                                                               from_c(operands, operand_count)));
    *required(symmetry, "symmetry") = latest.c_str();
  });
}

einfold_status einfold_plan_create(const einfold_context* context, const char* subscripts,
                                   size_t operand_count, const einfold_tensor* operands,
                                   const einfold_tensor* out, einfold_plan** plan) {
  return einfold::make_plan(context, out, operand_count, plan, [&](const einfold::Tensor* output) {
    return einfold::Plan(required(subscripts, "subscripts"), from_c(operands, operand_count),
                         einfold::options_of(context), output);
  });
}

einfold_status einfold_plan_save(const einfold_plan* plan, const char* path) {
  return guard([&] { required(plan, "plan")->plan.save(required(path, "path")); });
}

einfold_status einfold_plan_load(const einfold_context* context, const char* path,
                                 size_t operand_count, const einfold_tensor* operands,
                                 const einfold_tensor* out, einfold_plan** plan) {
  return einfold::make_plan(context, out, operand_count, plan, [&](const einfold::Tensor* output) {
    return einfold::Plan::load(required(path, "path"), from_c(operands, operand_count),
                               einfold::options_of(context), output);
  });
}

einfold_status einfold_plan_result(const einfold_plan* plan, einfold_tensor* result) {
  return guard([&] {
    einfold::write_tensor(required(plan, "plan")->plan.result(), required(result, "result"));
  });
}

const char* einfold_plan_report(const einfold_plan* plan) {
  return plan == nullptr ? nullptr : plan->report.c_str();
}

const char* einfold_plan_text(const einfold_plan* plan) {
  return plan == nullptr ? nullptr : plan->text.c_str();
}

einfold_status einfold_plan_run(const einfold_plan* plan, const void* const* operands, void* out,
                                void* stream) {
  return guard([&] {
    required(plan, "plan");
    const std::span addresses(required(operands, "operands"), plan->operand_count);
    if (plan->is_instant && plan->compiled->try_instant(addresses, out)) {
      // Copy the report only if it changed: the copy is a large part of so short a run.
      einfold::Report& last = last_report();
      const einfold::Report& planned = plan->compiled->report();
      if (last.outline != planned.outline || last.seconds) last = planned;
      return;
    }
    last_report() = plan->plan.run(addresses, out, {.stream = stream});
  });
}

einfold_status einfold_plan_run_with(const einfold_plan* plan, size_t operand_count,
                                     const einfold_tensor* operands, const einfold_tensor* out,
                                     const einfold_control* control) {
  return guard(plan == nullptr ? nullptr : &plan->context, [&] {
    last_report() = required(plan, "plan")
                        ->plan.run(from_c(operands, operand_count),
                                   from_c(*required(out, "out"), true), from_c(control));
  });
}

einfold_status einfold_value_and_grad(const einfold_context* context, const char* subscripts,
                                      size_t operand_count, const einfold_tensor* operands,
                                      const einfold_derivatives* derivatives,
                                      const einfold_control* control) {
  return guard(context, [&] {
    last_report() =
        einfold::value_and_grad(required(subscripts, "subscripts"), from_c(operands, operand_count),
                                einfold::derivatives_from_c(derivatives, operand_count),
                                einfold::options_of(context), from_c(control));
  });
}

einfold_status einfold_plan_value_and_grad(const einfold_plan* plan, size_t operand_count,
                                           const einfold_tensor* operands,
                                           const einfold_derivatives* derivatives,
                                           const einfold_control* control) {
  return guard(plan == nullptr ? nullptr : &plan->context, [&] {
    last_report() = einfold::value_and_grad(
        required(plan, "plan")->plan, from_c(operands, operand_count),
        einfold::derivatives_from_c(derivatives, operand_count), from_c(control));
  });
}

einfold_status einfold_plan_estimate_gradients(const einfold_plan* plan,
                                               const int32_t* gradient_of) {
  return guard(plan == nullptr ? nullptr : &plan->context, [&] {
    const size_t count = required(plan, "plan")->operand_count;
    last_report() =
        einfold::estimate_gradients(plan->plan, einfold::places_from_c(gradient_of, count));
  });
}

void einfold_plan_destroy(einfold_plan* plan) { delete plan; }

void einfold_release_memory() { guard(einfold::release_memory); }

void einfold_set_log_handler(einfold_log_handler handler, void* user) {
  einfold::set_log_handler(handler, user);
}

einfold_status einfold_doctor(const einfold_context* context, const char** json,
                              const char** text) {
  return guard([&] {
    thread_local einfold::Diagnosis latest;
    latest = einfold::doctor(einfold::options_of(context));
    if (json != nullptr) *json = latest.json.c_str();
    if (text != nullptr) *text = latest.text.c_str();
  });
}
