// What a search for a tree minimises, what it must respect, and how long it may take.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>

#include "base/sizes.h"

namespace einfold {

// The cost of one pairwise step is the sum of three terms. Any unit will do, seconds for one. The
// default counts multiplications.
struct CostModel {
  double per_multiplication = 1;
  double per_element = 0;  // of the two operands and the result
  double per_step = 0;
};

struct SearchGoal {
  // The search ends at the first of these that is given. With neither, its effort follows the
  // expected run time. Unless `seconds` is given, the tree depends on neither a clock nor
  // `threads`.
  std::optional<double> seconds{};
  std::optional<Index> trials{};
  std::uint64_t seed = 0;
  int threads = 1;

  // Labels are sliced until no step's result has more elements than this in one slice. At least 1.
  std::optional<double> max_elements{};

  CostModel model{};

  // Turns the model's cost into expected run time. It is 1 for a model in seconds.
  double cost_per_second = 5e10;

  // The run time of a plan that the caller has already. It caps the expected run time.
  double seconds_to_beat = HUGE_VAL;

  double share = 1;  // of the default effort

  // Polled on the calling thread. When it returns true, the search throws an Error with the code
  // EINFOLD_ERROR_INTERRUPTED.
  std::function<bool()> should_stop{};
};

}  // namespace einfold
