// A matrix as lines of numbers. What could be read in two ways gets a warning or an error, with
// the line and a remedy.
#pragma once

#include "store/array.h"
#include "store/byte_stream.h"

namespace einfold {

// The type is float64, or complex128 if any number is complex. One row or column is a vector, as
// for numpy.loadtxt. Finding the layout takes a pass over the text. With `expected` that pass is
// skipped, and decoding checks the layout.
FoundArray find_text_matrix(const Section& section, const ArrayLayout* expected);

}  // namespace einfold
