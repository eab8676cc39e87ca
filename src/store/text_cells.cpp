#include "store/text_cells.h"

#include <algorithm>
#include <array>

#include "base/scan.h"
#include "store/text_number.h"

namespace einfold {
namespace {

constexpr std::string_view any_separator = " \t,;|";

// Follows quotes and brackets along a line.
struct Enclosure {
  char closer = 0;

  bool hides(char letter) {
    const bool inside = closer != 0;
    if (inside && letter == closer) closer = 0;
    if (!inside && letter == '"') closer = '"';
    if (!inside && letter == '(') closer = ')';
    return inside;
  }
};

std::string_view without_last_separators(std::string_view line) {
  return line.substr(0, line.find_last_not_of(any_separator) + 1);
}

// Past any sign, bracket or currency. Digits of full width are EF BC 90 to 99.
bool starts_with_digit(std::string_view cell) {
  const auto* first = std::ranges::find_if(cell, [](char letter) {
    return is_digit(letter) || ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z');
  });
  const size_t wide = cell.find("\xEF\xBC");
  if (wide != std::string::npos && cell.size() > wide + 2 && (cell[wide + 2] & 0xF0) == 0x90) {
    return true;
  }
  const size_t before = first - cell.begin();
  const bool after_word = before > 3 && (cell.front() & 0x80) != 0;  // in another script
  return first != cell.end() && is_digit(*first) && !after_word;
}

}  // namespace

char separator_of(std::string_view line) {
  line = trim(without_comment(line));
  const std::string_view body = without_last_separators(line);
  std::string seen;
  bool parts_values = false;  // some comma cannot be a decimal one
  int marks = 0;              // points and commas since the last blank
  Enclosure enclosure;
  for (size_t at = 0; at < body.size(); ++at) {
    const char letter = body[at];
    if (enclosure.hides(letter) || is_digit(letter)) continue;
    if (seen.find(letter) == std::string::npos) seen += letter;
    if (is_blank_separator(letter)) marks = 0;
    if (letter == ',' || letter == '.') parts_values |= ++marks > 1;
    if (letter == ',')
      parts_values |= at == 0 || !is_digit(body[at - 1]) || !is_digit(body[at + 1]);
  }
  const auto has = [&](char letter) { return seen.find(letter) != std::string::npos; };
  if (has(';')) return ';';
  if (has('|')) return '|';
  if (has(',') && parts_values) return ',';
  if (has('\t')) return '\t';
  if (has(' ')) return ' ';
  if (line.ends_with(';')) return ';';
  return has(',') ? ',' : ' ';
}

std::string_view first_cell(std::string_view text, char separator) {
  Enclosure enclosure;
  size_t at = 0;
  while (at < text.size() && (enclosure.hides(text[at]) || text[at] != separator)) ++at;
  return text.substr(0, at);
}

std::vector<std::string_view> cells_of(std::string_view line, char separator) {
  std::vector<std::string_view> cells;
  for (std::string_view rest = without_last_separators(line); !rest.empty();) {
    if (separator == ' ') rest = trim(rest);
    const std::string_view whole = first_cell(rest, separator);
    rest.remove_prefix(std::min(whole.size() + 1, rest.size()));
    std::string_view cell = trim(whole);
    if (cell.ends_with('"') && take_prefix(cell, "\"")) cell = cell.substr(0, cell.size() - 1);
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
  const bool is_missing = std::ranges::count(missing, lowercase(cell)) > 0;
  return is_missing || starts_with_digit(cell) ? CellKind::damaged : CellKind::word;
}

std::string_view row_label(std::string_view line, char separator) {
  size_t end = first_cell(line, separator).size();
  while (separator == ' ' && end < line.size()) {
    const size_t next = std::min(line.find_first_not_of(' ', end), line.size());
    const std::string_view cell = first_cell(line.substr(next), ' ');
    if (end > 0 && kind_of_cell(cell) != CellKind::word) break;
    end = next + cell.size();
  }
  return line.substr(0, end);
}

bool starts_comment(std::string_view text) {
  if (!take_prefix(text, "#")) return false;
  const std::string_view word = text.substr(0, text.find_first_of(any_separator));
  const bool is_error = word == "N/A" || word == "NV" ||
                        (word.size() > 3 && (word.ends_with('!') || word.ends_with('?')));
  return !is_error || std::ranges::any_of(word, [](char c) { return c >= 'a' && c <= 'z'; });
}

bool is_comment_line(std::string_view line) {
  line = trim(line);
  return line.starts_with('%') || line.starts_with("```") || starts_comment(line);
}

// A '#' that follows no blank may be part of a name, as in "C#".
std::string_view without_comment(std::string_view line) {
  Enclosure enclosure;
  for (size_t at = 0; at < line.size(); ++at) {
    if (!enclosure.hides(line[at]) && is_blank_separator(line[at]) &&
        starts_comment(line.substr(at + 1)))
      return line.substr(0, at);
  }
  return line;
}

bool ends_row(std::string_view text) {
  const size_t next = text.find_first_not_of(any_separator);
  return next == std::string_view::npos || starts_comment(text.substr(next));
}

}  // namespace einfold
