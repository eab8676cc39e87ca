// What the first lines of a text matrix tell of it: its separator, its header and its row labels.
#pragma once

#include <map>
#include <optional>

#include "store/byte_stream.h"

namespace einfold {

// Where only its text shows that the first column holds labels, a number in it is an error.
enum class RowLabels : std::uint8_t { none, text, any };

struct TextDialect {
  char separator = ' ';
  Index header_end = 0;          // the number of the header's last line, or 0
  std::optional<Index> names{};  // if each row must have as many numbers
  bool is_named = false;         // the header seems to name the columns, even if it may be a title
  RowLabels labels = RowLabels::none;
  std::map<std::string_view, Index> doubts{};  // each warning, and the first line that it concerns
};

inline constexpr std::string_view empty_row_doubt =
    ": this row has only empty cells, and was skipped like any later one.\n  If its values are "
    "missing, write NaN for each: in pandas, na_rep=\"NaN\". Else remove the line.";

TextDialect find_dialect(const Section& section);

}  // namespace einfold
