#include "arguments.h"

#include <algorithm>
#include <charconv>

#include "einfold/error.hpp"

namespace einfold::cli {
namespace {

std::string_view without_leading_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

}  // namespace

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
  std::string_view rest = text;
  const auto take = [&](std::string_view word) {
    rest = without_leading_blanks(rest);
    const bool found = rest.starts_with(word);
    if (found) rest = without_leading_blanks(rest.substr(word.size()));
    return found;
  };
  take("\uFEFF");
  const bool is_tuple = take("(");
  bool valid = true;
  for (bool more = !take("scalar") && !rest.empty();
       more && !(is_tuple && rest.starts_with(')'));) {
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), shape.emplace_back());
    valid = error == std::errc{} && shape.back() >= 0;
    rest = {end, rest.end()};
    more = valid && (take("x") || take("X") || take("\u00D7") || take(","));
  }
  if (!valid || (is_tuple && !take(")")) || !rest.empty()) {
    fail_usage("'" + text + "' is not a shape. Write extents like 400x400x30, or 'scalar'.");
  }
  return shape;
}

}  // namespace einfold::cli
