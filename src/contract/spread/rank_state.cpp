// The state of a RankCheckpoint, to and from its file.
#include <nlohmann/json.hpp>

#include "contract/checkpoint/digest.h"
#include "contract/spread/rank_checkpoint.h"

namespace einfold {
namespace {

Grid read_grid(const Json& cuts, const Shape& extents) {
  Grid grid;
  for (const Json& item : cuts) {
    const auto label = static_cast<Label>(number_in(item.at("label"), 0, count_of(extents) - 1));
    Cut cut{label, numbers_in<Index>(item.at("edges"))};
    require_sound(grid.find(label) == nullptr && cut.ways() > 0 && cut.edges.front() == 0 &&
                  cut.edges.back() == extents[label] && std::ranges::is_sorted(cut.edges));
    cut.rounds = number_in(item.at("rounds"), 1, most_cells / cut.ways() / grid.cells());
    grid.cuts.push_back(cut);
  }
  return grid;
}

}  // namespace

RankState initial_rank_state(const SpreadJob& job, const Spread& spread) {
  RankState state{{digest_of_job(job.job), "", spread.tree, job.job.keeps_slices}, spread.cuts};
  for (const Phase& phase : spread.phases) {
    state.grids.push_back(phase.grid);
    state.layouts.push_back(phase.target.labels);
  }
  state.sides.resize(spread.phases.size());
  state.checksums.resize(spread.phases.size());
  return state;
}

std::string format_rank_state(const RankState& state) {
  Json grids = Json::array();
  for (const Grid& grid : state.grids) {
    Json& cuts = grids.emplace_back(Json::array());
    for (const Cut& cut : grid.cuts) {
      cuts.push_back({{"label", cut.label}, {"edges", cut.edges}, {"rounds", cut.rounds}});
    }
  }
  return StateFile{.of_ranks = true}.format(state, {{"pass", state.phase},
                                                    {"done", state.done},
                                                    {"sides", state.sides},
                                                    {"cuts", state.cuts},
                                                    {"grids", grids},
                                                    {"layouts", state.layouts}});
}

std::optional<RankState> parse_rank_state(const std::string& lines, const std::string& folder,
                                          const Job& job) {
  const int operands = count_of(job.operands);
  const Shape extents = SpreadJob::extents_of(job);
  RankState state;
  const auto read_own = [&](const Json& members, int version) {
    state.cuts = numbers_in<int>(members.at("cuts"), (2 * operands) - 3);
    require_sound(std::ranges::adjacent_find(state.cuts, std::greater_equal{}) == state.cuts.end());
    require_sound(state.cuts.empty() || (state.cuts[0] >= operands && state.tree.sliced.empty()));
    for (const Json& grid : members.at("grids")) state.grids.push_back(read_grid(grid, extents));
    state.sides = numbers_in<int>(members.at("sides"), 1);
    const int phases = count_of(state.cuts) + 1;
    require_sound(count_of(state.grids) == phases && count_of(state.sides) == phases);
    state.phase = static_cast<int>(number_in(members.at("pass"), 0, phases));
    state.done = number_in(members.at("done"), 0,
                           state.phase < phases ? state.grids[state.phase].cells() - 1 : 0);
    if (version == 1) return;
    for (const Json& labels : members.at("layouts")) {
      state.layouts.push_back(numbers_in<Label>(labels, count_of(extents) - 1));
    }
    require_sound(count_of(state.layouts) == phases && count_of(state.checksums) == phases);
  };
  if (!StateFile{folder, true}.parse(lines, job, state, read_own)) return std::nullopt;
  return state;
}

std::optional<RankState> read_rank_state(Group& group, const std::string& folder, const Job& job) {
  const StateFile file{folder, true};
  const bool reads = group.rank() == 0 && file.exists();
  return parse_rank_state(
      group.broadcast_text(reads ? read_state_lines(File::open(file.path())) : "", 0), folder, job);
}

}  // namespace einfold
