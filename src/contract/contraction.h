// The door of the contraction engine: a planned einsum, on one process or on ranks, which is
// planned again for tensors that differ from its own.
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
  std::string saved_plan() const;
  std::string page() const;

  Report run(Call call, const std::vector<Tensor>& operands, const Tensor& out) const;
  Report run(const std::vector<Tensor>& operands, const Tensor& out,
             const RunControl& control) const {
    return run({settings_, control}, operands, out);
  }
  // On new data with the planned types, strides and places.
  Report run(std::span<const void* const> operands, void* out, const RunControl& control) const;

 private:
  const std::vector<Tensor>& layouts() const {
    return spread_ ? spread_->layouts() : compiled_->layouts();
  }
  std::shared_ptr<const Compiled> compile_for(const Call& call, const std::vector<Tensor>& operands,
                                              const Tensor& out) const;
  void note_arena(const Compiled& compiled) const;

  std::shared_ptr<const Settings> settings_;
  Subscripts subscripts_;
  std::shared_ptr<const Compiled> compiled_;  // one of these two
  std::unique_ptr<const SpreadPlan> spread_;
  std::vector<Tensor> given_;  // if there are files or stores: the operands, and last the output

  // What calls with bare addresses run, if `compiled_` is a forecast.
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Compiled> bound_;
  mutable std::atomic<bool> took_large_arena_{false};
};

// Plans and runs.
Report contract(const Call& call, const Subscripts& subscripts, const std::vector<Tensor>& operands,
                const Tensor& out);

// The type, shape and place of the result, without planning.
Tensor describe_contraction(Call call, const Subscripts& subscripts,
                            const std::vector<Tensor>& operands);

// The C ABI runs the smallest plans without a Call.
struct PlanAccess {
  static const Compiled* compiled(const Plan& plan);
};

}  // namespace einfold
