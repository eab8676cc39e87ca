// Lines of words that blanks separate, as Matrix Market and FROSTT files have them.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/scan.h"
#include "store/text_number.h"
#include "store/text_reader.h"

namespace einfold {

class WordReader {
 public:
  // Any of the `comment_marks` begins a comment, in place of a word.
  WordReader(const Section& section, std::string_view comment_marks)
      : reader_(section), comment_marks_(comment_marks) {}

  const Section& section() const { return reader_.section(); }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    reader_.fail(parts...);
  }

  [[noreturn]] void expected(std::string_view what, std::string_view word) const {
    const bool has_hard_space = word.find(no_break_space) != std::string::npos;
    fail(": expected ", what, ", found ", word.empty() ? "nothing" : excerpt(word),
         has_hard_space ? ", which has a no-break space." : ".");
  }

  // Moves to the next line that has a word.
  bool next_line(bool skip_comments = true) {
    while (reader_.next_line()) {
      reader_.skip_blanks();
      const std::string_view line = reader_.ahead();
      if (skip_comments ? !ends_line(line) : !line.empty()) return true;
    }
    return false;
  }

  std::string_view word() {
    reader_.skip_blanks();
    const std::string_view line = reader_.ahead();
    const size_t length =
        std::ranges::find_if(line, [](char c) { return c == ' ' || c == '\t'; }) - line.begin();
    if (length == TextReader::lookahead) expected("a shorter word", line);
    reader_.skip(length);
    return line.substr(0, length);
  }

  bool ends_line(std::string_view text) const {
    return text.empty() || comment_marks_.find(text.front()) != std::string::npos;
  }

  void end_line() {
    if (const std::string_view rest = word(); !ends_line(rest))
      expected("the end of the line", rest);
  }

  // Some writers print whole numbers as reals.
  template <class Whole>
  Whole whole(std::string_view what, Whole least, Whole most) {
    const std::string_view given = word();
    Whole value = 0;
    const auto [end, error] = std::from_chars(given.begin(), given.end(), value);
    if (error != std::errc{} || end != given.end()) {
      const double number = as_real(given, what);
      const bool exact = number == std::floor(number) && std::abs(number) <= 0x1p53;
      if (!exact || number < static_cast<double>(least)) expected(what, given);
      value = static_cast<Whole>(number);
    }
    if (value < least || value > most)
      expected(concat(what, ", from ", least, " to ", most), given);
    return value;
  }

  double real(std::string_view what) { return as_real(word(), what); }

 private:
  double as_real(std::string_view given, std::string_view what) const {
    std::string_view rest = given;
    const std::optional<TextNumber> number = take_text_number(rest, false);
    if (!number || number->is_complex || !rest.empty()) expected(what, given);
    return number->real;
  }

  TextReader reader_;
  std::string_view comment_marks_;
};

}  // namespace einfold
