// einfold contract and einfold plan.
#include <iostream>

#include "commands.h"
#include "launch.h"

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

}  // namespace

void contract(Arguments arguments, const RunControl& control) {
  const std::optional<std::string> output = take_output(arguments);
  Options options;
  const std::vector<std::string> words = arguments.finish(options);
  if (words.size() < 2 || !output) {
    fail_usage(
        "contract needs subscripts, input files and an output:\n"
        "  einfold contract 'ij,jk->ik' a.npy b.npy -o c.npy");
  }
  const Tensor out = output_file(*output);
  const std::vector<Tensor> operands = input_files(std::span(words).subspan(1));
  const Report report =
      plan_on_files(words.front(), operands, options, out, control).run(operands, out, control);
  if (report.exponent) std::cout << *report.exponent << "\n";
}

void plan(Arguments arguments, const RunControl& control) {
  const bool as_json = arguments.take_switch("--json");
  const std::optional<std::string> page = arguments.take_value("--html");
  const std::optional<std::string> saved = arguments.take_value("--save");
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
  const auto plan_on_shapes = [&] {
    Network network = shape_words ? Network{words.front(), {}} : read_network(words.front());
    for (const std::string& word : shape_words.value_or(std::vector<std::string>{})) {
      network.shapes.push_back(parse_shape(word));
    }
    return Plan(network.subscripts, described_files(network.shapes, options, network.dtype),
                options, &out, control);
  };
  const Plan made = words.size() == 1
                        ? plan_on_shapes()
                        : plan_on_files(words.front(), input_files(std::span(words).subspan(1)),
                                        options, out, control);
  if (!is_printing_rank()) return;
  if (saved) made.save(*saved);
  if (page) made.save_html(*page);
  std::cout << (as_json ? made.report().json() + "\n" : made.report().text());
}

}  // namespace einfold::cli
