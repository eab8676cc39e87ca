// Which GPUs run einfold's portable kernels alone, with no library of their vendor's.
#pragma once

#include <cstdlib>
#include <string_view>

#include "einfold/tensor.hpp"

namespace einfold::gpu {

// AMD's always do. With EINFOLD_GPU_PORTABLE=1 the others do too, so that they can test that code.
inline bool is_portable(Place place) {
  static const bool is_forced = [] {
    const char* value = std::getenv("EINFOLD_GPU_PORTABLE");
    return value != nullptr && std::string_view(value) == "1";
  }();
  return place == Place::hip || (is_forced && place >= Place::cuda);
}

}  // namespace einfold::gpu
