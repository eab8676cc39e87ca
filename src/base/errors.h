// Throwing errors. A message says what was asked, what stands in the way, and what to do.
#pragma once

#include <cerrno>
#include <system_error>

#include "base/text.h"
#include "einfold/error.hpp"

namespace einfold {

template <class... Parts>
[[noreturn]] void fail_value(const Parts&... parts) {
  throw Error(EINFOLD_ERROR_VALUE, concat(parts...));
}

template <class... Parts>
[[noreturn]] void fail_type(const Parts&... parts) {
  throw Error(EINFOLD_ERROR_TYPE, concat(parts...));
}

template <class... Parts>
[[noreturn]] void fail_setup(const Parts&... parts) {
  throw Error(EINFOLD_ERROR_SETUP, concat(parts...));
}

template <class... Parts>
[[noreturn]] void fail_internal(const Parts&... parts) {
  throw Error(EINFOLD_ERROR_INTERNAL, concat("internal error: ", parts..., ". Please report it."));
}

inline std::string system_reason(int code = errno) { return std::generic_category().message(code); }

}  // namespace einfold
