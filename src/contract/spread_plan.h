// A contraction that ranks make together: what Plan is with the option comm, or with blocks.
#pragma once

#include "contract/compiled.h"
#include "ranks/group.h"

namespace einfold {

// Making it, describe() and run() are collective.
class SpreadPlan {
 public:
  // It is quick to say no.
  static bool is_wanted(const std::vector<Tensor>& operands, const Tensor* out,
                        const Options& options);

  static Tensor describe(const Call& call);

  explicit SpreadPlan(const Call& call);

  const Tensor& result() const;
  const Report& report() const;
  const std::vector<Tensor>& layouts() const;
  std::string json() const;

  // Of this rank's costliest cell.
  Report cell_report() const;

  Report run(const std::vector<Tensor>& operands, const Tensor& out,
             const RunControl& control) const;

 private:
  class Planned;

  bool resume_alone(const Call& call, const RunControl& control, Report& report) const;

  Subscripts subscripts_;
  Options options_;
  Settings settings_;
  std::shared_ptr<Group> group_;
  std::shared_ptr<const Planned> planned_;
};

}  // namespace einfold
