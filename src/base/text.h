// Text for messages and reports.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/sizes.h"

namespace einfold {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  const auto append = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part> && !std::is_same_v<Part, char>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += concat(first ? "" : separator, item);
    first = false;
  }
  return text;
}

std::string format_number(double value, int digits = 3);
std::string format_bytes(double bytes);
inline std::string format_bytes(Index bytes) { return format_bytes(static_cast<double>(bytes)); }
std::string format_seconds(double seconds);
std::string format_shape(std::span<const Index> shape);

// "1 operand", "2 operands".
std::string counted(Index count, std::string_view noun);

std::string lowercase(std::string_view text);
std::string_view trim(std::string_view text);
std::string_view without_byte_order_mark(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);

// The candidate that the fewest edits turn `word` into, or empty if none is like it.
std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates);

std::string encode_utf8(char32_t code);

// Removes the first character from `text` and returns it, or -1 if it is not valid UTF-8.
Index take_utf8(std::string_view& text);

}  // namespace einfold
