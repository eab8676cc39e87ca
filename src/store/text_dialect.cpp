#include "store/text_dialect.h"

#include <algorithm>
#include <array>
#include <vector>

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

std::string_view without_comment(std::string_view line) {
  Enclosure enclosure;
  for (size_t at = 0; at < line.size(); ++at) {
    if (!enclosure.hides(line[at]) && starts_comment(line.substr(at))) return line.substr(0, at);
  }
  return line;
}

std::string_view without_last_separators(std::string_view line) {
  return line.substr(0, line.find_last_not_of(any_separator) + 1);
}

bool could_be_number(std::string_view cell) {
  constexpr std::array<std::string_view, 9> missing{"na",      "n/a",     "null", "none", "nothing",
                                                    "missing", "unknown", "-",    "?"};
  if (std::ranges::count(missing, lowercase(cell)) > 0 || cell.starts_with('#')) return true;
  if (std::string_view rest = cell; take_text_number(rest, true) && rest.empty()) return true;
  // Past any sign, bracket or currency. Digits of full width are EF BC 90 to 99.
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

std::vector<std::string_view> cells_of(std::string_view line, char separator) {
  std::vector<std::string_view> cells;
  for (std::string_view rest = line; !rest.empty();) {
    if (separator == ' ') rest = trim(rest);
    const std::string_view whole = first_cell(rest, separator);
    rest.remove_prefix(std::min(whole.size() + 1, rest.size()));
    std::string_view cell = trim(whole);
    if (cell.ends_with('"') && take_prefix(cell, "\"")) cell = cell.substr(0, cell.size() - 1);
    cells.push_back(trim(cell));
  }
  return cells;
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

bool starts_comment(std::string_view text) {
  if (!take_prefix(text, "#")) return false;
  const std::string_view word = text.substr(0, text.find_first_of(any_separator));
  const bool is_error = word == "N/A" || word == "NV" ||
                        (word.size() > 3 && (word.ends_with('!') || word.ends_with('?')));
  return !is_error || std::ranges::any_of(word, [](char c) { return c >= 'a' && c <= 'z'; });
}

bool ends_row(std::string_view text) {
  if (!text.empty() && is_digit(text.front())) return false;
  const size_t next = text.find_first_not_of(any_separator);
  return next == std::string_view::npos || starts_comment(text.substr(next));
}

std::optional<TableHeader> as_header(std::string_view line, bool is_whole_line) {
  char separator = separator_of(line);
  if (separator == ' ' && line.starts_with('\t')) separator = '\t';
  std::vector<std::string_view> cells =
      cells_of(without_last_separators(without_comment(line)), separator);
  if (!is_whole_line && !cells.empty()) cells.pop_back();
  if (cells.empty()) return std::nullopt;
  const bool row_labels = cells.size() > 1 && cells.front().empty();
  if (row_labels) cells.erase(cells.begin());

  bool are_numbered = row_labels;  // as by pandas, for columns without names
  for (size_t i = 0; i < cells.size(); ++i) are_numbered &= cells[i] == std::to_string(i);
  if (!are_numbered && std::ranges::any_of(cells, could_be_number)) return std::nullopt;

  // Words with spaces between them may be a title.
  const bool is_counted = separator != ' ' || (cells.size() > 1 && line.starts_with('"'));
  TableHeader header{separator, std::nullopt, row_labels};
  if (is_whole_line && is_counted && cells.size() > (row_labels ? 0U : 1U)) {
    header.names = count_of(cells);
  }
  return header;
}

}  // namespace einfold
