#include "store/text_number.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "base/scan.h"

namespace einfold {
namespace {

// Half of what a TextReader looks ahead, so that a number is never cut. "%f" of 1e308 fits.
constexpr size_t longest_number = 2048;

// Each function leaves the text anywhere when it fails, so the caller tries it on a copy.
struct NumberScanner {
  std::string_view text;
  bool allow_comma;
  TextNumber number{};

  char peek(size_t at = 0) const { return at < text.size() ? text[at] : '\0'; }

  bool take(std::string_view word) { return take_prefix(text, word); }

  void skip_spaces() {
    while (peek() == ' ') text.remove_prefix(1);
  }

  size_t digits_at(size_t at) const {
    size_t count = 0;
    while (is_digit(peek(at + count))) ++count;
    return count;
  }

  // Takes a sign, and returns 1 or -1, or 0 if there is none.
  int sign() {
    if (take("-") || take("\u2212")) return -1;
    return take("+") ? 1 : 0;
  }

  size_t mantissa_length() {
    const size_t whole = digits_at(0);
    const size_t fraction = digits_at(whole + 1);
    if (peek(whole) == '.') {
      number.has_point = true;
    } else if (peek(whole) == ',' && allow_comma && whole > 0 && fraction > 0) {
      const char next = peek(whole + 1 + fraction);
      number.has_comma = true;
      number.comma_is_decimal |=
          whole > 3 || fraction != 3 || peek() == '0' || next == 'e' || next == 'E';
    } else {
      return whole;
    }
    return whole + 1 + fraction;
  }

  // Fortran writes D, and no letter at all before three digits. Julia writes f for float32.
  size_t exponent_length(size_t at) const {
    const auto is_sign = [&](size_t i) { return peek(i) == '+' || peek(i) == '-'; };
    const char letter = static_cast<char>(peek(at) | 0x20);
    if (letter == 'e' || letter == 'd' || letter == 'f') {
      const size_t start = is_sign(at + 1) ? 2 : 1;
      return digits_at(at + start) == 0 ? 0 : start + digits_at(at + start);
    }
    const char after = peek(at + 4);
    const bool ends = after == '\0' || after == ' ' || after == ',' || after == ')';
    return number.has_point && is_sign(at) && digits_at(at + 1) == 3 && ends ? 4 : 0;
  }

  // Past the range of a double, a number becomes infinite or 0, as it does for NumPy.
  static bool convert(std::string_view spelled, double& value) {
    const auto [end, error] = std::from_chars(spelled.begin(), spelled.end(), value);
    if (error != std::errc::result_out_of_range)
      return error == std::errc{} && end == spelled.end();
    long double wide = 0;
    const bool fits = std::from_chars(spelled.begin(), spelled.end(), wide).ec == std::errc{};
    value = static_cast<double>(wide);
    return fits;
  }

  bool magnitude(double& value) {
    const size_t mantissa = mantissa_length();
    if (mantissa == 0) {  // inf or nan
      if (peek() == '-') return false;
      const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
      text = {end, text.end()};
      return error == std::errc{};
    }
    const std::string_view spelled = text.substr(0, mantissa + exponent_length(mantissa));
    const bool has_exponent = spelled.size() > mantissa;
    number.only_digits = !has_exponent && !number.has_point && !number.has_comma;
    text.remove_prefix(spelled.size());
    if (!number.has_comma && (!has_exponent || (spelled[mantissa] | 0x20) == 'e')) {
      return convert(spelled, value);
    }
    std::string plain(spelled);
    std::ranges::replace(plain, ',', '.');
    if (has_exponent) plain.replace(mantissa, plain[mantissa] >= 'A' ? 1 : 0, "e");
    return convert(plain, value);
  }

  bool signed_real(double& value) {
    const bool negative = sign() < 0;
    const bool found = magnitude(value);
    if (negative) value = -value;
    return found;
  }

  bool imaginary_unit() { return take("j") || take("im") || take("*im") || take("i"); }

  // Julia puts spaces around the sign, and old NumPy writes "+-".
  bool imaginary_part() {
    skip_spaces();
    const int factor = sign();
    if (factor == 0) return false;
    skip_spaces();
    if (!signed_real(number.imaginary) || !imaginary_unit()) return false;
    number.imaginary *= factor;
    return true;
  }

  // Whether the token after a sign has an i or a j, which spares parsing every negative twice.
  bool may_have_imaginary_part() const {
    size_t at = 0;
    while (peek(at) == ' ') ++at;
    if (peek(at) != '+' && peek(at) != '-' && peek(at) != '\xE2') return false;
    for (++at; peek(at) == ' ';) ++at;
    for (; at < text.size() && text[at] != ' ' && text[at] != '\t'; ++at) {
      if (text[at] == 'i' || text[at] == 'j') return true;
    }
    return false;
  }

  bool sum() {
    if (!signed_real(number.real)) return false;
    if (imaginary_unit()) {
      std::swap(number.real, number.imaginary);
      number.is_complex = true;
    } else if (NumberScanner trial = *this; may_have_imaginary_part() && trial.imaginary_part()) {
      *this = trial;
      number.is_complex = true;
    }
    return true;
  }

  // NumPy's (1+2j), or Fortran's (1, 2). An accountant's (1) is neither.
  bool bracketed() {
    allow_comma = false;
    skip_spaces();
    if (!sum()) return false;
    skip_spaces();
    if (!number.is_complex && take(",")) {
      skip_spaces();
      number.is_complex = signed_real(number.imaginary);
      skip_spaces();
    }
    return number.is_complex && take(")");
  }

  bool truth_value() {
    number.real = take("true") || take("True") || take("TRUE") ? 1 : 0;
    return number.real == 1 || take("false") || take("False") || take("FALSE");
  }

  bool scan() {
    const char letter = static_cast<char>(peek() | 0x20);
    if (letter == 't' || letter == 'f') return truth_value();
    return take("(") ? bracketed() : sum();
  }
};

}  // namespace

std::optional<TextNumber> take_text_number(std::string_view& text, bool allow_decimal_comma) {
  NumberScanner scanner{text, allow_decimal_comma};
  if (!scanner.scan() || text.size() - scanner.text.size() > longest_number) return std::nullopt;
  text = scanner.text;
  return scanner.number;
}

}  // namespace einfold
