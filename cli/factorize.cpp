// The subcommands that factor a matrix.
#include <algorithm>
#include <filesystem>
#include <iostream>

#include "commands.h"
#include "einfold/linalg.hpp"
#include "structure.h"

namespace einfold::cli {
namespace {

using linalg::Operation;

struct Command {
  std::string_view name;
  Operation operation;
  size_t operands;
  std::vector<std::string> files;  // in the output folder or group; none for a single result
  std::string_view example;
};

const Command* find_command(std::string_view name) {
  static const std::vector<Command> commands{
      {"eigh", Operation::eigh, 1, {"w", "v"}, "a.npy [b.npy] -o DIR"},
      {"eigh-apply",
       Operation::eigh_apply,
       2,
       {"x", "w"},
       "a.npy b.npy --function power:-1 -o DIR"},
      {"det", Operation::det, 1, {}, "a.npy -o det.npy"},
      {"slogdet", Operation::slogdet, 1, {"sign", "logabsdet"}, "a.npy -o DIR"},
      {"svd", Operation::svd, 1, {"u", "s", "vh"}, "a.npy -o DIR"},
      {"qr", Operation::qr, 1, {"q", "r"}, "a.npy -o DIR"},
      {"cholesky", Operation::cholesky, 1, {}, "a.npy -o l.npy"},
      {"solve", Operation::solve, 2, {}, "a.npy b.npy -o x.npy"}};
  const auto found = std::ranges::find(commands, name, &Command::name);
  return found == commands.end() ? nullptr : &*found;
}

// Creates the output folder, and on destruction removes the new folders that are still empty.
class OutputFolder {
 public:
  explicit OutputFolder(const std::filesystem::path& path) {
    std::error_code error;
    for (auto missing = path; !missing.empty() && !exists(missing, error) && !error;
         missing = missing.parent_path()) {
      made_.push_back(missing);
    }
    create_directories(path, error);
    if (is_directory(path, error)) return;
    remove_empty();
    fail_usage("the output " + path.string() + " is not a folder, and cannot be made one.");
  }
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder() { remove_empty(); }

 private:
  void remove_empty() const {
    std::error_code not_empty;
    for (const std::filesystem::path& folder : made_) {
      if (is_directory(symlink_status(folder, not_empty))) remove(folder, not_empty);
    }
  }

  std::vector<std::filesystem::path> made_;
};

// As "a.h5:/modes" does, unless a folder has that name.
bool names_hdf5_group(const std::filesystem::path& path) {
  const auto has = [&](const char* mark) { return path.native().find(mark) != std::string::npos; };
  std::error_code absent;
  return (has(".h5:") || has(".hdf5:") || has(".hdf:")) && !is_directory(path, absent);
}

std::pair<std::int64_t, std::int64_t> parse_subset(const std::string& text) {
  const bool is_pair = std::ranges::count(text, ',') == 1 &&
                       text.find_first_not_of("0123456789,") == std::string::npos &&
                       text.front() != ',' && text.back() != ',';
  if (!is_pair) fail_usage("--subset is '" + text + "', but must be FIRST,LAST, such as 0,9.");
  const std::vector<std::int64_t> ends = parse_shape(text);
  return {ends[0], ends[1]};
}

// The flags of `solve`.
void take_assumption(Arguments& arguments, linalg::Problem& problem) {
  const std::string kind = arguments.take_value("--assume").value_or("general");
  if (kind == "general") return;
  if (kind != "pos" && kind != "lower" && kind != "upper")
    fail_usage("--assume is '" + kind + "', but must be general, pos, lower or upper.");
  problem.operation = kind == "pos" ? Operation::solve_positive : Operation::solve_triangular;
  if (kind == "pos") return;
  problem.upper = kind == "upper";
  problem.unit_diagonal = arguments.take_switch("--unit-diagonal");
  const std::string form = arguments.take_value("--trans").value_or("N");
  const size_t number = std::string_view("NTC").find(form);
  if (form.size() != 1 || number == std::string_view::npos)
    fail_usage("--trans is '" + form + "', but must be N, T or C.");
  problem.transpose = static_cast<linalg::Transpose>(number);
}

}  // namespace

bool is_factorization(std::string_view name) { return find_command(name) != nullptr; }

void factorize(std::string_view name, Arguments arguments, const RunControl& control) {
  const Command& command = *find_command(name);
  linalg::Problem problem{command.operation};
  std::vector<std::string> files = command.files;
  const bool is_eigh = command.operation == Operation::eigh;
  if ((is_eigh || command.operation == Operation::svd) && arguments.take_switch("--values-only")) {
    problem.operation = is_eigh ? Operation::eigvalsh : Operation::svdvals;
    files = {is_eigh ? "w" : "s"};
  }
  if (const auto subset = arguments.take_value("--subset")) problem.subset = parse_subset(*subset);
  if (command.operation == Operation::solve) take_assumption(arguments, problem);
  if (const auto function = arguments.take_value("--function"))
    problem.function = linalg::spectral_function(*function);
  const bool is_dry = arguments.take_switch("--dry-run");
  const bool as_json = is_dry && arguments.take_switch("--json");
  const auto shapes = is_dry ? arguments.take_list("--shapes") : std::nullopt;
  const std::optional<std::string> output = take_output(arguments);
  const Structure structure(arguments);
  if (structure.packs_output()) fail_usage("only the result of a contraction can be packed.");
  Options options;
  const std::vector<std::string> words = arguments.finish(options);
  const std::vector<std::string>& sources = shapes ? *shapes : words;
  const bool has_operands = sources.size() == command.operands || (is_eigh && sources.size() == 2);
  const bool lacks_function = command.operation == Operation::eigh_apply && !problem.function;
  if (!has_operands || (shapes && !words.empty()) ||
      (!is_dry && (output.value_or("").empty() || lacks_function))) {
    const std::string start = "\n  einfold " + std::string(name) + " ";
    fail_usage(std::string(name) + " needs its input and an output, or is a dry run:" + start +
               std::string(command.example) + start + "--dry-run --shapes 5000x5000" +
               (command.operands == 2 ? " 5000x10" : ""));
  }
  std::vector<std::vector<std::int64_t>> extents;
  for (size_t i = 0; shapes && i < sources.size(); ++i) extents.push_back(parse_shape(sources[i]));
  const std::vector<Tensor> operands = structure.operands(
      shapes ? described_files(extents, options, DType::float64) : input_files(words));
  const std::filesystem::path target = output.value_or("");
  std::vector<Tensor> results;
  const bool is_group = names_hdf5_group(target);
  for (const std::string& file : files) {
    results.push_back(output_file(target / (is_group ? file : file + ".npy")));
  }
  if (files.empty()) results.push_back(output_file(target));

  if (is_dry) {
    const Report report = linalg::dry_run(problem, operands, results, options, control);
    std::cout << (as_json ? report.json() + "\n" : report.text());
    return;
  }
  std::optional<OutputFolder> folder;
  if (!files.empty() && !is_group) folder.emplace(target);
  linalg::run(problem, operands, results, options, control);
}

}  // namespace einfold::cli
