// A checkpoint's state. Input that starts with "c" for one process or "r" for ranks, and then a
// version, goes on with the JSON but for its job, and is given a first line with the right digest.
#include "base/text.h"
#include "contract/checkpoint/checkpoint_file.h"
#include "contract/checkpoint/digest.h"
#include "contract/spread/rank_checkpoint.h"
#include "harness.h"

namespace einfold::fuzz {
namespace {

// The seeds are of this job: "ia,aj,jb,bk->ik", as in the fixtures.
const Job& chain() {
  static const Job job{.expression = {{{{0, 1}, {}}, {{1, 2}, {}}, {{2, 3}, {}}, {{3, 4}, {}}},
                                      {{0, 4}, {}},
                                      {56, 40000, 56, 40000, 56},
                                      {}},
                       .operands = {{.storage = 0, .strides = {40000, 1}},
                                    {.storage = 1, .strides = {56, 1}},
                                    {.storage = 2, .strides = {40000, 1}},
                                    {.storage = 3, .strides = {56, 1}}},
                       .output = {.storage = 4, .strides = {56, 1}}};
  return job;
}

void parse_of_ranks(const std::string& content) {
  const std::optional<RankState> state = parse_rank_state(content, "folder", chain());
  if (!state) return;
  const Shape extents = SpreadJob::extents_of(chain());
  for (const Grid& grid : state->grids) {
    const Box cell = grid.cell(grid.cells() - 1, extents);
    for (size_t i = 0; i < extents.size(); ++i) {
      require(cell.origin[i] >= 0 && cell.origin[i] + cell.extents[i] <= extents[i]);
    }
  }
  const bool is_version_1 = state->layouts.empty();
  require(is_version_1 || parse_rank_state(format_rank_state(*state), "folder", chain()));
}

void parse_of_one_process(const std::string& content) {
  write_file("einfold.state", content);
  const std::optional<CheckpointFile> found = find_checkpoint(folder(), chain());
  if (!found) return;
  require(found->sums_offset <= count_of(content));
  if (!found->state.choices) return;
  const std::string written = format_checkpoint(found->state, chain());
  write_file("einfold.state", written);
  require(format_checkpoint(find_checkpoint(folder(), chain()).value().state, chain()) == written);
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
  parse_of_ranks(content);
  parse_of_one_process(content);
}
