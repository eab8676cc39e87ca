// Reads and writes JSON with nlohmann-json. That library is slow to compile, so this header only
// declares its type, and a source that handles values includes <nlohmann/json.hpp> itself.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "base/json_text.h"

namespace einfold {

// An object keeps its members in order, so looking up or adding a key takes linear time. To add
// very many, use append_member. Note that `Json x{y}` makes a list: write `Json x = y`.
using Json = nlohmann::ordered_json;

// Errors name `source`, the line and the column. NaN and Infinity become null. A key that is given
// twice makes two members, of which a look-up finds the first.
Json parse_json(std::string_view text, std::string_view source);

// One line, with whole numbers as integers, NaN and infinity as null, and invalid UTF-8 replaced.
std::string format_json(const Json& value);

// The value of a whole number, whether written as 4 or as 4.0.
std::optional<Index> whole_number(const Json& value);

// Null if `object` lacks the key, or is no object.
const Json* find_member(const Json& object, std::string_view key);

// Takes constant time, since it does not look for `key` among the members.
void append_member(Json& object, std::string key, Json value);

}  // namespace einfold
