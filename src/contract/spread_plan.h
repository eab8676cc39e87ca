// A contraction that ranks make together: what Plan is with the option comm, or with blocks.
#pragma once

#include "contract/compiled.h"
#include "ranks/group.h"

namespace einfold {

// Making it, describe() and run() are collective.
class SpreadPlan {
 public:
  static bool is_wanted(const Call& call, const Einsum& einsum);
  static Tensor describe(Call call, const Einsum& einsum);

  SpreadPlan(Call call, const Einsum& einsum);

  const Tensor& result() const;
  const Report& report() const;
  const std::vector<Tensor>& layouts() const;
  std::string saved_plan() const;

  // Of this rank's costliest cell.
  Report cell_report() const;

  Report run(Call call, const Einsum& einsum) const;

 private:
  class Planned;

  Report run_together(const Call& call, Group& group, const Einsum& einsum) const;
  Report resume_alone(const Call& call, Group& group, const Einsum& einsum) const;

  std::shared_ptr<Group> group_;  // which outlives the program's handle of it
  std::shared_ptr<const Planned> planned_;
};

}  // namespace einfold
