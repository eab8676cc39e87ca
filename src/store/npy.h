// NumPy's .npy format, versions 1 to 3.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/array.h"
#include "store/byte_stream.h"

namespace einfold {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

using NpyHeader = ArrayLayout;

// Both functions check that there is room for all the data that the header promises. `most_bytes`
// is a bound on what the section unpacks to.
NpyHeader read_npy_header(const File& file);
FoundArray find_npy(const Section& section, Index most_bytes = size_limit);

// The dictionary inside a header. Errors name `source`.
NpyHeader parse_npy_dictionary(std::string_view text, std::string_view source);

// All that precedes the data of an array in C order.
std::string format_npy_header(DType dtype, const std::vector<Index>& shape);

}  // namespace einfold
