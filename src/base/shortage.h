// The error of a job that a larger budget would let run, with the budget that it lacks.
#pragma once

#include "base/buffer_list.h"
#include "einfold/error.hpp"

namespace einfold {

// Where data can rest, from the fastest to the largest. Each tier has a budget.
enum class Tier : std::uint8_t { device, host, scratch };
inline constexpr int tier_count = 3;

// Scratch space is only needed for want of host memory, so the remedy for both is that budget.
inline std::string_view option_of(Tier tier) {
  return tier == Tier::device ? "--device-memory" : "--host-memory";
}

class Shortage : public BudgetError {
 public:
  Shortage(Tier lacking, const std::string& message, Index needed, Index available)
      : BudgetError(message, needed, available), tier(lacking) {}

  // For the caller of work that had only a part of the budget: the figures of the whole.
  Shortage of_whole(std::string_view note, Index whole_needed, Index whole_budget) const {
    return {tier, concat(what(), "\n  ", note), whole_needed, whole_budget};
  }

  Tier tier;
  std::vector<NamedBuffer> buffers;  // those in use, and the one that did not fit, where known
};

// `more` goes on with the remedy: ", or ...", and then perhaps a list of buffers.
[[noreturn]] inline void refuse_budget(std::string_view job, Tier tier, Index given, Index least,
                                       std::string_view more) {
  const std::string typed = least > 10 * MiB ? concat(ceil_div(least, MiB), "MiB") : concat(least);
  throw Shortage(tier,
                 concat(job, " does not fit ", option_of(tier), " ", format_bytes(given),
                        ": the least budget that would do is ", format_bytes(least), ".\n  Use ",
                        option_of(tier), " ", typed, " or more", more),
                 least, given);
}

}  // namespace einfold
