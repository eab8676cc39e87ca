// A checkpoint's state. Input that starts with "c" for one process or "r" for ranks, and then a
// version, goes on with the JSON but for its job, and is given a first line with the right digest.
// So is input that starts with "s", which goes on with the lines of a factorization's ranks.
#include "base/text.h"
#include "contract/checkpoint/digest.h"
#include "contract/checkpoint/state_file.h"
#include "harness.h"
#include "linalg/checkpoint/saved_steps.h"

namespace einfold::fuzz {
namespace {

// The seeds are of this job: "ia,aj,jb,bk->ik", as in the fixtures.
const Job& chain() {
  const auto home = [](int storage, Index columns) {
    return Home({}, DType::float64, storage, 0, {columns, 1});
  };
  static const Job job{.expression = {{{{0, 1}, {}}, {{1, 2}, {}}, {{2, 3}, {}}, {{3, 4}, {}}},
                                      {{0, 4}, {}},
                                      {56, 40000, 56, 40000, 56},
                                      {}},
                       .operands = {home(0, 40000), home(1, 56), home(2, 40000), home(3, 56)},
                       .output = home(4, 56)};
  return job;
}

void parse_state(const std::string& content, bool of_ranks) {
  const StateFile file{folder(), of_ranks};
  write_file(of_ranks ? "einfold.ranks.state" : "einfold.state", content);
  const std::optional<CheckpointState> state = file.parse(file.read_lines(), chain());
  if (!state) return;
  require(state->sums_offset <= count_of(content));
  const Shape extents = SpreadJob::extents_of(chain());
  for (const Grid& grid : state->spread.grids) {
    const Box cell = grid.cell(grid.cells() - 1, extents);
    for (size_t i = 0; i < extents.size(); ++i) {
      require(cell.origin[i] >= 0 && cell.origin[i] + cell.extents[i] <= extents[i]);
    }
  }
  const bool is_version_1 = state->checksums.empty();
  if (is_version_1) return;
  const std::string written = file.format(*state, chain());
  require(file.format(file.parse(written, chain()).value(), chain()) == written);
}

void parse_factorization(const std::string& content) {
  for (const linalg::SavedSteps& saved : linalg::parse_steps(content).ranks) {
    const std::string line = linalg::line_of(saved);
    require(linalg::line_of(linalg::parse_steps(linalg::format_steps({line})).ranks.at(0)) == line);
  }
}

}  // namespace
}  // namespace einfold::fuzz

void einfold::fuzz::parse(std::string_view input) {
  std::string content(input);
  if (input.size() > 2 && (input[0] == 'c' || input[0] == 'r')) {
    const std::string rest = concat(R"({"job": ")", digest_of_job(chain()), "\",", input.substr(2));
    content = concat(input[0] == 'c' ? "einfold checkpoint " : "einfold ranks ", input.substr(1, 1),
                     " ", digest_of_text(rest.substr(0, rest.find('\n'))), "\n", rest);
  }
  parse_factorization(input.starts_with('s') ? linalg::format_steps({content.substr(1)}) : content);
  for (const bool of_ranks : {false, true}) parse_state(content, of_ranks);
}
