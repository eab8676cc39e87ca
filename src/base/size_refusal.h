// A vendor's library does not take operands of some size. It says so before it changes any.
#pragma once

#include "einfold/error.hpp"
#include "einfold/plugin.h"

namespace einfold {

class SizeRefusal : public Error {
 public:
  // As which it crosses a device table.
  static constexpr int table_status = EINFOLD_DEVICE_OUT_OF_MEMORY + 1;

  explicit SizeRefusal(const std::string& message) : Error(EINFOLD_ERROR_SETUP, message) {}
};

}  // namespace einfold
