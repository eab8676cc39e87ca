// A checkpoint's state. Input that starts with its JSON is given a first line with the right
// digest. After "ranks" comes the JSON of a checkpoint of ranks, but for its job.
#include "contract/checkpoint/checkpoint_file.h"
#include "contract/checkpoint/digest.h"
#include "contract/spread/rank_checkpoint.h"
#include "harness.h"

namespace einfold::fuzz {
namespace {

void parse_of_ranks(std::string_view members) {
  static const Job job{
      .expression = {{{{0, 1}, {}}, {{1, 2}, {}}, {{2, 3}, {}}}, {{0, 3}, {}}, {4, 5, 6, 7}, {}},
      .operands = std::vector<Home>(3)};
  const std::string line = R"({"job": ")" + digest_of_job(job) + "\"," + std::string(members);
  const RankState state =
      parse_rank_state("einfold ranks 1 " + digest_of_text(line) + "\n" + line, "folder", job);
  const Shape extents = SpreadJob::extents_of(job);
  for (const Grid& grid : state.grids) {
    const Box cell = grid.cell(grid.cells() - 1, extents);
    for (size_t i = 0; i < extents.size(); ++i) {
      require(cell.origin[i] >= 0 && cell.origin[i] + cell.extents[i] <= extents[i]);
    }
  }
  require(!format_rank_state(state).empty());
}

}  // namespace
}  // namespace einfold::fuzz

void einfold::fuzz::parse(std::string_view input) {
  if (input.starts_with("ranks")) return parse_of_ranks(input.substr(5));
  std::string content(input);
  if (input.starts_with('{')) {
    const std::string digest = digest_of_text(input.substr(0, input.find('\n')));
    content.insert(0, "einfold checkpoint 1 " + digest + "\n");
  }
  write_file("einfold.state", content);
  const CheckpointFile read = read_checkpoint(folder()).value();
  require(read.sums_offset <= count_of(content) && !format_checkpoint(read.state).empty());
}
