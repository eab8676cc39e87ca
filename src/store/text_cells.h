// The cells of a line of a text matrix, and the comments among them.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace einfold {

// ',', ';' or '|'; or a tab or a space, either of which stands for any run of both.
char separator_of(std::string_view line);
inline bool is_blank_separator(char separator) { return separator == ' ' || separator == '\t'; }

// The text up to the first separator that is outside quotes and brackets.
std::string_view first_cell(std::string_view text, char separator);

// The cells without their quotes, up to the last that is not empty.
std::vector<std::string_view> cells_of(std::string_view line, char separator);

// A date is a word. A damaged cell may be meant as a number, or as a missing one: "$1.50", "n/a".
enum class CellKind : std::uint8_t { word, damaged, number };
CellKind kind_of_cell(std::string_view cell);

// The first cell. Where spaces separate, the words that follow it belong to the label too.
std::string_view row_label(std::string_view line, char separator);

// A comment starts with '#', but a spreadsheet's #N/A or #DIV/0! is a cell.
std::string_view without_comment(std::string_view line);
bool is_comment_line(std::string_view line);

// Whether `text` has only separators, and perhaps a comment.
bool ends_row(std::string_view text);

}  // namespace einfold
