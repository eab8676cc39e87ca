#include "expr/network.h"

#include <map>

#include "base/errors.h"
#include "base/json.h"

namespace einfold {
namespace {

class NetworkReader {
 public:
  NetworkReader(const Json& document, std::string_view source)
      : document_(document), source_(source) {}

  Network read() {
    Network network{Subscripts({}, std::nullopt), {}};
    read_extents(network.subscripts.names);
    const auto* inputs = member("inputs").as<Json::Array>();
    if (inputs == nullptr) fail("inputs", "must be a list with the labels of each tensor");
    for (const Json& input : *inputs) {
      const Subscripts::Term labels = term(input, concat("inputs[", network.shapes.size(), "]"));
      network.subscripts.inputs.push_back(labels);
      network.shapes.emplace_back();
      for (const Index label : labels) network.shapes.back().push_back(extents_[label]);
    }
    network.subscripts.output = term(member("output"), "output");
    return network;
  }

 private:
  [[noreturn]] void fail(std::string_view place, std::string_view complaint) const {
    fail_value(source_, ": ", place, " ", complaint, ".");
  }

  const Json& member(std::string_view key) const {
    const Json* found = document_.find(key);
    if (found == nullptr) {
      fail(concat("the key \"", key, "\""),
           R"(is missing. A network is an object with "inputs", "output" and "size_dict")");
    }
    return *found;
  }

  void read_extents(std::vector<std::string>& names) {
    const auto* sizes = member("size_dict").as<Json::Object>();
    if (sizes == nullptr) fail("size_dict", "must be an object that maps labels to extents");
    for (const auto& [name, size] : *sizes) {
      const std::string place = concat("size_dict[\"", name, "\"]");
      const Index extent = size.whole_number().value_or(-1);
      if (extent < 0) fail(place, concat("is ", size.dump(), ", but must be a whole number >= 0"));
      if (!numbers_.emplace(name, count_of(names)).second) fail(place, "is given twice");
      names.push_back(name);
      extents_.push_back(extent);
    }
  }

  Index label(const std::string& name, std::string_view place) const {
    const auto found = numbers_.find(name);
    if (found == numbers_.end()) {
      fail(place, concat("has the label \"", name, "\", which size_dict lacks"));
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

}  // namespace einfold
