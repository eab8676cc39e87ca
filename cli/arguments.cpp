#include "arguments.h"

#include <algorithm>
#include <charconv>

#include "einfold/error.hpp"

namespace einfold::cli {

void fail_usage(const std::string& message) { throw Error(EINFOLD_ERROR_VALUE, message); }

Arguments::Arguments(const std::vector<std::string>& words) : words_(words) {}

bool Arguments::take_switch(std::string_view flag) { return std::erase(words_, flag) > 0; }

std::optional<std::string> Arguments::take_value(std::string_view flag) {
  const std::string joined = std::string(flag) + "=";
  const auto found = std::ranges::find_if(
      words_, [&](const std::string& word) { return word == flag || word.starts_with(joined); });
  if (found == words_.end()) return std::nullopt;
  const bool apart = *found == flag;
  if (apart && found + 1 == words_.end()) fail_usage(*found + " needs a value.");
  std::string value = apart ? found[1] : found->substr(joined.size());
  words_.erase(found, found + (apart ? 2 : 1));
  return value;
}

std::optional<std::vector<std::string>> Arguments::take_list(std::string_view flag) {
  const auto found = std::ranges::find(words_, flag);
  if (found == words_.end()) return std::nullopt;
  const auto end = std::find_if(found + 1, words_.end(), [](const std::string& word) {
    return word.starts_with("--") || word == "-o";
  });
  std::vector<std::string> list(found + 1, end);
  words_.erase(found, end);
  return list;
}

std::vector<std::string> Arguments::finish(Options& options) const { return options.parse(words_); }

std::vector<std::int64_t> parse_shape(const std::string& text) {
  std::vector<std::int64_t> shape;
  if (text == "scalar" || text == "()" || text.empty()) return shape;
  const char* end = text.data() + text.size();
  for (const char* next = text.data();; ++next) {
    const auto parsed = std::from_chars(next, end, shape.emplace_back());
    next = parsed.ptr;
    const bool separated = next == end || *next == 'x' || *next == 'X' || *next == ',';
    if (parsed.ec != std::errc{} || shape.back() < 0 || !separated) {
      fail_usage("'" + text + "' is not a shape. Write extents like 400x400x30, or 'scalar'.");
    }
    if (next == end) return shape;
  }
}

}  // namespace einfold::cli
