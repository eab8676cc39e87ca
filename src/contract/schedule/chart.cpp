#include "contract/schedule/chart.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"

namespace einfold {
namespace {

constexpr double axis_width = 76;
constexpr double plot_top = 12;
constexpr double plot_bottom = 200;
constexpr int grid_lines = 4;

// A peak stays visible, however briefly it lasts.
constexpr double least_bar_width = 0.75;

// Figures of a network that is far too costly to run can be infinite.
double bounded(double value) { return std::isnan(value) ? 0 : std::clamp(value, 0.0, 1e300); }

double height_of(const Bar& bar) {
  return bounded(std::accumulate(bar.heights.begin(), bar.heights.end(), 0.0));
}

}  // namespace

Markup text_markup(std::string_view text) {
  Markup markup;
  while (!text.empty()) {
    const Index code = take_utf8(text);
    if (code < 0x20 ? code != '\n' : code >= 0xD800 && code <= 0xDFFF) {
      markup.source += "&#65533;";
    } else if (code == '<' || code == '>' || code == '&' || code == '"' || code == '\'') {
      markup.source += concat("&#", code, ";");
    } else {
      markup.source += encode_utf8(static_cast<char32_t>(code));
    }
  }
  return markup;
}

Markup element(std::string_view tag, Attributes attributes, const Markup& content) {
  std::string source = concat("<", tag);
  for (const auto& [name, value] : attributes) {
    source += concat(" ", name, "=\"", text_markup(value).source, "\"");
  }
  return {concat(source, ">", content.source, "</", tag, ">")};
}

Markup text_element(std::string_view tag, std::string_view text) {
  return element(tag, {}, text_markup(text));
}

std::string coordinate(double value) { return format_number(value, 5); }

Markup picture(double height, const Markup& content) {
  return element("svg",
                 {{"viewBox", concat("0 0 ", coordinate(picture_width), " ", coordinate(height))}},
                 content);
}

Markup bar_chart(std::span<const Bar> bars, Scale scale, std::string_view caption) {
  double total = 0;
  double highest = 1;
  for (const Bar& bar : bars) {
    total += bounded(bar.width);
    highest = std::max(highest, height_of(bar));
  }
  const double decades = grid_lines * std::ceil(std::max(std::log10(highest), 1.0) / grid_lines);
  const auto y_of = [&](double value) {
    const double share = scale.logarithmic ? std::log10(std::max(bounded(value), 1.0)) / decades
                                           : bounded(value) / highest;
    return std::lerp(plot_bottom, plot_top, share);
  };
  Markup content;
  for (int line = 0; line <= grid_lines; ++line) {
    const double share = static_cast<double>(line) / grid_lines;
    const double value = scale.logarithmic ? std::pow(10, share * decades) : share * highest;
    const std::string y = coordinate(y_of(value));
    content += element(
        "path",
        {{"class", "grid"},
         {"d", concat("M", coordinate(axis_width), " ", y, "H", coordinate(picture_width))}});
    content += element("text", {{"class", "tick"}, {"x", coordinate(axis_width - 6)}, {"y", y}},
                       text_markup(scale.format(value)));
  }
  double x = axis_width;
  for (const Bar& bar : bars) {
    const double width =
        (picture_width - axis_width - 1) * bounded(bar.width) / std::max(total, 1e-300);
    Markup group = text_element("title", bar.tip);
    const double gap = width > 8 ? 1.5 : 0;
    double below = 0;
    for (int series = 0; series < count_of(bar.heights); ++series) {
      const double above = below + bar.heights[series];
      group += element("rect", {{"class", concat("s", series)},
                                {"x", coordinate(x)},
                                {"y", coordinate(y_of(above))},
                                {"width", coordinate(std::max(width - gap, least_bar_width))},
                                {"height", coordinate(y_of(below) - y_of(above))}});
      below = above;
    }
    content += element("g", {}, group);
    x += width;
  }
  content += element("text", {{"x", coordinate(axis_width)}, {"y", coordinate(plot_bottom + 18)}},
                     text_markup(caption));
  return picture(plot_bottom + 26, content);
}

}  // namespace einfold
