// einfold contract and einfold plan.
#include <iostream>

#include "commands.h"
#include "launch.h"
#include "structure.h"

namespace einfold::cli {
namespace {

// A word with ".json" or a '/' cannot be subscripts, so it names a network file.
bool names_file(const std::string& word) {
  return word.ends_with(".json") || word.find('/') != std::string::npos;
}

Plan plan_on_files(const std::string& word, const std::vector<Tensor>& operands,
                   const Options& options, const Tensor& out, const RunControl& control) {
  if (names_file(word)) return Plan::load(word, operands, options, &out, control);
  return {word, operands, options, &out, control};
}

// The result's shape is only needed to pack it.
Tensor output_for(const std::string& word, const std::vector<Tensor>& operands,
                  const Structure& structure, const Tensor& file) {
  if (!structure.packs_output()) return file;
  const Subscripts subscripts = names_file(word) ? read_network(word).subscripts : Subscripts(word);
  return structure.output(file, describe_result(subscripts, operands).shape);
}

}  // namespace

void contract(Arguments arguments, const RunControl& control) {
  const std::optional<std::string> output = take_output(arguments);
  const Structure structure(arguments);
  Options options;
  const std::vector<std::string> words = arguments.finish(options);
  if (words.size() < 2 || !output) {
    fail_usage(
        "contract needs subscripts, input files and an output:\n"
        "  einfold contract 'ij,jk->ik' a.npy b.npy -o c.npy");
  }
  const std::vector<Tensor> operands = structure.operands(input_files(std::span(words).subspan(1)));
  const Tensor out = output_for(words.front(), operands, structure, output_file(*output));
  const Report report =
      plan_on_files(words.front(), operands, options, out, control).run(operands, out, control);
  if (report.exponent) std::cout << *report.exponent << "\n";
}

void plan(Arguments arguments, const RunControl& control) {
  const bool as_json = arguments.take_switch("--json");
  const std::optional<std::string> page = arguments.take_value("--html");
  const std::optional<std::string> saved = arguments.take_value("--save");
  const Tensor file = output_file(take_output(arguments).value_or(""));
  const Structure structure(arguments);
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
  const auto plan_on_shapes = [&] {
    Network network = shape_words ? Network{words.front(), {}} : read_network(words.front());
    for (const std::string& word : shape_words.value_or(std::vector<std::string>{})) {
      network.shapes.push_back(parse_shape(word));
    }
    const std::vector<Tensor> operands =
        structure.operands(described_files(network.shapes, options, network.dtype));
    const Tensor out = output_for(words.front(), operands, structure, file);
    return Plan(network.subscripts, operands, options, &out, control);
  };
  const auto plan_on_inputs = [&] {
    const std::vector<Tensor> operands =
        structure.operands(input_files(std::span(words).subspan(1)));
    const Tensor out = output_for(words.front(), operands, structure, file);
    return plan_on_files(words.front(), operands, options, out, control);
  };
  const Plan made = words.size() == 1 ? plan_on_shapes() : plan_on_inputs();
  if (!is_printing_rank()) return;
  if (saved) made.save(*saved);
  if (page) made.save_html(*page);
  std::cout << (as_json ? made.report().json() + "\n" : made.report().text());
}

}  // namespace einfold::cli
