// Copies in scratch of the operands that a result would overwrite by way of a mapped file.
#pragma once

#include "machine/settings.h"
#include "runtime/allocation.h"
#include "runtime/tensors.h"

namespace einfold::linalg {

struct SparedOperands {
  std::vector<Tensor> operands;  // all of them, or none if no copy was needed
  std::vector<Allocation> copies;
};

SparedOperands spare_operands(const std::vector<Tensor>& operands,
                              const std::vector<Tensor>& results, const Settings& settings);

}  // namespace einfold::linalg
