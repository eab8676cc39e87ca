// Running results in one pass on the host, which carries the latest from each tile to the next.
#pragma once

#include "array/functions.h"

namespace einfold::arrays {

// `function` is add, multiply, minimum or maximum. Tiles must follow each other, so the context
// must have neither GPUs nor ranks.
Array scan_on_host(const Function& function, const Array& array, int axis);

}  // namespace einfold::arrays
