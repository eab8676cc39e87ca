// Which singular values a decomposition keeps, and where they go.
#pragma once

#include <array>

#include "base/sizes.h"
#include "einfold/decompose.hpp"

namespace einfold::splitting {

enum class Method : std::uint8_t { qr, svd, randomized };

// Throws unless every field is valid, and applies to the method.
Method checked_method(const Decomposition& how);

// Whether the factors of the SVD may have to be cut or scaled.
bool truncates(const Decomposition& how);

struct Kept {
  std::vector<double> values;  // normalized
  double discarded_weight = 0;

  // What the left and the right factor are multiplied by along the new label. Empty for nothing.
  std::array<std::vector<double>, 2> scales{};
};

// If `values` are only the leading ones, `total` is the sum of all squares over the first's square.
Kept truncate(std::vector<double> values, const Decomposition& how, double total = 0);

}  // namespace einfold::splitting
