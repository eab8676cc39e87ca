// Contractions for the rest of src/array. Copies between arrays and stores or files of any format
// are identity contractions.
#pragma once

#include "array/data.h"

namespace einfold::arrays {

Array copy_of_stored(const Tensor& source);
void copy_to_store(const Array& array, const Tensor& target);

// For one process. The caller has claimed the views, and their bases have storage.
void contract_claimed(const Subscripts& subscripts, std::span<const View> operands,
                      const View& result, const Context& context);

}  // namespace einfold::arrays
