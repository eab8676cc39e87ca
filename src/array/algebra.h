// What array_files.cpp takes from the contractions of arrays.
#pragma once

#include "einfold/array.hpp"

namespace einfold::arrays {

// A copy of an array in a file of any format that einsum() reads.
Array decode_file(const std::string& path);

}  // namespace einfold::arrays
