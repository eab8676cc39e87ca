// Keeps exceptions from crossing a device table: they become a status and a text.
#pragma once

#include <exception>
#include <new>
#include <string>

#include "base/size_refusal.h"

namespace einfold {

inline std::string& table_error() {
  thread_local std::string text;
  return text;
}

inline const char* last_table_error() { return table_error().c_str(); }

template <class Body>
int guard_table(const Body& body) noexcept {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    table_error() = error.what();
    if (dynamic_cast<const SizeRefusal*>(&error) != nullptr) return SizeRefusal::table_status;
    const bool out_of_memory = dynamic_cast<const BudgetError*>(&error) != nullptr ||
                               dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
    return out_of_memory ? EINFOLD_DEVICE_OUT_OF_MEMORY : EINFOLD_DEVICE_FAILED;
  }
}

}  // namespace einfold
