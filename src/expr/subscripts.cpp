// The parser of NumPy's subscript notation.
#include "einfold/subscripts.hpp"

#include <utility>

#include "base/errors.h"

namespace einfold {
namespace {

bool is_label(Index code) {
  return (code >= 'a' && code <= 'z') || (code >= 'A' && code <= 'Z') || code >= 0x80;
}

bool is_blank(Index code) { return code == ' ' || code == '\t' || code == '\r' || code == '\n'; }

bool take(std::string_view& text, std::string_view word) {
  const bool found = text.starts_with(word);
  if (found) text.remove_prefix(word.size());
  return found;
}

std::string complaint_about(Index code) {
  if (code < 0) return "a byte that is not UTF-8";
  if (code == '.') return "a '.' that is not part of an ellipsis '...'";
  if (code == ',') return "a ',' in the output, which is one tensor";
  if (code == '-' || code == '>') return "a '-' or '>' that is not part of the one '->'";
  const std::string shown =
      code < 0x20 ? "a control character" : concat("'", encode_utf8(code), "'");
  return shown + ", which is not a label: use letters, or any character beyond ASCII";
}

}  // namespace

Subscripts::Subscripts(std::string_view text) : inputs(1), labels_are_characters(true) {
  std::string_view rest = without_byte_order_mark(text);
  for (int position = 1; !rest.empty(); ++position) {
    Term& term = output ? *output : inputs.back();
    if (take(rest, "...")) {
      term.push_back(ellipsis);
      position += 2;
    } else if (!output && take(rest, "->")) {
      output.emplace();
      ++position;
    } else if (!output && take(rest, ",")) {
      inputs.emplace_back();
    } else if (const Index code = take_utf8(rest); is_label(code)) {
      term.push_back(code);
    } else if (!is_blank(code)) {
      fail_value("at character ", position, ", the subscripts have ", complaint_about(code), ".");
    }
  }
}

Subscripts::Subscripts(std::vector<Term> input_terms, std::optional<Term> output_term)
    : inputs(std::move(input_terms)), output(std::move(output_term)) {}

}  // namespace einfold
