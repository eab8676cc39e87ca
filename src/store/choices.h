// The names of the arrays in a file of several, for the message when none of them was named.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/errors.h"
#include "base/scan.h"

namespace einfold {

class Choices {
 public:
  void add(std::string_view name) {
    if (++count_ <= most_shown) shown_.emplace_back(name);
  }

  Index count() const { return count_; }
  const std::string& first() const { return shown_.front(); }

  [[noreturn]] void refuse(std::string_view file, const std::optional<std::string>& wanted,
                           std::string_view noun) const {
    if (count_ == 0) fail_value(file, " holds no ", noun, ".");
    std::vector<std::string> quoted;
    for (const std::string& name : shown_) quoted.push_back(excerpt(name));
    const std::string example = quoted.front().substr(1, quoted.front().size() - 2);
    fail_value(file, wanted ? concat(" has no ", noun, " ", excerpt(*wanted), ". It") : "",
               " holds ", counted(count_, noun), ": ", join(quoted, ", "),
               count_ > most_shown ? ", ..." : "", ".\n  Name one, as in ", file, ":", example);
  }

 private:
  static constexpr Index most_shown = 20;

  std::vector<std::string> shown_;
  Index count_ = 0;
};

}  // namespace einfold
