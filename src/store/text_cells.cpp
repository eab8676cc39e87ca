#include "store/text_cells.h"

#include <algorithm>
#include <array>

#include "base/scan.h"
#include "store/text_number.h"

namespace einfold {
namespace {

constexpr std::string_view any_separator = " \t,;|";

// The position after the letter at `at`, or after the quotes or brackets that it opens.
size_t step(std::string_view text, size_t at) {
  if (text[at] != '"' && text[at] != '(') return at + 1;
  const size_t closer = text.find(text[at] == '"' ? '"' : ')', at + 1);
  if (closer != std::string::npos) return closer + 1;
  return at == 0 && text[0] == '"' ? text.size() : at + 1;  // a title may go on in the next line
}

bool starts_comment(std::string_view text) {
  if (!take_prefix(text, "#")) return false;
  const std::string_view word = text.substr(0, text.find_first_of(any_separator));
  const bool is_error = word == "N/A" || word == "NV" ||
                        (word.size() > 3 && (word.ends_with('!') || word.ends_with('?')));
  return !is_error || std::ranges::any_of(word, [](char c) { return c >= 'a' && c <= 'z'; });
}

}  // namespace

char separator_of(std::string_view line) {
  line = trim(without_comment(line));
  const std::string_view body = line.substr(0, line.find_last_not_of(any_separator) + 1);
  bool commas_separate = false;  // some comma cannot be a decimal one
  for (size_t at = 0, marks = 0; at < body.size(); at = step(body, at)) {
    if (is_blank_separator(body[at])) marks = 0;
    if (body[at] == ',' || body[at] == '.') commas_separate |= ++marks > 1;
    if (body[at] == ',')
      commas_separate |= at == 0 || !is_digit(body[at - 1]) || !is_digit(body[at + 1]);
  }
  for (const char separator : std::string_view(commas_separate ? ";|,\t " : ";|\t ")) {
    if (first_cell(body, separator) != body) return separator;
  }
  if (line.ends_with(';')) return ';';
  return first_cell(line, ',') != line ? ',' : ' ';
}

std::string_view first_cell(std::string_view text, char separator) {
  size_t at = 0;
  while (at < text.size() && text[at] != separator) at = step(text, at);
  return text.substr(0, at);
}

std::vector<std::string_view> cells_of(std::string_view line, char separator) {
  std::vector<std::string_view> cells;
  for (line = line.substr(0, line.find_last_not_of(any_separator) + 1); !line.empty();) {
    if (separator == ' ') line = trim(line);
    std::string_view cell = first_cell(line, separator);
    line.remove_prefix(std::min(cell.size() + 1, line.size()));
    cell = trim(cell);
    if (cell.size() > 1 && cell.ends_with('"') && take_prefix(cell, "\"")) cell.remove_suffix(1);
    cells.push_back(trim(cell));
  }
  return cells;
}

CellKind kind_of_cell(std::string_view cell) {
  constexpr std::array<std::string_view, 10> missing{
      "", "na", "n/a", "null", "none", "nothing", "missing", "unknown", "-", "?"};
  if (std::string_view rest = cell; take_text_number(rest, true) && rest.empty())
    return CellKind::number;
  if (cell.starts_with('#')) return starts_comment(cell) ? CellKind::word : CellKind::damaged;
  const std::string text = lowercase(cell);
  if (std::ranges::count(missing, text) > 0) return CellKind::damaged;
  const size_t digits = text.find_first_not_of("0123456789");
  if (digits > 0 && digits < text.size() &&
      (text[digits] == '-' || text[digits] == ':' || std::ranges::count(text, '/') == 2))
    return CellKind::word;
  // A digit may follow a sign, a bracket or a currency, but more bytes are another script's word.
  const size_t first = text.find_first_of("0123456789abcdefghijklmnopqrstuvwxyz");
  const bool has_digit_first =
      first < text.size() && is_digit(text[first]) && (first <= 3 || (text[0] & 0x80) == 0);
  const bool is_full_width = text >= "\uFF10" && text < "\uFF1A";
  return has_digit_first || is_full_width ? CellKind::damaged : CellKind::word;
}

std::string_view row_label(std::string_view line, char separator) {
  const size_t start = separator == ' ' ? std::min(line.find_first_not_of(' '), line.size()) : 0;
  size_t end = start + first_cell(line.substr(start), separator).size();
  if (separator != ' ' || kind_of_cell(trim(line.substr(0, end))) != CellKind::word)
    return line.substr(0, end);
  for (size_t next = 0; (next = line.find_first_not_of(' ', end)) != std::string::npos;) {
    const std::string_view cell = first_cell(line.substr(next), ' ');
    if (kind_of_cell(cell) != CellKind::word) break;
    end = next + cell.size();
  }
  return line.substr(0, end);
}

std::string_view without_comment(std::string_view line) {
  size_t at = 0;
  while (at < line.size() && !starts_comment(line.substr(at))) at = step(line, at);
  return line.substr(0, at);
}

bool is_comment_line(std::string_view line) {
  line = trim(line);
  return line.starts_with('%') || line.starts_with("```") || starts_comment(line);
}

bool ends_row(std::string_view text) {
  const size_t next = text.find_first_not_of(any_separator);
  return next == std::string_view::npos || starts_comment(text.substr(next));
}

}  // namespace einfold
