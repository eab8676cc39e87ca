// The exceptions that einfold throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "einfold/einfold.h"

namespace einfold {

class EINFOLD_API Error : public std::runtime_error {
 public:
  Error(einfold_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  einfold_status status() const { return status_; }

 private:
  einfold_status status_;
};

// The job does not fit. Both figures are in bytes.
class EINFOLD_API BudgetError : public Error {
 public:
  BudgetError(const std::string& message, std::int64_t needed, std::int64_t available)
      : Error(EINFOLD_ERROR_BUDGET, message), needed_(needed), available_(available) {}

  std::int64_t needed() const { return needed_; }
  std::int64_t available() const { return available_; }

 private:
  std::int64_t needed_;
  std::int64_t available_;
};

// Two faults of EINFOLD_ERROR_VALUE for which some languages have other exceptions.
class EINFOLD_API UnknownOptionError : public Error {
 public:
  explicit UnknownOptionError(const std::string& message) : Error(EINFOLD_ERROR_VALUE, message) {}
};

class EINFOLD_API UnfinishedPathError : public Error {
 public:
  explicit UnfinishedPathError(const std::string& message) : Error(EINFOLD_ERROR_VALUE, message) {}
};

}  // namespace einfold
