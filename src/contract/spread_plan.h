// A contraction over ranks, which backs a Plan that has the option comm or tensors in blocks.
#pragma once

#include "contract/compiled.h"
#include "ranks/group.h"

namespace einfold {

// The constructor, describe() and run() are collective.
class SpreadPlan {
 public:
  static bool is_wanted(const Call& call, const Einsum& einsum);
  static Tensor describe(Call call, const Einsum& einsum);

  SpreadPlan(Call call, const Einsum& einsum);

  const Tensor& result() const;
  const Report& report() const;
  const std::vector<Tensor>& layouts() const;
  std::string saved_plan() const;

  // The planned report of this rank's costliest cell.
  Report cell_report() const;

  Report run(Call call, const Einsum& einsum) const;

 private:
  class Planned;

  Report run_together(const Call& call, Group& group, const Einsum& einsum) const;
  Report resume_alone(const Call& call, Group& group, const Einsum& einsum) const;

  std::shared_ptr<Group> group_;  // kept alive even if the caller frees its handle
  std::shared_ptr<const Planned> planned_;
};

}  // namespace einfold
