// A contraction over ranks, which backs a Plan that has the option comm or tensors in blocks.
#pragma once

#include "contract/spread/rank_plan.h"
#include "contract/spread_request.h"

namespace einfold {

class RankCheckpoint;

// The constructor, describe() and run() are collective.
class SpreadPlan {
 public:
  static bool is_wanted(const Call& call, const Einsum& einsum);
  static Tensor describe(Call call, const Einsum& einsum);

  // An `earlier` plan for the same shapes gives its tree.
  SpreadPlan(Call call, const Einsum& einsum, const SpreadPlan* earlier = nullptr);
  SpreadPlan(const SpreadPlan&) = delete;
  SpreadPlan& operator=(const SpreadPlan&) = delete;
  ~SpreadPlan() = default;

  const Tensor& result() const { return result_; }
  const Report& report() const { return report_; }
  const std::vector<Tensor>& layouts() const { return layouts_; }
  std::string saved_plan() const;

  // The planned report of this rank's costliest cell.
  Report cell_report() const;

  Report run(Call call, const Einsum& einsum) const;

 private:
  void make(Group& group, const Call& call, const Einsum& einsum, const SpreadPlan* earlier);
  bool matches(const Call& call, const Einsum& einsum) const;
  Report run_together(const Call& call, const Einsum& einsum) const;
  Report execute(const Call& call, const Einsum& einsum, RankCheckpoint* checkpoint) const;
  Report resume_alone(const Call& call, const Einsum& einsum) const;

  std::shared_ptr<Group> group_;  // kept alive even if the caller frees its handle
  SpreadJob job_{};
  Tensor result_;
  std::vector<Tensor> layouts_;
  std::vector<int> twins_;  // of those operands
  Spread spread_;
  std::optional<RankPlan> plan_;  // refers to `job_` and `spread_`
  Labels sliced_;
  Report report_;
  std::string signature_;
};

}  // namespace einfold
