// The Matrix Market format. An array is decoded, and coordinates are sparse. A symmetry is filled
// in.
#pragma once

#include "store/array.h"
#include "store/byte_stream.h"

namespace einfold {

bool is_matrix_market_banner(std::string_view line);

// Only the header is read.
FoundArray find_matrix_market(const Section& section);

}  // namespace einfold
