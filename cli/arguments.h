// The words of a command line. A subcommand takes its own flags, and the rest are options.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "einfold/options.hpp"

namespace einfold::cli {

[[noreturn]] void fail_usage(const std::string& message);

class Arguments {
 public:
  explicit Arguments(const std::vector<std::string>& words);

  bool take_switch(std::string_view flag);
  std::optional<std::string> take_value(std::string_view flag);

  // The words after the flag, up to the next flag.
  std::optional<std::vector<std::string>> take_list(std::string_view flag);

  // Parses the remaining flags into `options`, and returns the remaining words.
  std::vector<std::string> finish(Options& options) const;

 private:
  std::vector<std::string> words_;
};

// Such as "400x400", or "scalar".
std::vector<std::int64_t> parse_shape(const std::string& text);

}  // namespace einfold::cli
