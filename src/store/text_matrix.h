// A matrix as lines of numbers. What could be read in two ways is refused, with the line and a fix.
#pragma once

#include "store/array.h"
#include "store/byte_stream.h"

namespace einfold {

// It is float64, or complex128 if any number is complex. As for numpy.loadtxt, one row or column is
// a vector. Finding that out takes a pass over the text, unless it is `expected`, in which case
// decoding checks it.
FoundArray find_text_matrix(const Section& section, const ArrayLayout* expected);

}  // namespace einfold
