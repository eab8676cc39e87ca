#include "base/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/errors.h"
#include "base/scan.h"

namespace einfold {
namespace {

constexpr int max_nesting = 64;
constexpr Index max_json_items = 20'000'000;
constexpr std::string_view escape_letters = "\"\\/bfnrt";
constexpr std::string_view escaped_characters = "\"\\/\b\f\n\r\t";

std::string quoted(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result = "\"";
  while (!text.empty()) {
    const Index code = take_utf8(text);
    if (code == '"' || code == '\\') {
      result += {'\\', static_cast<char>(code)};
    } else if (code >= 0 && code < 0x20) {
      result += concat("\\u00", digits[code / 16], digits[code % 16]);
    } else {
      const bool valid = code >= 0 && (code < 0xD800 || code > 0xDFFF);
      result += encode_utf8(valid ? static_cast<char32_t>(code) : U'\uFFFD');
    }
  }
  return result + '"';
}

// For what is usual in Python, or in text that was pasted.
std::string_view advice_on(std::string_view before, std::string_view rest) {
  const auto next_is = [&](auto... words) { return (rest.starts_with(words) || ...); };
  if (next_is("//", "/*", "#")) return " JSON has no comments: remove it.";
  if (next_is("```")) return " Remove the code fence around the JSON.";
  if (next_is(no_break_space)) return " That is a no-break space: use a plain one.";
  if (next_is("'", "(", "\u201C")) return R"( JSON has only plain "double quotes" and [lists].)";
  if (next_is("]", "}") && before.ends_with(',')) return " Remove the comma after the last item.";
  return "";
}

class Parser {
 public:
  Parser(std::string_view text, std::string_view source) : text_(text), source_(source) {}

  Json document() {
    // Counted beforehand, since a value takes 20 times the memory of its text.
    const auto items = std::ranges::count(text_, ',') + std::ranges::count(text_, '[');
    if (items > max_json_items) {
      fail_value(source_, " has about ", items, " items; the limit is ", max_json_items, ".");
    }
    Json result = value(0);
    if (peek() != '\0' || at_ < text_.size()) fail("the end of the file");
    return result;
  }

 private:
  [[noreturn]] void fail(std::string_view expected) const {
    const std::string_view before = text_.substr(0, at_);
    std::string_view rest = text_.substr(at_);
    const std::string_view advice = advice_on(trim(before), rest);
    std::string found = "the end of the file";
    if (!rest.empty()) {
      const Index code = take_utf8(rest);
      found = code < 0x20 ? "a byte that is not text" : excerpt(encode_utf8(code));
    }
    fail_value(source_, ", line ", std::ranges::count(before, '\n') + 1, ", column ",
               at_ - (before.rfind('\n') + 1) + 1, ": expected ", expected, ", found ", found, ".",
               advice);
  }

  char peek() {
    at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  bool take(std::string_view word) {
    const bool found = text_.substr(at_).starts_with(word);
    if (found) at_ += word.size();
    return found;
  }

  bool take_token(std::string_view word) {
    peek();
    return take(word);
  }

  Json value(int depth) {
    if (depth > max_nesting) fail(concat("at most ", max_nesting, " levels of nesting"));
    if (take_token("[")) return array(depth);
    if (take("{")) return object(depth);
    if (take("\"")) return string();
    if (take("true")) return true;
    if (take("false")) return false;
    if (take("null")) return {};
    return number();
  }

  Json array(int depth) {
    Json::Array items;
    if (take_token("]")) return items;
    for (bool more = true; more; more = take_token(",")) items.push_back(value(depth + 1));
    if (!take("]")) fail("',' or ']'");
    return items;
  }

  Json object(int depth) {
    Json::Object members;
    if (take_token("}")) return members;
    for (bool more = true; more; more = take_token(",")) {
      if (!take_token("\"")) fail("a key in double quotes");
      std::string key = string();
      if (!take_token(":")) fail("':'");
      members.emplace_back(std::move(key), value(depth + 1));
    }
    if (!take("}")) fail("',' or '}'");
    return members;
  }

  Json number() {
    const char* begin = text_.data() + at_;
    const char* end = text_.data() + text_.size();
    // Python writes NaN and Infinity, and may do so under a key that does not concern us.
    double real = 0;
    const auto as_real = std::from_chars(begin, end, real);
    if (as_real.ec != std::errc{}) fail("a value");
    at_ += as_real.ptr - begin;
    Index whole = 0;
    const auto as_whole = std::from_chars(begin, end, whole);
    if (as_whole.ec == std::errc{} && as_whole.ptr == as_real.ptr) return whole;
    return real;
  }

  char32_t hex_digits() {
    const std::string_view digits = text_.substr(at_, 4);
    unsigned code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, 16).ptr;
    if (end - digits.begin() != 4) fail("four hexadecimal digits");
    at_ += 4;
    return code;
  }

  std::string escape() {
    if (take("u")) {
      char32_t code = hex_digits();
      if (code >= 0xD800 && code < 0xDC00 && take("\\u")) {
        code = 0x10000 + ((code & 0x3FFU) << 10) + (hex_digits() & 0x3FFU);
      }
      return encode_utf8(code);
    }
    const size_t which = at_ < text_.size() ? escape_letters.find(text_[at_]) : std::string::npos;
    if (which == std::string::npos) fail("an escape such as \\n or \\u00e9");
    ++at_;
    return {escaped_characters[which]};
  }

  std::string string() {
    std::string result;
    while (!take("\"")) {
      if (at_ == text_.size() || text_[at_] == '\n') fail("a closing '\"'");
      if (take("\\")) {
        result += escape();
      } else {
        result += text_[at_++];
      }
    }
    return result;
  }

  std::string_view text_;
  std::string_view source_;
  size_t at_ = 0;
};

}  // namespace

std::optional<Index> Json::whole_number() const {
  if (const auto* whole = as<Index>()) return *whole;
  const auto* real = as<double>();
  if (real == nullptr || *real != std::floor(*real) || std::abs(*real) >= 0x1p63) return {};
  return static_cast<Index>(*real);
}

const Json* Json::find(std::string_view key) const {
  if (const auto* members = as<Object>()) {
    for (const auto& [name, member] : *members) {
      if (name == key) return &member;
    }
  }
  return nullptr;
}

// GCC 12's own copy of a variant crashes if it runs out of memory.
Json::Json(const Json& other)
    : value_(std::visit([](const auto& value) { return decltype(value_)(value); }, other.value_)) {}

std::string Json::dump() const {
  if (const auto* truth = as<bool>()) return *truth ? "true" : "false";
  if (const auto whole = whole_number()) return std::to_string(*whole);
  if (const auto* real = as<double>())
    return std::isfinite(*real) ? format_number(*real, 17) : "null";
  if (const auto* text = as<std::string>()) return quoted(*text);
  std::vector<std::string> parts;
  if (const auto* items = as<Array>()) {
    for (const Json& item : *items) parts.push_back(item.dump());
    return concat("[", join(parts, ", "), "]");
  }
  if (const auto* members = as<Object>()) {
    for (const auto& [name, member] : *members)
      parts.push_back(quoted(name) + ": " + member.dump());
    return concat("{", join(parts, ", "), "}");
  }
  return "null";
}

Json parse_json(std::string_view text, std::string_view source) {
  return Parser(without_byte_order_mark(text), source).document();
}

}  // namespace einfold
