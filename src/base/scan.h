// What the parsers share: taking text from the front of a view, and quoting it in a message.
#pragma once

#include <string>
#include <string_view>

#include "base/text.h"

namespace einfold {

inline constexpr std::string_view no_break_space = "\u00A0";

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

constexpr bool take_prefix(std::string_view& text, std::string_view word) {
  const bool found = text.starts_with(word);
  if (found) text.remove_prefix(word.size());
  return found;
}

// The start of `text` in quotes, with '?' for whatever a terminal should not be sent.
inline std::string excerpt(std::string_view text) {
  constexpr size_t most_bytes = 60;
  std::string shown = "'";
  while (!text.empty() && shown.size() <= most_bytes) {
    const Index code = take_utf8(text);
    const bool hidden =
        code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0xD800 && code < 0xE000);
    shown += hidden ? "?" : encode_utf8(code);
  }
  return shown + (text.empty() ? "'" : "...'");
}

}  // namespace einfold
