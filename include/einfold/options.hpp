// The options of a call, by the names and in the text form of the command's flags.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "einfold/einfold.h"

namespace einfold {

// What is not set here comes from the variable EINFOLD_CONFIG, and then from the defaults.
class EINFOLD_API Options {
 public:
  using Values = std::map<std::string, std::string, std::less<>>;

  Options() = default;
  Options(std::initializer_list<std::pair<std::string_view, std::string_view>> values);

  // What EINFOLD_CONFIG sets.
  static Options configured();

  // `name` is like "device-memory" or "device_memory". A bad name or value throws.
  Options& set(std::string_view name, std::string_view value);

  // Takes "--name value" and "--name=value", and returns the words that are neither.
  std::vector<std::string> parse(std::span<const std::string> words);

  const Values& values() const { return values_; }

  // One line for each option.
  static std::string help();

 private:
  Values values_;
};

}  // namespace einfold
