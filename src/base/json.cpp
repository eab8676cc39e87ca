#include "base/json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/scan.h"

namespace einfold {
namespace {

constexpr size_t max_nesting = 64;
constexpr Index max_json_items = 20'000'000;

// Rewrites what Python and people write beyond the standard, and nlohmann-json would refuse.
struct Standardizer {
  std::string_view rest;
  bool in_string = false;

  // The standard form of the next number or character.
  std::string take() {
    if (rest[0] == '"') in_string = !in_string;
    if (in_string) return take_character();
    double real = NAN;
    const char* end = std::from_chars(rest.begin(), rest.end(), real).ptr;
    if (end == rest.begin()) return rest[0] == '\0' ? take(1, "?") : take(1);
    Index whole = 0;  // Numbers include NaN, Infinity, "04" and "4.".
    const auto as_whole = std::from_chars(rest.begin(), end, whole);
    const bool is_whole = as_whole.ec == std::errc{} && as_whole.ptr == end;
    return take(end - rest.begin(), (is_whole ? std::to_string(whole) : Json(real).dump()) + " ");
  }

  // Lone surrogates and bytes that are not UTF-8 may be labels, so each becomes a private-use
  // character of its own.
  std::string take_character() {
    const auto stand_in = [](Index code) { return encode_utf8(0x10F000 + (code % 0x1000)); };
    if (const Index half = surrogate_at(0); half != 0) {
      return half < 0xDC00 && surrogate_at(6) >= 0xDC00 ? take(12) : take(6, stand_in(half));
    }
    std::string_view after = rest;
    const Index code = take_utf8(after);
    if (code < 0) return take(1, stand_in(static_cast<unsigned char>(rest[0])));
    if (code >= 0xD800 && code < 0xE000) return take(3, stand_in(code));
    if (code < ' ' && code != '\n') {
      return take(1, concat("\\u00", code / 16, "0123456789abcdef"[code % 16]));
    }
    return take(code == '\\' ? 2 : rest.size() - after.size());
  }

  Index surrogate_at(size_t at) const {
    if (rest.size() < at + 6 || !rest.substr(at).starts_with("\\u")) return 0;
    Index code = 0;
    std::from_chars(rest.begin() + at + 2, rest.begin() + at + 6, code, 16);
    return code >= 0xD800 && code < 0xE000 ? code : 0;
  }

  std::string take(size_t bytes, const std::string& replacement = "") {
    const std::string_view taken = rest.substr(0, bytes);
    rest.remove_prefix(taken.size());
    return replacement.empty() ? std::string(taken) : replacement;
  }
};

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

// Receives the parser's events. The library's own builder has no limit on nesting, drops repeated
// keys, and takes quadratic time on an object with many keys.
struct JsonBuilder {
  std::string_view text, source;
  std::vector<Json> values{};    // the keys and values of all open lists and objects
  std::vector<size_t> starts{};  // where each of those begins in `values`

  bool add(Json value) {
    values.push_back(std::move(value));
    return true;
  }
  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(Index value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(static_cast<Index>(value)); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(const std::string& value) { return add(value); }
  bool key(const std::string& name) { return add(name); }
  static bool binary(const Json::binary_t& /*bytes*/) { return false; }

  bool start_object(size_t size) { return start_array(size); }
  bool start_array(size_t /*size*/) {
    if (starts.size() > max_nesting) {
      fail_value(source, " may have at most ", max_nesting, " levels of nesting.");
    }
    starts.push_back(values.size());
    return true;
  }

  bool end_array() {
    const auto first = values.begin() + static_cast<Index>(starts.back());
    Json::array_t items(std::move_iterator{first}, std::move_iterator{values.end()});
    values.erase(first, values.end());
    starts.pop_back();
    return add(std::move(items));
  }

  bool end_object() {
    end_array();
    Json& items = values.back();
    Json::object_t members;
    members.reserve(items.size() / 2);
    for (size_t i = 0; i < items.size(); i += 2) {
      members.emplace_back(items[i].get<std::string>(), std::move(items[i + 1]));
    }
    items = std::move(members);
    return true;
  }

  // `bytes` of the standard form have been read, and the last of them is at fault.
  bool parse_error(size_t bytes, const std::string& /*token*/, const Json::exception& error) const {
    Standardizer reader{text};
    std::string_view rest = text;
    for (size_t read = 0; !rest.empty() && (read += reader.take().size()) < bytes;) {
      rest = reader.rest;
    }
    const std::string_view before = text.substr(0, text.size() - rest.size());
    // The library's message begins with a place in the standard form, and may quote megabytes.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("- ") + 2);
    fail_value(source, ", line ", std::ranges::count(before, '\n') + 1, ", column ",
               before.size() - (before.rfind('\n') + 1) + 1,
               rest.empty() ? "" : ", at " + excerpt(rest.substr(0, rest.find('\n', 1))), ": ",
               reason.substr(0, reason.find("; last read")), ".", advice_on(trim(before), rest));
  }
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  // Counted beforehand, since a value takes 20 times the memory of its text.
  const auto items = std::ranges::count(text, ',') + std::ranges::count(text, '[');
  if (items > max_json_items) {
    fail_value(source, " has about ", items, " items; the limit is ", max_json_items, ".");
  }
  JsonBuilder builder{without_byte_order_mark(text), source};
  std::string standard;
  for (Standardizer reader{builder.text}; !reader.rest.empty();) standard += reader.take();
  Json::sax_parse(standard, &builder);
  return std::move(builder.values.front());
}

std::string format_json(const Json& value) {
  if (const auto whole = whole_number(value)) return std::to_string(*whole);
  if (value.is_primitive()) return value.dump(-1, ' ', false, Json::error_handler_t::replace);
  std::string text;
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) text += ", ";
    if (value.is_object()) text += format_json_string(item.key()) + ": ";
    text += format_json(*item);
  }
  return value.is_object() ? "{" + text + "}" : "[" + text + "]";
}

std::string format_json_number(double value) { return format_json(value); }

std::string format_json_string(std::string_view text) { return format_json(std::string(text)); }

std::optional<Index> whole_number(const Json& value) {
  if (value.is_number_integer()) return value.get<Index>();
  const double real = value.is_number() ? value.get<double>() : NAN;
  if (real != std::floor(real) || std::abs(real) >= 0x1p63) return {};
  return static_cast<Index>(real);
}

const Json* find_member(const Json& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

void append_member(Json& object, std::string key, Json value) {
  object.get_ref<Json::object_t&>().emplace_back(std::move(key), std::move(value));
}

}  // namespace einfold
