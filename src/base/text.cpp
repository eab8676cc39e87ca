#include "base/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>

namespace einfold {
namespace {

int edit_distance(std::string_view from, std::string_view to) {
  std::vector<int> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    int diagonal = row[0]++;
    for (int j = 1; j < count_of(row); ++j) {
      const int replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string format_number(double value, int digits) {
  std::array<char, 40> buffer{};
  const auto end =
      std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::general, digits);
  return {buffer.data(), end.ptr};
}

std::string format_bytes(double bytes) {
  constexpr std::array units{"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  int unit = 0;
  // Four digits are kept, since budgets are typed like 7500MiB.
  for (; bytes >= 9999.5 && unit + 1 < count_of(units); ++unit) bytes /= 1024;
  return concat(format_number(bytes, 4), " ", units[unit]);
}

std::string format_seconds(double seconds) {
  constexpr double hour = 3600;
  constexpr double day = 24 * hour;
  // From 999.5 on, three digits would be written 1e+03.
  if (seconds < 999.5e-6) return format_number(seconds * 1e6) + " us";
  if (seconds < 999.5e-3) return format_number(seconds * 1e3) + " ms";
  if (seconds < 600) return format_number(seconds) + " s";
  if (seconds < 2 * hour) return format_number(seconds / 60) + " min";
  if (seconds < 3 * day) return format_number(seconds / hour) + " h";
  return format_number(seconds / day) + " days";
}

std::string format_shape(std::span<const Index> shape) {
  constexpr size_t longest_item = 22;  // a comma, a space, a sign and 19 digits
  std::string text(3 + (longest_item * shape.size()), '(');
  char* end = &text[1];
  for (const Index extent : shape) {
    if (end != &text[1]) end = std::copy_n(", ", 2, end);
    end = std::to_chars(end, &text.back(), extent).ptr;
  }
  if (shape.size() == 1) *end++ = ',';
  *end++ = ')';
  text.resize(end - text.data());
  return text;
}

std::string counted(Index count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

std::string lowercase(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lowered;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces(1);
  for (const char letter : text) {
    if (letter == separator) {
      pieces.emplace_back();
    } else {
      pieces.back() += letter;
    }
  }
  return pieces;
}

std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates) {
  const std::string_view found = *std::ranges::min_element(
      candidates, {}, [&](std::string_view candidate) { return edit_distance(word, candidate); });
  return edit_distance(word, found) <= ceil_div(count_of(word), 4) ? found : "";
}

std::string encode_utf8(char32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  const int trailing = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  std::string text(1, static_cast<char>((0xFF80U >> trailing) | (code >> (6 * trailing))));
  for (int i = trailing - 1; i >= 0; --i) {
    text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3FU));
  }
  return text;
}

Index take_utf8(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  if (lead < 0xC2 || lead > 0xF4) return -1;
  const int trailing = 1 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  Index code = lead & (0x3F >> trailing);
  for (int i = 0; i < trailing; ++i) {
    if (text.empty() || (text.front() & 0xC0) != 0x80) return -1;
    code = (code << 6) | (text.front() & 0x3F);
    text.remove_prefix(1);
  }
  constexpr std::array<Index, 4> least{0, 0x80, 0x800, 0x10000};
  return code < least[trailing] || code > 0x10FFFF ? -1 : code;
}

}  // namespace einfold
