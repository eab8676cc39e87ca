// Remembers each thread's recent factorizations. Checking a call, asking what is free and the dry
// run together take longer than a small matrix does.
#pragma once

#include "linalg/call/task.h"
#include "linalg/session.h"

namespace einfold::linalg {

// A call that is ready to run.
struct Prepared {
  Settings settings;
  Task task;
  Machine machine;
  Machine narrowed;  // with the budgets that the rehearsal is for
  DryRun dry_run_result;

  // Of the last run, without its time.
  Usage usage{};
  Report report{};
};

// The place of one call among them. It is empty meanwhile, so a call that fails is forgotten.
class Memo {
 public:
  Memo(const Problem& problem, const std::vector<Tensor>& operands,
       const std::vector<Tensor>& results, const Options& options);

  // An earlier call that differed only in its addresses, now with this one's; or null.
  std::unique_ptr<Prepared> take() const;
  void keep(std::unique_ptr<Prepared> prepared) const;

 private:
  const std::vector<Tensor>& operands_;
  const std::vector<Tensor>& results_;
  std::string key_;  // empty for a call that is not to be remembered
};

}  // namespace einfold::linalg
