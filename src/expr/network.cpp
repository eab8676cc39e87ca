#include "expr/network.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/errors.h"
#include "base/json.h"
#include "expr/limits.h"

namespace einfold {
namespace {

constexpr Index saved_plan_version = 1;

std::string shown(const Json& value) {
  if (const auto* real = value.as<double>()) return format_number(*real, 15);
  if (value.as<Json::Array>() != nullptr) return "a list";
  if (value.as<Json::Object>() != nullptr) return "an object";
  return (value.as<std::string>() != nullptr ? "the text " : "") + value.dump();
}

class NetworkReader {
 public:
  NetworkReader(const Json& document, std::string_view source)
      : document_(document), source_(source) {}

  Network read() {
    Network network{Subscripts({}, std::nullopt), {}};
    check_version();
    read_extents(network.subscripts.names);
    const auto* inputs = member("inputs").as<Json::Array>();
    if (inputs == nullptr) fail("inputs", "must be a list with the labels of each tensor");
    check_operand_count(inputs->size(), concat(source_, " has"));
    for (const Json& input : *inputs) {
      const Subscripts::Term labels =
          tensor_term(input, concat("inputs[", network.shapes.size(), "]"));
      network.subscripts.inputs.push_back(labels);
      network.shapes.emplace_back();
      for (const Index label : labels) network.shapes.back().push_back(extents_[label]);
    }
    network.subscripts.output = tensor_term(member("output"), "output");
    read_tree(network.subscripts);
    if (const Json* dtype = optional("dtype")) {
      if (dtype->as<std::string>() == nullptr) fail("dtype", "must be the name of a type");
      try {
        network.dtype = parse_dtype(*dtype->as<std::string>());
      } catch (const Error& error) {
        fail_value(source_, ": dtype: ", error.what());
      }
    }
    return network;
  }

 private:
  [[noreturn]] void fail(std::string_view place, std::string_view complaint) const {
    fail_value(source_, ": ", place, " ", complaint, ".");
  }

  const Json* find_once(std::string_view key) const {
    const auto* members = document_.as<Json::Object>();
    if (members != nullptr &&
        std::ranges::count(*members, key, &Json::Object::value_type::first) > 1) {
      fail(concat("the key \"", key, "\""), "is given twice");
    }
    return document_.find(key);
  }

  const Json& member(std::string_view key) const {
    const Json* found = find_once(key);
    if (found == nullptr) {
      fail(concat("the key \"", key, "\""),
           R"(is missing. A network is an object with "inputs", "output" and "size_dict")");
    }
    return *found;
  }

  const Json* optional(std::string_view key) const {
    const Json* found = find_once(key);
    return found == nullptr || found->as<std::monostate>() != nullptr ? nullptr : found;
  }

  void check_version() const {
    const Json* version = optional("einfold_plan");
    if (version == nullptr || version->whole_number() == saved_plan_version) return;
    fail("einfold_plan", concat("is ", shown(*version), ", but this einfold reads version ",
                                saved_plan_version, " of saved plans"));
  }

  void read_tree(Subscripts& subscripts) const {
    if (const Json* sliced = optional("sliced")) {
      for (const Index label : term(*sliced, "sliced")) {
        subscripts.sliced.push_back(subscripts.names[label]);
      }
    }
    // Other tools use "path" for a file's name too.
    const Json* linear = optional("path");
    if (const Json* ssa = optional("ssa_path")) {
      subscripts.path = read_path(*ssa, "ssa_path", count_of(subscripts.inputs));
    } else if (linear != nullptr && linear->as<std::string>() == nullptr) {
      subscripts.path = read_path(*linear, "path", count_of(subscripts.inputs));
    }
  }

  // A "path" names positions in the list of the tensors left, and an "ssa_path" their numbers.
  std::vector<std::vector<Index>> read_path(const Json& value, std::string_view key,
                                            Index operands) const {
    const auto* steps = value.as<Json::Array>();
    if (steps == nullptr) fail(key, "must be a list of pairs");
    std::vector<Index> live(operands);
    std::iota(live.begin(), live.end(), 0);
    std::vector<std::vector<Index>> path;
    for (const Json& step : *steps) {
      const std::string place = concat(key, "[", path.size(), "]");
      const auto* items = step.as<Json::Array>();
      if (items == nullptr || items->empty()) fail(place, "must be a list of numbers");
      std::set<Index, std::greater<>> positions;
      for (const Json& item : *items) {
        const std::string item_place = concat(place, "[", positions.size(), "]");
        if (!positions.insert(position_of(item, item_place, live, key == "ssa_path")).second) {
          fail(place, concat("names ", item.dump(), " twice"));
        }
      }
      for (const Index position : positions) live.erase(live.begin() + position);
      live.push_back(operands + count_of(path));
      path.emplace_back(positions.rbegin(), positions.rend());
    }
    if (live.size() > 1) {
      fail(key, concat("leaves ", live.size(), " tensors, but must contract all into one"));
    }
    return path;
  }

