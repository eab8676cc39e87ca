// Throwing errors. A message says what was asked, what stands in the way, and what to do.
#pragma once

#include <cerrno>
#include <functional>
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

// Throws if the caller has asked to stop.
inline void check_stop(const std::function<bool()>& should_stop) {
  if (should_stop && should_stop()) throw Error(EINFOLD_ERROR_INTERRUPTED, "interrupted.");
}

inline std::string system_reason(int code = errno) { return std::generic_category().message(code); }

}  // namespace einfold
