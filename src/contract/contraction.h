// The entry point of the contraction engine: an einsum planned for one process or for ranks. A run
// on tensors with other types, strides or places compiles the plan again.
#pragma once

#include <atomic>
#include <mutex>

#include "contract/compiled.h"
#include "contract/spread_plan.h"

namespace einfold {

class Contraction {
 public:
  Contraction(Call call, const Einsum& einsum);
  Contraction(const Contraction&) = delete;
  Contraction& operator=(const Contraction&) = delete;
  ~Contraction();

  const Tensor& result() const { return spread_ ? spread_->result() : compiled_->result(); }
  const Report& report() const { return spread_ ? spread_->report() : compiled_->report(); }
  const Compiled* compiled() const { return compiled_.get(); }  // null on ranks
  const Subscripts& subscripts() const { return subscripts_; }
  const std::shared_ptr<const Settings>& settings() const { return settings_; }
  const std::vector<Tensor>& layouts() const {
    return spread_ ? spread_->layouts() : compiled_->layouts();
  }
  std::string saved_plan() const;
  std::string page() const;

  Report run(Call call, const std::vector<Tensor>& operands, const Tensor& given) const;
  Report run(const std::vector<Tensor>& operands, const Tensor& out,
             const RunControl& control) const {
    return run({settings_, control}, operands, out);
  }
  // On new data with the planned types, strides and places.
  Report run(std::span<const void* const> operands, void* out, const RunControl& control) const;

  // A large arena stays cached for as long as the plan that used it lives.
  void note_large_arena() const { took_large_arena_ = true; }

 private:
  std::shared_ptr<const Compiled> compile_for(const Call& call, const std::vector<Tensor>& operands,
                                              const Tensor& out) const;
  void note_arena(const Compiled& compiled) const;

  std::shared_ptr<const Settings> settings_;
  Subscripts subscripts_;
  std::shared_ptr<const Compiled> compiled_;  // null if `spread_` is set
  std::unique_ptr<const SpreadPlan> spread_;
  std::vector<Tensor> given_;  // if there are files or stores: the operands, and last the output

  // If `compiled_` is a forecast, `bound_` is the real plan for runs on raw pointers.
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Compiled> bound_;
  mutable std::atomic<bool> took_large_arena_{false};
};

Report contract(const Call& call, const Subscripts& subscripts, const std::vector<Tensor>& operands,
                const Tensor& out);

// The type, shape and place of the result, without planning.
Tensor describe_contraction(Call call, const Subscripts& subscripts,
                            const std::vector<Tensor>& operands);

// Lets the C ABI run the smallest plans without the cost of making a Call, and gradients start from
// a plan's tree.
struct PlanAccess {
  static const Contraction& contraction(const Plan& plan);
  static const Compiled* compiled(const Plan& plan);
};

}  // namespace einfold
