// Parsers for the values of options. Each error names the option.
#pragma once

#include <initializer_list>
#include <string_view>

#include "machine/settings.h"

namespace einfold {

struct OptionText {
  std::string_view name;
  std::string_view value;

  // "1048576", "7500MiB", "7.5 GB", "8g" or "80%". GB is 10^9; GiB and a lone G are 2^30.
  MemoryAmount memory() const;
  std::vector<MemoryAmount> memories() const;  // one, or several with commas

  // "auto", "cpu", "cuda", "cuda:0,2" or "sim:3".
  DeviceChoice devices() const;

  Index integer(Index least, Index most) const;
  std::uint64_t natural() const;

  // "2.5", "1e9" or "2^30".
  double number(double least) const;

  // "3:8", "3:", ":8" or "3". An open end is size_limit.
  Span span() const;

  bool truth() const;

  // The position of the value among `words`.
  int one_of(std::initializer_list<std::string_view> words) const;

  [[noreturn]] void reject(std::string_view expected) const;
};

}  // namespace einfold
