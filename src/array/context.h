// What the options in force mean for arrays: the devices, and how each budget is divided.
#pragma once

#include <memory>

#include "einfold/array.hpp"
#include "runtime/allocation.h"
#include "runtime/allowance.h"
#include "runtime/call.h"

namespace einfold {

class Redistributor;
}  // namespace einfold

namespace einfold::arrays {

struct Context {
  Settings settings;  // with this rank's shares of the budgets
  Machine machine;
  std::vector<Share> gpus{};  // on which arrays rest
  Index gpu_working = 0;      // the least of their working shares, which sizes the tiles on all
  Share host{};
  StagingShape staging{};  // for each device and direction

  // `nested` is for contractions and factorizations, and has the working shares as its budgets.
  // `local` has comm=none, for describing their results without a collective.
  std::shared_ptr<const Settings> nested{};
  std::shared_ptr<const Settings> local{};

  // One process, and no option that asks for more of a call than its result.
  bool is_plain = false;
  Index most_at_once = 0;  // the positions of the largest step that is not put off

  int rank = 0;
  int ranks = 1;

  // All three are null for one rank. `alone` is this context without them, for rank-local work.
  std::shared_ptr<Group> group{};
  std::shared_ptr<Redistributor> redistributor{};
  std::shared_ptr<const Context> alone{};

  // With ranks, an error on one is thrown on all.
  void together(const std::function<void()>& work) const;

  // That of the device which works on small arrays.
  const Share& first_share() const { return gpus.empty() ? host : gpus.front(); }
};

// The context for the calling thread's innermost Scope and EINFOLD_CONFIG. The first call for
// options with ranks is collective.
std::shared_ptr<const Context> current_context();
const std::function<bool()>& current_should_stop();
void announce_waiting();  // to the innermost Scope

// The least budget whose working share has this many bytes.
Index budget_for_working(Index bytes);

// Drops the cached contexts that have no ranks, so that the next call measures free memory again.
void forget_contexts();

}  // namespace einfold::arrays
