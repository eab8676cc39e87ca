// The factors of out = alpha * result + beta * out, as EINFOLD_UPDATE reads them.
#pragma once

#include "einfold/einfold.h"

namespace einfold {

struct Factors {
  einfold_scalar alpha{1, 0};
  einfold_scalar beta{0, 0};
};

}  // namespace einfold
