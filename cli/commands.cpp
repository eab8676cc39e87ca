// What the subcommands share: their inputs and their output.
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

// Describes operands of these shapes as files, since `contract` runs on files.
std::vector<Tensor> described_files(const std::vector<std::vector<std::int64_t>>& shapes,
                                    const Options& options, DType usual) {
  DType dtype = usual;
  for (const Options& layer : {Options::configured(), options}) {
    if (layer.values().contains("dtype")) dtype = parse_dtype(layer.values().at("dtype"));
  }
  std::vector<Tensor> tensors;
  for (const auto& shape : shapes) {
    tensors.push_back({.dtype = dtype, .shape = shape, .place = Place::file});
  }
  return tensors;
}

}  // namespace einfold::cli
