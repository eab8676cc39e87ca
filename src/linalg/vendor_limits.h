// What a GPU vendor's routines have refused during one factorization.
//
// A refusal counts as a Shortage of device memory, so the driver turns to its streamed route, and
// then to smaller blocks. One that comes only at the launch ends the run, which is planned again.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "base/dense.h"
#include "base/size_refusal.h"

namespace einfold::linalg {

// Any thread may use it.
class VendorLimits {
 public:
  // Throws Shortage if the routine's largest operand is near a size that was refused at a launch.
  void check(Dense routine, Index elements) const;

  [[noreturn]] void refuse_query(const DenseCall& call, const SizeRefusal& refusal);
  void learn_from_launch(const DenseCall& call, const SizeRefusal& refusal);

  // It grows with each new fact, which an earlier dry run did not heed.
  Index revision() const { return revision_; }

  // For the report: the first call of each routine that was refused.
  std::vector<std::string> notes() const;

 private:
  struct Limit {
    std::string note;
    std::string message;
    Index most_elements = size_limit;
  };

  void learn(const DenseCall& call, const SizeRefusal& refusal, Index most_elements);

  mutable std::mutex mutex_;
  std::map<Dense, Limit> limits_;
  std::atomic<Index> revision_ = 0;
};

}  // namespace einfold::linalg
