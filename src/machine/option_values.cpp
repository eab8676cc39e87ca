#include "machine/option_values.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/errors.h"
#include "base/scan.h"

namespace einfold {
namespace {

constexpr int max_devices = 64;

// Lower-cases and trims, and removes the byte order mark and no-break spaces that pasting can add.
std::string plain_text(std::string_view value) {
  std::string text;
  for (std::string_view rest = without_byte_order_mark(value); !rest.empty();) {
    if (take_prefix(rest, no_break_space) || take_prefix(rest, "\u202F")) {
      text += ' ';
    } else {
      text += rest.front();
      rest.remove_prefix(1);
    }
  }
  return lowercase(trim(text));
}

// Parses the number at the start of `text`, and removes it from `text`.
std::optional<double> take_number(std::string_view& text) {
  double number = 0;
  take_prefix(text, "+");
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || !std::isfinite(number)) return std::nullopt;
  text = trim({end, text.end()});
  return number;
}

std::optional<double> unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const size_t power = std::string_view("kmgtp").find(unit.front());
  const std::string_view suffix = unit.substr(1);
  if (power == std::string_view::npos) return std::nullopt;
  if (suffix == "b") return std::pow(1000, power + 1);
  if (suffix.empty() || suffix == "i" || suffix == "ib") return std::pow(1024, power + 1);
  return std::nullopt;
}

}  // namespace

void OptionText::reject(std::string_view expected) const {
  fail_value("--", name, " is '", value, "', but must be ", expected, ".");
}

MemoryAmount OptionText::memory() const {
  const std::string text = plain_text(value);
  if (text.find(',') != std::string::npos) {
    reject("a size without a comma, which could mark thousands or decimals: 7500MiB, or 7.5GB");
  }
  std::string_view unit = text;
  const double number = take_number(unit).value_or(-1);
  if (unit == "%") {
    if (number <= 0 || number > 100) reject("a share above 0% and up to 100%");
    return {.share = number / 100};
  }
  const double bytes = number * unit_bytes(unit).value_or(std::nan(""));
  if (std::isnan(bytes) || bytes < 0 || bytes > static_cast<double>(size_limit)) {
    reject("a size such as 7500MiB, 7.5GB, 8g or 80%");
  }
  return {.bytes = static_cast<Index>(bytes)};
}

std::vector<MemoryAmount> OptionText::memories() const {
  const std::vector<std::string> items = split(plain_text(value), ',');
  // After a digit, a comma could mark thousands or decimals.
  const auto has_unit = [](const std::string& item) {
    return !trim(item).empty() && std::isdigit(static_cast<unsigned char>(trim(item).back())) == 0;
  };
  if (items.size() < 2 || !std::ranges::all_of(items, has_unit)) return {memory()};
  std::vector<MemoryAmount> amounts;
  for (const std::string& item : items) amounts.push_back(OptionText{name, item}.memory());
  return amounts;
}

DeviceChoice OptionText::devices() const {
  const std::string text = plain_text(value);
  const size_t colon = text.find(':');
  const std::string_view kind = trim(std::string_view(text).substr(0, colon));
  std::vector<int> numbers;
  if (colon != std::string::npos) {
    for (std::string item : split(text.substr(colon + 1), ',')) {
      if (trim(item).starts_with(concat(kind, ":"))) item.erase(0, item.find(':') + 1);
      numbers.push_back(static_cast<int>(OptionText{name, item}.integer(0, max_devices)));
    }
  }
  if (kind == "auto" && numbers.empty()) return {};
  if (kind == "cpu" && numbers.empty()) return {Place::host, {0}};
  if (kind == "cuda" && count_of(numbers) <= max_devices) return {Place::cuda, numbers};
  if (kind == "hip" && count_of(numbers) <= max_devices) return {Place::hip, numbers};
  if (kind == "sim" && numbers.empty()) return {Place::sim, {0}};
  if (kind == "sim" && numbers.size() > 1 && count_of(numbers) <= max_devices)
    return {Place::sim, numbers};
  if (kind == "sim" && numbers.size() == 1 && numbers[0] > 0) {
    DeviceChoice choice{Place::sim};
    for (int ordinal = 0; ordinal < numbers[0]; ++ordinal) choice.ordinals.push_back(ordinal);
    return choice;
  }
  reject("auto, cpu, cuda, hip, cuda:0,2 (some ordinals) or sim:N (N simulated GPUs)");
}

Index OptionText::integer(Index least, Index most) const {
  const std::string text = plain_text(value);
  std::string_view rest = text;
  const double number = take_number(rest).value_or(std::nan(""));
  if (!rest.empty() || number != std::floor(number) || number < static_cast<double>(least) ||
      number > static_cast<double>(most)) {
    reject(concat("a whole number from ", least, " to ", most));
  }
  return static_cast<Index>(number);
}

std::uint64_t OptionText::natural() const {
  const std::string plain = plain_text(value);
  const std::string_view text = plain;
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end()) reject("a whole number from 0 to 2^64 - 1");
  return number;
}

double OptionText::number(double least) const {
  const std::string text = plain_text(value);
  std::string_view rest = text;
  double number = take_number(rest).value_or(std::nan(""));
  if (std::isfinite(number) && (rest.starts_with('^') || rest.starts_with("**"))) {
    rest = trim(rest.substr(rest.front() == '^' ? 1 : 2));
    number = std::pow(number, take_number(rest).value_or(std::nan("")));
  }
  if (!rest.empty() || !std::isfinite(number) || number < least) {
    reject(concat("a number of at least ", format_number(least)));
  }
  return number;
}

Span OptionText::span() const {
  const std::vector<std::string> ends = split(plain_text(value), ':');
  const auto read = [&](size_t which, Index open) {
    const std::string_view text = which < ends.size() ? trim(ends[which]) : "";
    Index number = -1;
    if (text.empty() && value.find(':') != std::string::npos) return open;
    const bool whole = std::from_chars(text.begin(), text.end(), number).ptr == text.end();
    return whole && number < size_limit ? number : -1;
  };
  const Index begin = read(0, 0);
  const Index end = value.find(':') == std::string::npos ? begin + 1 : read(1, size_limit);
  if (ends.size() > 2 || begin < 0 || end < begin) {
    reject("a range such as 0:16, which ends before 16, or one number");
  }
  return {begin, end};
}

bool OptionText::truth() const { return one_of({"false", "true", "0", "1", "no", "yes"}) % 2 == 1; }

int OptionText::one_of(std::initializer_list<std::string_view> words) const {
  const auto* found = std::ranges::find(words, plain_text(value));
  if (found == words.end()) reject("one of " + join(words, ", "));
  return static_cast<int>(found - words.begin());
}

}  // namespace einfold
