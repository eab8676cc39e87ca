// What the tensors of a forecast for many ranks stand for.
#pragma once

#include "runtime/tensors.h"

namespace einfold {

// Whether each rank has its default_block() of the tensor, rather than a copy or the same file.
inline bool is_forecast_in_blocks(const Tensor& tensor, std::string_view owner) {
  return !is_named_file(tensor) && packed_data_of(tensor) == nullptr &&
         sparse_of(tensor) == nullptr &&
         checked_volume(tensor.shape, size_of(tensor.dtype), owner) > GiB;
}

}  // namespace einfold
