// JSON values, their parser and their writer. It is ours so that a build needs only a compiler.
#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/sizes.h"

namespace einfold {

class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;

  Json() = default;
  Json(const Json& other);
  Json(Json&&) = default;
  Json& operator=(const Json& other) { return *this = Json(other); }
  Json& operator=(Json&&) = default;
  ~Json() = default;

  Json(bool value) : value_(value) {}
  Json(std::integral auto value) : value_(static_cast<Index>(value)) {}
  Json(double value) : value_(value) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(const char* value) : value_(std::string(value)) {}
  Json(Array value) : value_(std::move(value)) {}
  Json(Object value) : value_(std::move(value)) {}

  template <class Range>
  static Json array_of(const Range& items) {
    return Array(items.begin(), items.end());
  }

  // The value if it is a T: bool, Index, double, std::string, Array or Object. Otherwise null.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&value_);
  }

  // The value of a whole number, whether written as 4 or as 4.0.
  std::optional<Index> whole_number() const;

  // The member called `key`, or null.
  const Json* find(std::string_view key) const;

  std::string dump() const;

 private:
  std::variant<std::monostate, bool, Index, double, std::string, Array, Object> value_;
};

// Errors name `source`, the line and the column.
Json parse_json(std::string_view text, std::string_view source);

}  // namespace einfold
