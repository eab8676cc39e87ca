// The pieces of HTML and SVG from which a plan's page is made.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace einfold {

// Only the functions below make Markup, and they escape text, so a label cannot inject HTML.
struct Markup {
  std::string source;

  Markup& operator+=(const Markup& more) {
    source += more.source;
    return *this;
  }
};

using Attributes = std::initializer_list<std::pair<std::string_view, std::string>>;

Markup text_markup(std::string_view text);
Markup element(std::string_view tag, Attributes attributes, const Markup& content = {});
Markup text_element(std::string_view tag, std::string_view text);

inline constexpr double picture_width = 960;

std::string coordinate(double value);
Markup picture(double height, const Markup& content);

struct Bar {
  double width;                 // in any unit
  std::vector<double> heights;  // stacked, and drawn in the classes s0, s1, ...
  std::string tip;
};

struct Scale {
  bool logarithmic;
  std::string (*format)(double);
};

// Bars side by side over the whole width, with a vertical axis and the horizontal one's caption.
Markup bar_chart(std::span<const Bar> bars, Scale scale, std::string_view caption);

}  // namespace einfold
