// einfold contract and einfold plan.
#include <iostream>

#include "commands.h"

namespace einfold::cli {

std::optional<std::string> take_output(Arguments& arguments) {
  const std::optional<std::string> path = arguments.take_value("-o");
  return path ? path : arguments.take_value("--output");
}

std::vector<Tensor> input_files(std::span<const std::string> paths) {
  std::vector<Tensor> tensors;
  for (const std::string& path : paths) tensors.push_back(input_file(path));
  return tensors;
}

// They stand for files, since that is what `contract` runs on.
std::vector<Tensor> described_files(const std::vector<std::vector<std::int64_t>>& shapes,
                                    DType dtype) {
  std::vector<Tensor> tensors;
  for (const auto& shape : shapes) {
    tensors.push_back({.dtype = dtype, .shape = shape, .place = Place::file});
  }
  return tensors;
}

void contract(Arguments arguments, const RunControl& control) {
  const std::optional<std::string> output = take_output(arguments);
  Options options;
  const std::vector<std::string> words = arguments.finish(options);
  if (words.size() < 2 || !output) {
    fail_usage(
        "contract needs subscripts, input files and an output:\n"
        "  einfold contract 'ij,jk->ik' a.npy b.npy -o c.npy");
  }
  einsum(words.front(), input_files(std::span(words).subspan(1)), output_file(*output), options,
         control);
}

void plan(Arguments arguments, const RunControl& control) {
  const bool as_json = arguments.take_switch("--json");
  const Tensor out = output_file(take_output(arguments).value_or(""));
  const auto shape_words = arguments.take_list("--shapes");
  Options options;
  const std::vector<std::string> words = arguments.finish(options);
  if (words.empty() || (shape_words && words.size() > 1) ||
      (!shape_words && words.size() == 1 && words.front().find("->") != std::string::npos)) {
    fail_usage(
        "plan needs subscripts with shapes or with files, or a network:\n"
        "  einfold plan 'ij,jk->ik' --shapes 5000x400 400x300\n"
        "  einfold plan 'ij,jk->ik' a.npy b.npy\n"
        "  einfold plan network.json");
  }
  const bool is_network = !shape_words && words.size() == 1;
  Network network = is_network ? read_network(words.front()) : Network{words.front(), {}};
  for (const std::string& word : shape_words.value_or(std::vector<std::string>{})) {
    network.shapes.push_back(parse_shape(word));
  }
  const auto named_type = options.values().find("dtype");
  const DType dtype =
      named_type == options.values().end() ? DType::float64 : parse_dtype(named_type->second);
  const std::vector<Tensor> operands = words.size() > 1 ? input_files(std::span(words).subspan(1))
                                                        : described_files(network.shapes, dtype);
  const Plan made(network.subscripts, operands, options, &out, control);
  std::cout << (as_json ? made.report().json() + "\n" : made.report().text());
}

}  // namespace einfold::cli
