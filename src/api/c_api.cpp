// The C ABI, over the C++ interface.
#include <new>

#include "api/compiled.h"
#include "base/errors.h"
#include "base/log.h"
#include "einfold/doctor.h"
#include "einfold/doctor.hpp"
#include "einfold/einfold.h"
#include "einfold/einfold.hpp"
#include "einfold/linalg.hpp"
#include "einfold/network.h"
#include "expr/expression.h"

// NOLINTBEGIN(readability-identifier-naming): the names are C's.
struct einfold_context {
  einfold::Options options;
};

struct einfold_plan {
  einfold::Plan plan;
  size_t operand_count;
  std::string report;
  const einfold::Compiled* compiled = &einfold::PlanAccess::compiled(plan);
  bool is_instant = compiled->is_instant();
};
// NOLINTEND(readability-identifier-naming)

namespace einfold {
namespace {

// The first release's einfold_tensor. Later ones may only add to it.
constexpr size_t least_tensor_size = offsetof(einfold_tensor, path) + sizeof(const char*);

struct ThreadState {
  std::string error;
  Report report;
  std::string report_json;
};

ThreadState& thread_state() {
  thread_local ThreadState state;
  return state;
}

template <class Body>
einfold_status guard(const Body& body) noexcept {
  try {
    body();
    return EINFOLD_OK;
  } catch (const Error& error) {
    thread_state().error = error.what();
    return error.status();
  } catch (const std::bad_alloc&) {
    thread_state().error = "out of memory";
    return EINFOLD_ERROR_BUDGET;
  } catch (const std::exception& error) {
    thread_state().error = error.what();
    return EINFOLD_ERROR_INTERNAL;
  }
}

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail_value("the argument '", name, "' is NULL.");
  return pointer;
}

void check_size(const einfold_tensor& tensor) {
  if (tensor.size < least_tensor_size) {
    fail_value("an einfold_tensor has size ", tensor.size, ". Set it to sizeof(einfold_tensor).");
  }
}

Tensor from_c(const einfold_tensor& given, bool is_output) {
  check_size(given);
  if (given.place == EINFOLD_FILE && given.path != nullptr) {
    return is_output ? output_file(given.path) : input_file(given.path);
  }
  if (given.rank < 0 || given.rank > max_dimensions) {
    fail_value("an einfold_tensor has rank ", given.rank, "; the limit is ", max_dimensions, ".");
  }
  if (given.dtype < 0 || given.dtype > EINFOLD_COMPLEX128) {
    fail_type("an einfold_tensor has dtype ", given.dtype, ", which is no einfold_dtype.");
  }
  if (given.place < 0 || given.place > EINFOLD_HIP) {
    fail_value("an einfold_tensor has place ", given.place, ", which is no einfold_place.");
  }
  Tensor tensor{given.data, static_cast<DType>(given.dtype), {},
                {},         static_cast<Place>(given.place), given.device};
  if (given.rank > 0) tensor.shape.assign(required(given.shape, "shape"), given.shape + given.rank);
  if (given.strides != nullptr) tensor.strides.assign(given.strides, given.strides + given.rank);
  return tensor;
}

// The array's step is the caller's own idea of the struct's size.
std::vector<Tensor> from_c(const einfold_tensor* operands, size_t count, bool are_results = false) {
  std::vector<Tensor> tensors;
  for (const auto* next = reinterpret_cast<const char*>(operands); tensors.size() < count;
       next += operands->size) {
    tensors.push_back(from_c(*reinterpret_cast<const einfold_tensor*>(
                                 required(next, are_results ? "results" : "operands")),
                             are_results));
  }
  return tensors;
}

linalg::Problem from_c(const einfold_linalg_problem* given) {
  // The first release's size. Later ones may only add to it.
  if (required(given, "problem")->size < offsetof(einfold_linalg_problem, rcond) + sizeof(void*)) {
    fail_value("the problem has size ", given->size, ". Set it to sizeof(einfold_linalg_problem).");
  }
  if (given->operation < 0 || given->operation > EINFOLD_PINV) {
    fail_value("the operation ", given->operation, " is no einfold_linalg_operation.");
  }
  linalg::Problem problem{static_cast<linalg::Operation>(given->operation), given->upper != 0,
                          given->full != 0, given->with_status != 0};
  if (given->subset != nullptr) problem.subset = {given->subset[0], given->subset[1]};
  if (given->rcond != nullptr) problem.rcond = *given->rcond;
  return problem;
}

Options options_of(const einfold_context* context) {
  return context == nullptr ? Options{} : context->options;
}

template <class Make>
einfold_status make_plan(const einfold_tensor* out, size_t operand_count, einfold_plan** plan,
                         const Make& make) {
  return guard([&] {
    *required(plan, "plan") = nullptr;
    const Tensor output = out == nullptr ? Tensor{} : from_c(*out, true);
    const Plan made = make(out == nullptr ? nullptr : &output);
    *plan = new einfold_plan{made, operand_count, made.report().json()};
  });
}

}  // namespace
}  // namespace einfold

