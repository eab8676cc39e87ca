// What to contract: the labels of each operand and of the result.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "einfold/dtype.hpp"

namespace einfold {

struct EINFOLD_API Subscripts {
  using Term = std::vector<std::int64_t>;
  static constexpr std::int64_t ellipsis = std::numeric_limits<std::int64_t>::min();

  // NumPy's notation in UTF-8, such as "ij,jk->ik". A label's number is its code point.
  Subscripts(std::string_view text);
  Subscripts(const char* text) : Subscripts(std::string_view(text)) {}
  Subscripts(const std::string& text) : Subscripts(std::string_view(text)) {}

  // Integer labels. Without an output, it has the labels that occur once, in ascending order.
  Subscripts(std::vector<Term> input_terms, std::optional<Term> output_term);

  std::vector<Term> inputs;
  std::optional<Term> output;

  // For messages and reports: label i is called names[i], or else by its character or number.
  std::vector<std::string> names;
  bool labels_are_characters = false;

  // An order of contraction to follow, in the form of numpy.einsum_path: each step removes the
  // tensors at its positions from the list and appends their product. Empty leaves it to einfold.
  std::vector<std::vector<std::int64_t>> path;

  // Labels to fix to one value at a time, by the names that the report gives them.
  std::vector<std::string> sliced;
};

struct Network {
  Subscripts subscripts;
  std::vector<std::vector<std::int64_t>> shapes;
  DType dtype = DType::float64;
};

// Reads a JSON file with the keys "inputs", "output" and "size_dict". It may also have
// "ssa_path" or "path", "sliced" and "dtype", as a saved plan has.
EINFOLD_API Network read_network(const std::string& path);

}  // namespace einfold
