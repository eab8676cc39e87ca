// The public C++ functions.
#include <algorithm>
#include <atomic>
#include <mutex>

#include "array/context.h"
#include "base/errors.h"
#include "contract/plan_cache.h"
#include "contract/schedule/page.h"
#include "contract/spread_plan.h"
#include "contract/spread_request.h"
#include "einfold/einfold.hpp"
#include "expr/network.h"
#include "runtime/open_tensors.h"
#include "runtime/queues.h"
#include "store/pending_file.h"

namespace einfold {

struct Plan::State {
  // One of these two.
  std::shared_ptr<const Compiled> planned;
  std::unique_ptr<const SpreadPlan> spread;

  std::vector<std::string> paths;  // if there are files: of each operand, and last of the output

  // What calls with bare addresses run, if `planned` is a forecast.
  std::mutex mutex;
  std::shared_ptr<const Compiled> bound;

  std::atomic<bool> took_large_arena{false};

  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    try {
      if (took_large_arena) release_large_arenas();
    } catch (const Error&) {
      return;  // The device has failed, which its next use will report.
    }
  }

  void note_arena(const Compiled& compiled) {
    const Program& program = compiled.outline().program;
    if (program.arena_bytes > modest_arena_bytes(program.devices.front())) took_large_arena = true;
  }

  std::shared_ptr<const Compiled> compile_for(const std::vector<Tensor>& operands,
                                              const Tensor& out, const RunControl& control) const {
    for (int i = 0; i < count_of(operands); ++i) {
      const Shape& shape = planned->layouts()[i].shape;
      if (operands[i].shape != shape) {
        fail_value("operand ", i, " has shape ", format_shape(operands[i].shape),
                   ", but the plan is for ", format_shape(shape), ". Make another plan.");
      }
      if (is_description(operands[i])) fail_value("operand ", i, " has no data.");
    }
    return find_or_compile({planned->subscripts(), operands, &out, planned->options(),
                            control.should_stop, &planned->outline(), update_of(control)});
  }

  const std::vector<Tensor>& layouts() const {
    return spread ? spread->layouts() : planned->layouts();
  }
  const Tensor& result() const { return spread ? spread->result() : planned->result(); }

  void check_count(size_t operands) const {
    if (operands == layouts().size()) return;
    fail_value("the plan is for ", counted(count_of(layouts()), "operand"), ", not ", operands,
               ".");
  }

  // The planned tensors at these addresses, with the output last.
  std::vector<Tensor> tensors_at(std::span<const void* const> operands, void* out) const {
    std::vector<Tensor> tensors = layouts();
    tensors.push_back(result());
    for (size_t i = 0; i < tensors.size(); ++i) {
      tensors[i].data = i < operands.size() ? operands[i] : out;
      if (!paths.empty()) tensors[i].path = paths[i];
    }
    return tensors;
  }
};

Plan::Plan(const Subscripts& subscripts, const std::vector<Tensor>& operands,
           const Options& options, const Tensor* out, const RunControl& control)
    : state_(std::make_shared<State>()) {
  const auto fitted = fit_text_operands(subscripts, operands);
  const Call call{subscripts, fitted ? *fitted : operands, out, options, control.should_stop,
                  nullptr,    update_of(control)};
  if (SpreadPlan::is_wanted(operands, out, options)) {
    state_->spread = std::make_unique<const SpreadPlan>(call);
  } else {
    state_->planned = find_or_compile(call);
  }
  const auto is_file = [](const Tensor& tensor) { return tensor.place == Place::file; };
  if (std::ranges::none_of(operands, is_file) && (out == nullptr || !is_file(*out))) return;
  for (const Tensor& operand : operands) state_->paths.push_back(operand.path);
  state_->paths.push_back(out == nullptr ? "" : out->path);
}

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

std::string Plan::json() const {
  if (state_->spread) return state_->spread->json();
  const Schedule& outline = state_->planned->outline();
  return format_saved_plan(outline.job.expression, outline.job.output.dtype, outline.tree.pairs,
                           sliced_labels(outline));
}

void Plan::save(const std::string& path) const { write_text_file(path, json()); }

void Plan::save_html(const std::string& path) const {
  write_text_file(path, state_->spread ? format_page(state_->spread->cell_report(), {})
                                       : format_page(report(), state_->paths));
}

const Compiled* PlanAccess::compiled(const Plan& plan) { return plan.state_->planned.get(); }

const Tensor& Plan::result() const { return state_->result(); }

const Report& Plan::report() const {
  return state_->spread ? state_->spread->report() : state_->planned->report();
}

Report Plan::run(const std::vector<Tensor>& operands, const Tensor& out,
                 const RunControl& control) const {
  if (state_->spread) return state_->spread->run(operands, out, control);
  state_->check_count(operands.size());
  if (out.is_block() || std::ranges::any_of(operands, &Tensor::is_block)) {
    const Compiled& planned = *state_->planned;
    return SpreadPlan({planned.subscripts(), operands, &out, planned.options(), control.should_stop,
                       &planned.outline(), update_of(control)})
        .run(operands, out, control);
  }
  const bool as_planned = state_->planned->matches(operands, out, update_of(control));
  if (!as_planned) {
    const auto fitted = fit_text_operands(state_->planned->subscripts(), operands);
    if (fitted) return run(*fitted, out, control);
  }
  const auto compiled = as_planned ? state_->planned : state_->compile_for(operands, out, control);
  state_->note_arena(*compiled);
  return compiled->run(operands, out, control);
}

Report Plan::run(std::span<const void* const> operands, void* out,
                 const RunControl& control) const {
  State& state = *state_;
  state.check_count(operands.size());
  const auto with_tensors = [&](const auto& use) {
    std::vector<Tensor> tensors = state.tensors_at(operands, out);
    const Tensor result = std::move(tensors.back());
    tensors.pop_back();
    return use(tensors, result);
  };
  const auto run_on_tensors = [&] {
    return with_tensors(
        [&](const auto& all, const Tensor& result) { return run(all, result, control); });
  };
  if (state.spread) return run_on_tensors();
  const Compiled* compiled = state.planned.get();
  if (compiled->is_forecast()) {
    const std::scoped_lock lock(state.mutex);
    if (!state.bound) {
      state.bound = with_tensors([&](const auto& all, const Tensor& result) {
        return state.compile_for(all, result, control);
      });
    }
    compiled = state.bound.get();
  }
  state.note_arena(*compiled);
  if (Report report; compiled->try_replay(operands, out, control, report)) return report;
  return run_on_tensors();
}

Tensor describe_result(const Subscripts& subscripts, const std::vector<Tensor>& operands,
                       const Options& options) {
  const auto fitted = fit_text_operands(subscripts, operands);
  if (std::ranges::any_of(operands, &Tensor::is_block)) {
    return SpreadPlan::describe({subscripts, fitted ? *fitted : operands, nullptr, options, {}});
  }
  return make_request(subscripts, fitted ? *fitted : operands, nullptr, resolve_settings(options))
      .result;
}

Report einsum(const Subscripts& subscripts, const std::vector<Tensor>& operands, const Tensor& out,
              const Options& options, const RunControl& control) {
  return Plan(subscripts, operands, options, &out, control).run(operands, out, control);
}

void release_memory() {
  clear_plan_cache();
  release_idle_queues();
  arrays::release_array_memory();
}

}  // namespace einfold