using einfold::from_c;
using einfold::guard;
using einfold::required;
using einfold::thread_state;

const char* einfold_version() { return EINFOLD_VERSION; }

const char* einfold_last_error() { return thread_state().error.c_str(); }

const char* einfold_last_report() {
  auto& state = thread_state();
  if (!state.report.outline && !state.report.summary) return nullptr;
  const einfold_status status = guard([&] {
    // An unchanged text keeps its address.
    if (std::string json = state.report.json(); json != state.report_json) state.report_json = json;
  });
  return status == EINFOLD_OK ? state.report_json.c_str() : nullptr;
}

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
  return guard([&] {
    thread_state().report =
        einfold::einsum(required(subscripts, "subscripts"), from_c(operands, operand_count),
                        from_c(*required(out, "out"), true), einfold::options_of(context));
  });
}

einfold_status einfold_plan_create(const einfold_context* context, const char* subscripts,
                                   size_t operand_count, const einfold_tensor* operands,
                                   const einfold_tensor* out, einfold_plan** plan) {
  return einfold::make_plan(out, operand_count, plan, [&](const einfold::Tensor* output) {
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
  return einfold::make_plan(out, operand_count, plan, [&](const einfold::Tensor* output) {
    return einfold::Plan::load(required(path, "path"), from_c(operands, operand_count),
                               einfold::options_of(context), output);
  });
}

einfold_status einfold_plan_result(const einfold_plan* plan, einfold_tensor* result) {
  return guard([&] {
    const einfold::Tensor& tensor = required(plan, "plan")->plan.result();
    einfold::check_size(*required(result, "result"));
    *result = {.size = result->size,
               .data = nullptr,
               .shape = tensor.shape.data(),
               .strides = tensor.strides.data(),
               .rank = einfold::count_of(tensor.shape),
               .dtype = static_cast<int32_t>(tensor.dtype),
               .place = static_cast<int32_t>(tensor.place),
               .device = tensor.device,
               .path = nullptr,
               .whole_shape = nullptr,
               .origin = nullptr,
               .conjugated = 0};
  });
}

const char* einfold_plan_report(const einfold_plan* plan) {
  return plan == nullptr ? nullptr : plan->report.c_str();
}

einfold_status einfold_plan_run(const einfold_plan* plan, const void* const* operands, void* out,
                                void* stream) {
  return guard([&] {
    required(plan, "plan");
    const std::span addresses(required(operands, "operands"), plan->operand_count);
    if (plan->is_instant && plan->compiled->try_instant(addresses, out)) {
      // Even the copy costs a good part of such a run.
      einfold::Report& last = thread_state().report;
      const einfold::Report& planned = plan->compiled->report();
      if (last.outline != planned.outline || last.seconds) last = planned;
      return;
    }
    thread_state().report = plan->plan.run(addresses, out, {.stream = stream});
  });
}

void einfold_plan_destroy(einfold_plan* plan) { delete plan; }

void einfold_release_memory() { guard(einfold::release_memory); }

einfold_status einfold_linalg_run(const einfold_context* context,
                                  const einfold_linalg_problem* problem, size_t operand_count,
                                  const einfold_tensor* operands, size_t result_count,
                                  const einfold_tensor* results) {
  return guard([&] {
    thread_state().report =
        einfold::linalg::run(from_c(problem), from_c(operands, operand_count),
                             from_c(results, result_count, true), einfold::options_of(context));
  });
}

einfold_status einfold_linalg_dry_run(const einfold_context* context,
                                      const einfold_linalg_problem* problem, size_t operand_count,
                                      const einfold_tensor* operands, size_t result_count,
                                      const einfold_tensor* results) {
  return guard([&] {
    thread_state().report =
        einfold::linalg::dry_run(from_c(problem), from_c(operands, operand_count),
                                 from_c(results, result_count, true), einfold::options_of(context));
  });
}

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
