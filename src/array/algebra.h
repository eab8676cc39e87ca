// Copies between arrays and what only a contraction reaches: stores, and files of any format.
#pragma once

#include "einfold/array.hpp"

namespace einfold::arrays {

Array copy_of_stored(const Tensor& source);
void copy_to_store(const Array& array, const Tensor& target);

}  // namespace einfold::arrays
