// JSON that is only written, as text. Reports use it in place of a Json, whose destructor allocates
// and so would end a process that has run out of memory.
#pragma once

#include <utility>
#include <vector>

#include "base/text.h"

namespace einfold {

// As format_json() writes them.
std::string format_json_number(double value);
std::string format_json_string(std::string_view text);

class JsonText;
using JsonMembers = std::vector<std::pair<std::string, JsonText>>;

// The constructors are implicit, so that members can be written as pairs.
class JsonText {
 public:
  template <class Value>
  JsonText(const Value& value) {
    if constexpr (std::is_same_v<Value, bool>) {
      text_ = value ? "true" : "false";
    } else if constexpr (std::is_integral_v<Value>) {
      text_ = concat(value);
    } else if constexpr (std::is_floating_point_v<Value>) {
      text_ = format_json_number(value);
    } else if constexpr (std::is_convertible_v<Value, std::string_view>) {
      text_ = format_json_string(value);
    } else {
      for (const auto& item : value) append(JsonText(item).text_);
      text_ = concat("[", text_, "]");
    }
  }
  JsonText(const JsonMembers& members) {
    for (const auto& [key, value] : members) append(format_json_string(key) + ": " + value.text_);
    text_ = concat("{", text_, "}");
  }

  const std::string& text() const { return text_; }

 private:
  void append(const std::string& item) { text_ += text_.empty() ? item : ", " + item; }

  std::string text_;
};

}  // namespace einfold