  Index position_of(const Json& item, std::string_view place, const std::vector<Index>& live,
                    bool by_number) const {
    const Index number = item.whole_number().value_or(-1);
    const Index highest = by_number && !live.empty() ? live.back() : count_of(live) - 1;
    if (number < 0 || number > highest) {
      fail(place, concat("is ", shown(item), ", but must be a whole number from 0 to ", highest));
    }
    if (!by_number) return number;
    const auto found = std::ranges::lower_bound(live, number);
    if (*found != number) fail(place, concat("is ", number, ", which an earlier step has used"));
    return found - live.begin();
  }

  void read_extents(std::vector<std::string>& names) {
    const auto* sizes = member("size_dict").as<Json::Object>();
    if (sizes == nullptr) fail("size_dict", "must be an object that maps labels to extents");
    for (const auto& [name, size] : *sizes) {
      const std::string place = concat("size_dict[\"", name, "\"]");
      const Index extent = size.whole_number().value_or(-1);
      if (extent < 0) fail(place, concat("is ", shown(size), ", but must be a whole number >= 0"));
      if (!numbers_.emplace(name, count_of(names)).second) fail(place, "is given twice");
      names.push_back(name);
      extents_.push_back(extent);
    }
  }

  Index label(const std::string& name, std::string_view place) const {
    const auto found = numbers_.find(name);
    if (found == numbers_.end()) {
      // U+0300 to U+033F are the accents that macOS stores apart from their letters.
      const auto has_loose_accent = [](const std::string& text) {
        return text.find('\xCC') != std::string::npos;
      };
      const bool may_be_respelled =
          has_loose_accent(name) ||
          std::ranges::any_of(numbers_, has_loose_accent,
                              &std::pair<const std::string, Index>::first);
      fail(place,
           concat("has the label \"", name, "\", which size_dict lacks",
                  may_be_respelled ? ". Use one Unicode form, such as NFC, for all accents" : ""));
    }
    return found->second;
  }

  // A list of labels, or a string in which each character is one.
  Subscripts::Term term(const Json& value, std::string_view place) const {
    Subscripts::Term labels;
    if (const auto* letters = value.as<std::string>()) {
      for (std::string_view rest = *letters; !rest.empty();) {
        const Index code = take_utf8(rest);
        if (code < 0) fail(place, "is not UTF-8");
        labels.push_back(label(encode_utf8(code), place));
      }
      return labels;
    }
    const auto* items = value.as<Json::Array>();
    if (items == nullptr) fail(place, "must be a list of labels");
    for (const Json& item : *items) {
      const std::string item_place = concat(place, "[", labels.size(), "]");
      const auto* name = item.as<std::string>();
      if (name == nullptr && !item.whole_number()) fail(item_place, "must be a string or integer");
      labels.push_back(label(name != nullptr ? *name : item.dump(), item_place));
    }
    return labels;
  }

  Subscripts::Term tensor_term(const Json& value, std::string_view place) const {
    Subscripts::Term labels = term(value, place);
    if (count_of(labels) > max_dimensions) {
      fail(place, concat("has ", labels.size(), " dimensions; the limit is ", max_dimensions));
    }
    return labels;
  }

  const Json& document_;
  std::string_view source_;
  std::map<std::string, Index> numbers_;
  std::vector<Index> extents_;
};

}  // namespace

Network parse_network(std::string_view text, std::string_view source) {
  const Json document = parse_json(text, source);
  return NetworkReader(document, source).read();
}

std::string format_saved_plan(const Expression& expression, DType dtype,
                              std::span<const std::array<int, 2>> pairs, const Labels& sliced) {
  std::set<std::string> taken;
  Json::Object sizes;
  const auto declare = [&](std::string name, Index extent) {
    while (!taken.insert(Json(name).dump()).second) name += "'";
    sizes.emplace_back(std::move(name), extent);
    return sizes.back().first;
  };
  for (Label label = 0; label < count_of(expression.extents); ++label) {
    declare(expression.names[label], expression.extents[label]);
  }
  // Each dimension of extent 1 gets a label of its own, which keeps what broadcasting meant.
  const auto labels_of = [&](const Labels& axes, const auto& single) {
    Json::Array names;
    for (const Label label : axes)
      names.emplace_back(label == no_label ? single() : sizes[label].first);
    return names;
  };
  Json::Array inputs;
  for (const Term& term : expression.inputs) {
    inputs.emplace_back(
        labels_of(term.axes, [&] { return declare(concat("1#", sizes.size()), 1); }));
  }
  size_t next = expression.extents.size();
  const auto next_single = [&] { return sizes[next++].first; };
  Json::Array path;
  for (const auto& pair : pairs) path.push_back(Json::array_of(pair));
  const Json::Object members{{"einfold_plan", saved_plan_version},
                             {"dtype", std::string(name_of(dtype))},
                             {"inputs", inputs},
                             {"output", labels_of(expression.output.axes, next_single)},
                             {"size_dict", sizes},
                             {"ssa_path", path},
                             {"sliced", labels_of(sliced, next_single)}};
  std::vector<std::string> lines;
  for (const auto& [key, value] : members)
    lines.push_back(concat("  \"", key, "\": ", value.dump()));
  return concat("{\n", join(lines, ",\n"), "\n}\n");
}

}  // namespace einfold
