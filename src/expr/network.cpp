#include "expr/network.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "base/errors.h"
#include "base/json.h"
#include "expr/limits.h"

namespace einfold {
namespace {

constexpr Index saved_plan_version = 1;

std::string shown(const Json& value) {
  if (value.is_number_float()) return format_number(value.get<double>(), 15);
  if (value.is_null()) return "null or not finite";
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  return (value.is_string() ? "the text " : "") + format_json(value);
}

class NetworkReader {
 public:
  NetworkReader(const Json& document, std::string_view source)
      : document_(document), source_(source) {}

  Network read() {
    Network network{Subscripts({}, std::nullopt), {}};
    check_version();
    read_extents(network.subscripts.names);
    const Json& inputs = member("inputs");
    if (!inputs.is_array()) fail("inputs", "must be a list with the labels of each tensor");
    check_operand_count(inputs.size(), concat(source_, " has"));
    for (const Json& input : inputs) {
      const Subscripts::Term labels =
          tensor_term(input, concat("inputs[", network.shapes.size(), "]"));
      network.subscripts.inputs.push_back(labels);
      network.shapes.emplace_back();
      for (const Index label : labels) network.shapes.back().push_back(extents_[label]);
    }
    network.subscripts.output = tensor_term(member("output"), "output");
    read_tree(network.subscripts);
    if (const Json* dtype = optional("dtype")) {
      if (!dtype->is_string()) fail("dtype", "must be the name of a type");
      try {
        network.dtype = parse_dtype(dtype->get<std::string>());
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
    const auto* members = document_.get_ptr<const Json::object_t*>();
    if (members != nullptr &&
        std::ranges::count(*members, key, &Json::object_t::value_type::first) > 1) {
      fail(concat("the key \"", key, "\""), "is given twice");
    }
    return find_member(document_, key);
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
    return found == nullptr || found->is_null() ? nullptr : found;
  }

  void check_version() const {
    const Json* version = optional("einfold_plan");
    if (version == nullptr || whole_number(*version) == saved_plan_version) return;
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
    } else if (linear != nullptr && !linear->is_string()) {
      subscripts.path = read_path(*linear, "path", count_of(subscripts.inputs));
    }
  }

  // A "path" names positions in the list of the tensors left, and an "ssa_path" their numbers.
  std::vector<std::vector<Index>> read_path(const Json& value, std::string_view key,
                                            Index operands) const {
    if (!value.is_array()) fail(key, "must be a list of pairs");
    std::vector<Index> live(operands);
    std::iota(live.begin(), live.end(), 0);
    std::vector<std::vector<Index>> path;
    for (const Json& step : value) {
      const std::string place = concat(key, "[", path.size(), "]");
      if (!step.is_array() || step.empty()) fail(place, "must be a list of numbers");
      std::set<Index, std::greater<>> positions;
      for (const Json& item : step) {
        const std::string item_place = concat(place, "[", positions.size(), "]");
        if (!positions.insert(position_of(item, item_place, live, key == "ssa_path")).second) {
          fail(place, concat("names ", format_json(item), " twice"));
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
    const Index number = whole_number(item).value_or(-1);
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
    const auto* sizes = member("size_dict").get_ptr<const Json::object_t*>();
    if (sizes == nullptr) fail("size_dict", "must be an object that maps labels to extents");
    for (const auto& [name, size] : *sizes) {
      const std::string place = concat("size_dict[\"", name, "\"]");
      const Index extent = whole_number(size).value_or(-1);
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
    if (const auto* letters = value.get_ptr<const std::string*>()) {
      for (std::string_view rest = *letters; !rest.empty();) {
        const Index code = take_utf8(rest);
        if (code < 0) fail(place, "is not UTF-8");
        labels.push_back(label(encode_utf8(code), place));
      }
      return labels;
    }
    if (!value.is_array()) fail(place, "must be a list of labels");
    for (const Json& item : value) {
      const std::string item_place = concat(place, "[", labels.size(), "]");
      const auto* name = item.get_ptr<const std::string*>();
      if (name == nullptr && !whole_number(item)) fail(item_place, "must be a string or integer");
      labels.push_back(label(name != nullptr ? *name : format_json(item), item_place));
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
  std::vector<std::string> declared;
  Json sizes = Json::object();
  const auto declare = [&](std::string name, Index extent) {
    while (!taken.insert(format_json_string(name)).second) name += "'";
    append_member(sizes, name, extent);
    return declared.emplace_back(std::move(name));
  };
  for (Label label = 0; label < count_of(expression.extents); ++label) {
    declare(expression.names[label], expression.extents[label]);
  }
  // Each dimension of extent 1 gets a label of its own, which keeps what broadcasting meant.
  const auto labels_of = [&](const Labels& axes, const auto& single) {
    Json names = Json::array();
    for (const Label label : axes)
      names.emplace_back(label == no_label ? single() : declared[label]);
    return names;
  };
  Json inputs = Json::array();
  for (const Term& term : expression.inputs) {
    inputs.emplace_back(
        labels_of(term.axes, [&] { return declare(concat("1#", sizes.size()), 1); }));
  }
  size_t next = expression.extents.size();
  const auto next_single = [&] { return declared[next++]; };
  const Json members{{"einfold_plan", saved_plan_version},
                     {"dtype", std::string(name_of(dtype))},
                     {"inputs", inputs},
                     {"output", labels_of(expression.output.axes, next_single)},
                     {"size_dict", sizes},
                     {"ssa_path", pairs},
                     {"sliced", labels_of(sliced, next_single)}};
  std::vector<std::string> lines;
  for (const auto& [key, value] : members.items())
    lines.push_back(concat("  \"", key, "\": ", format_json(value)));
  return concat("{\n", join(lines, ",\n"), "\n}\n");
}

}  // namespace einfold
