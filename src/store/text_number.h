// Real and complex numbers, as NumPy, Julia, MATLAB, Fortran and spreadsheets write them.
#pragma once

#include <optional>
#include <string_view>

namespace einfold {

struct TextNumber {
  double real = 0;
  double imaginary = 0;
  bool is_complex = false;

  // How it was written.
  bool only_digits = false;
  bool has_point = false;
  bool has_comma = false;
  bool comma_is_decimal = false;  // it cannot mark thousands, as the one in 1,234 can
};

// Removes a number from the front of `text`, if one is there. The caller checks what follows.
std::optional<TextNumber> take_text_number(std::string_view& text, bool allow_decimal_comma);

}  // namespace einfold
