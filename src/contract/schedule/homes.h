// Gives each intermediate between two stages its home and its layout.
#pragma once

#include "contract/schedule/cuts.h"
#include "contract/schedule/stripe_layout.h"

namespace einfold {

// Whether a stage's largest input may be stored in the output's memory, and which labels of that
// input then keep the output's strides.
enum class OutputReuse : std::uint8_t { none, shared_labels, looped_labels };

struct Homes {
  std::vector<Piece> pieces;                   // one for each group, with every home decided
  std::array<Index, tier_count> tier_bytes{};  // for the GPUs, the most on any one
  StripeLayout stripes{};
};

// Nothing if an intermediate fits nowhere, or if `reuse` is asked for and none fits the output.
std::optional<Homes> assign_homes(const CutRequest& request, const std::vector<StepGroup>& groups,
                                  OutputReuse reuse);

}  // namespace einfold
