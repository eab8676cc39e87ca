// FROSTT's .tns format: a line for each entry, with its indices from 1 and then its value.
#pragma once

#include "store/array.h"
#include "store/byte_stream.h"

namespace einfold {

// The type is float64. Finding the shape takes a pass over the text, unless a header gives it.
// With `expected` that pass is skipped, and listing the entries checks the shape.
FoundArray find_frostt(const Section& section, const ArrayLayout* expected);

}  // namespace einfold
