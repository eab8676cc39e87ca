#include "contract/contraction.h"

#include <algorithm>

#include "base/errors.h"
#include "contract/packed_output.h"
#include "contract/schedule/page.h"
#include "expr/network.h"
#include "runtime/packed.h"

namespace einfold {

Contraction::Contraction(Call call, const Einsum& einsum)
    : settings_(call.shared_settings()), subscripts_(einsum.subscripts) {
  const auto fitted = fit_text_operands(subscripts_, einsum.operands);
  const std::vector<Tensor>& operands = fitted ? *fitted : einsum.operands;
  std::optional<Tensor> packed;
  if (einsum.out != nullptr && packed_data_of(*einsum.out) != nullptr)
    packed = checked_packed_output(call, subscripts_, operands, *einsum.out);
  const Einsum request{subscripts_, operands, packed ? &*packed : einsum.out, einsum.earlier};
  if (SpreadPlan::is_wanted(call, request)) {
    spread_ = std::make_unique<const SpreadPlan>(std::move(call), request);
  } else {
    compiled_ = Compiled::find_or_make(call, request);
  }
  if (result().place != Place::file &&
      std::ranges::count(einsum.operands, Place::file, &Tensor::place) == 0)
    return;
  given_ = einsum.operands;
  given_.push_back(einsum.out == nullptr ? Tensor{} : *einsum.out);
}

Contraction::~Contraction() {
  if (took_large_arena_ || spread_) evict_planned_blocks();
}

std::string Contraction::saved_plan() const {
  if (spread_) return spread_->saved_plan();
  const Schedule& schedule = compiled_->schedule();
  return format_saved_plan(schedule.job.expression, schedule.job.output.dtype, schedule.tree.pairs,
                           sliced_labels(schedule));
}

std::string Contraction::page() const {
  if (spread_) return format_page(spread_->cell_report(), {});
  std::vector<std::string> paths;
  std::ranges::transform(given_, std::back_inserter(paths), &Tensor::path);
  return format_page(report(), paths);
}

void Contraction::note_arena(const Compiled& compiled) const {
  if (compiled.is_small()) return;
  const Program& program = compiled.schedule().program;
  if (program.arena_bytes > modest_bytes(program.devices.front())) took_large_arena_ = true;
}

std::shared_ptr<const Compiled> Contraction::compile_for(const Call& call,
                                                         const std::vector<Tensor>& operands,
                                                         const Tensor& out) const {
  check_operands(operands, layouts());
  // A small plan's tree is found again without a search.
  const Schedule* earlier = compiled_->is_small() ? nullptr : &compiled_->schedule();
  return Compiled::find_or_make(call, {subscripts_, operands, &out, earlier, true});
}

Report Contraction::run(Call call, const std::vector<Tensor>& operands, const Tensor& given) const {
  std::optional<Tensor> packed;
  if (packed_data_of(given) != nullptr) {
    const auto fitted = fit_text_operands(subscripts_, operands);
    packed = checked_packed_output(call, subscripts_, fitted ? *fitted : operands, given);
  }
  const Tensor& out = packed ? *packed : given;
  const bool is_as_planned =
      compiled_ && compiled_->matches(operands, out, update_of(call.control()));
  if (const auto fitted = is_as_planned ? std::nullopt : fit_text_operands(subscripts_, operands)) {
    return run(std::move(call), *fitted, out);
  }
  if (spread_) return spread_->run(std::move(call), {subscripts_, operands, &out, nullptr, true});
  if (out.is_block() || std::ranges::any_of(operands, &Tensor::is_block)) {
    return Contraction(call, {subscripts_, operands, &out, &compiled_->schedule()})
        .run(call, operands, out);
  }
  const auto compiled = is_as_planned ? compiled_ : compile_for(call, operands, out);
  note_arena(*compiled);
  return compiled->run(call, operands, out);
}

Report Contraction::run(std::span<const void* const> operands, void* out,
                        const RunControl& control) const {
  if (operands.size() != layouts().size())
    check_operands(std::vector<Tensor>(operands.size()), layouts());
  const auto with_tensors = [&](const auto& use) {
    std::vector<Tensor> tensors = layouts();
    tensors.push_back(result());
    for (size_t i = 0; i < tensors.size(); ++i) {
      tensors[i].data = i < operands.size() ? operands[i] : out;
      if (given_.empty()) continue;
      tensors[i].path = given_[i].path;
      tensors[i].backing = given_[i].backing;
      if (packed_data_of(given_[i]) == nullptr) continue;
      Tensor data = data_of(given_[i]);
      const void* address = std::exchange(tensors[i].data, nullptr);
      if (data.place == Place::file) continue;
      data.data = address;
      tensors[i] = with_data(tensors[i], std::move(data));
    }
    const Tensor last = std::move(tensors.back());
    tensors.pop_back();
    return use(tensors, last);
  };

  const Compiled* compiled = compiled_.get();
  if (compiled != nullptr && compiled->is_forecast()) {
    const std::scoped_lock lock(mutex_);
    if (!bound_) {
      bound_ = with_tensors([&](const auto& all, const Tensor& last) {
        return compile_for({settings_, control}, all, last);
      });
    }
    compiled = bound_.get();
  }
  if (compiled != nullptr) {
    note_arena(*compiled);
    if (Report report; compiled->try_replay(operands, out, control, report)) return report;
  }
  return with_tensors([&](const auto& all, const Tensor& last) { return run(all, last, control); });
}

Report contract(const Call& call, const Subscripts& subscripts, const std::vector<Tensor>& operands,
                const Tensor& out) {
  return Contraction(call, {subscripts, operands, &out}).run(call, operands, out);
}

Tensor describe_contraction(Call call, const Subscripts& subscripts,
                            const std::vector<Tensor>& operands) {
  const auto fitted = fit_text_operands(subscripts, operands);
  const Einsum einsum{subscripts, fitted ? *fitted : operands};
  if (std::ranges::any_of(operands, &Tensor::is_block))
    return SpreadPlan::describe(std::move(call), einsum);
  return make_request(subscripts, einsum.operands, nullptr, call.settings()).result;
}

}  // namespace einfold
