// What the first lines of a text matrix tell of it: its separator, its header and its row labels.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/byte_stream.h"

namespace einfold {

// Where only its words show that the first column holds labels, a number in it is an error.
enum class RowLabels : std::uint8_t { none, words, any };

struct TextDialect {
  char separator = ' ';
  Index header_end = 0;          // the number of the header's last line, or 0
  std::optional<Index> names{};  // if each row must have as many numbers
  RowLabels labels = RowLabels::none;
  std::vector<std::string> doubts{};
};

TextDialect find_dialect(const Section& section);

std::string doubt_of_empty_row(const Section& section, Index line);

}  // namespace einfold
