// The parser of NumPy's subscript notation.
#include "einfold/subscripts.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/scan.h"
#include "expr/limits.h"

namespace einfold {
namespace {

bool is_label(Index code) {
  return (code >= 'a' && code <= 'z') || (code >= 'A' && code <= 'Z') || code >= 0x80;
}

bool is_blank(Index code) { return code == ' ' || code == '\t' || code == '\r' || code == '\n'; }

// Takes a symbol such as "->". Blanks may stand between its characters, as opt_einsum allows.
bool take_symbol(std::string_view& text, std::string_view symbol) {
  if (!text.starts_with(symbol.front())) return false;
  std::string_view rest = text;
  for (const char letter : symbol) {
    while (!rest.empty() && is_blank(rest.front())) rest.remove_prefix(1);
    if (!take_prefix(rest, {&letter, 1})) return false;
  }
  text = rest;
  return true;
}

Index characters_in(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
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

std::string_view advice_on_dashes(std::string_view before) {
  const auto follows = [&](auto... dashes) { return (before.ends_with(dashes) || ...); };
  return follows("\u2013", "\u2014", "\u2212") ? " It follows a typeset dash: type '-'." : "";
}

}  // namespace

Subscripts::Subscripts(std::string_view text) : inputs(1), labels_are_characters(true) {
  text = without_byte_order_mark(text);
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view before = text.substr(0, text.size() - rest.size());
    Term& term = output ? *output : inputs.back();
    if (take_symbol(rest, "...")) {
      term.push_back(ellipsis);
    } else if (!output && take_symbol(rest, "->")) {
      output.emplace();
    } else if (!output && take_prefix(rest, ",")) {
      inputs.emplace_back();
      check_operand_count(inputs.size(), "the subscripts have");
    } else if (const Index code = take_utf8(rest); is_label(code)) {
      term.push_back(code);
    } else if (!is_blank(code)) {
      fail_value("at character ", characters_in(before) + 1, ", the subscripts have ",
                 complaint_about(code), ".", advice_on_dashes(before));
    }
  }
}

Subscripts::Subscripts(std::vector<Term> input_terms, std::optional<Term> output_term)
    : inputs(std::move(input_terms)), output(std::move(output_term)) {}

}  // namespace einfold
