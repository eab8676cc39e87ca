// What the first lines of a text matrix tell of it: its separator, and whether it has a header.
#pragma once

#include <optional>
#include <string_view>

#include "base/sizes.h"

namespace einfold {

// ',', ';' or '|'; or a tab or a space, either of which stands for any run of both.
char separator_of(std::string_view line);
inline bool is_blank_separator(char separator) { return separator == ' ' || separator == '\t'; }

// The text up to the first separator that is outside quotes and brackets.
std::string_view first_cell(std::string_view text, char separator);

// A comment starts with '#', but a spreadsheet's #N/A or #DIV/0! is a cell.
bool starts_comment(std::string_view text);

// Whether `text` has only separators, and perhaps a comment.
bool ends_row(std::string_view text);

struct TableHeader {
  char separator;
  std::optional<Index> names;  // if there must be as many columns
  bool row_labels;             // the first column has no name, which is how pandas and R mark these
};

// Nothing if any cell is a number, or could be a damaged or missing one.
std::optional<TableHeader> as_header(std::string_view line, bool is_whole_line);

}  // namespace einfold
