// Copies between arrays and stores or files of any format, done as identity contractions.
#pragma once

#include "einfold/array.hpp"

namespace einfold::arrays {

Array copy_of_stored(const Tensor& source);
void copy_to_store(const Array& array, const Tensor& target);

}  // namespace einfold::arrays
