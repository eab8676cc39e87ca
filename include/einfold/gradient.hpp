// The value of a contraction and its gradients, in one backward sweep. See docs/gradients.md.
#pragma once

#include <optional>

#include "einfold/einfold.hpp"

namespace einfold {

// A gradient is the derivative of sum(cotangent * result) by an operand's data, with no conjugate
// taken. A real tensor gets the real part, and one that is marked `conjugated` gets the conjugate.
struct Derivatives {
  // Of the result's shape. Without it, the result must have one element, whose cotangent is 1.
  std::optional<Tensor> cotangent{};

  std::optional<Tensor> value{};  // where the result goes, if it is wanted
  std::vector<Tensor> gradients{};

  // For each operand, its place in `gradients`, or -1 for none. Operands with the same place get
  // one summed gradient. Empty means that gradient i is that of operand i.
  std::vector<int> gradient_of{};
};

// Starts from the plan's tree, and keeps to its options. The control takes no alpha or beta.
EINFOLD_API Report value_and_grad(const Plan& plan, const std::vector<Tensor>& operands,
                                  const Derivatives& derivatives, const RunControl& control = {});

// Plans and runs. Recent plans are cached.
EINFOLD_API Report value_and_grad(const Subscripts& subscripts, const std::vector<Tensor>& operands,
                                  const Derivatives& derivatives, const Options& options = {},
                                  const RunControl& control = {});

// What value_and_grad() would cost for the planned operands. An empty `gradient_of` means all.
EINFOLD_API Report estimate_gradients(const Plan& plan, const std::vector<int>& gradient_of = {},
                                      const RunControl& control = {});

}  // namespace einfold
