// Tensor networks in JSON, in cotengra's form.
#pragma once

#include <string_view>

#include "einfold/subscripts.hpp"

namespace einfold {

// Errors name `source` and the place in it.
Network parse_network(std::string_view text, std::string_view source);

}  // namespace einfold
