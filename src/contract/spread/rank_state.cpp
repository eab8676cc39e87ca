// The file in which a RankCheckpoint says how far its run has come.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/json.h"
#include "contract/checkpoint/digest.h"
#include "contract/spread/rank_checkpoint.h"

namespace einfold {
namespace {

constexpr std::string_view rank_signature = "einfold ranks ";
constexpr int rank_version = 1;

class RankStateReader {
 public:
  RankStateReader(const std::string& folder, const Job& job) : folder_(folder), job_(job) {}

  RankState read(const Json& document) const {
    RankState state{member<std::string>(document, "job"), member<std::string>(document, "data")};
    if (state.job_digest != digest_of_job(job_)) {
      refuse_rank_state(
          folder_, "is of other inputs: its subscripts, shapes, types, precision or slices differ");
    }
    const int operands = count_of(job_.operands);
    const Shape& extents = job_.expression.extents;
    const std::vector<int> pairs = numbers<int>(document, "pairs", (2 * operands) - 2);
    require(count_of(pairs) == (2 * operands) - 2);
    std::vector<bool> used(pairs.size());
    for (int i = 0; i < count_of(pairs); ++i) {
      require(pairs[i] < operands + (i / 2) && !used[pairs[i]]);
      used[pairs[i]] = true;
      if (i % 2 == 1) state.tree.pairs.push_back({pairs[i - 1], pairs[i]});
    }
    state.tree.sliced = numbers<Label>(document, "sliced", count_of(extents));
    state.keeps_slices = member<bool>(document, "keeps_slices");
    state.cuts = numbers<int>(document, "cuts", count_of(pairs));
    require(std::ranges::adjacent_find(state.cuts, std::greater_equal{}) == state.cuts.end());
    require(state.cuts.empty() || (state.cuts.front() >= operands && state.tree.sliced.empty()));
    for (const Json& grid : member<Json::array_t>(document, "grids")) {
      require(grid.is_array());
      state.grids.push_back(read_grid(grid));
    }
    state.sides = numbers<int>(document, "sides", 2);
    const Index phase = member<Index>(document, "pass");
    state.done = member<Index>(document, "done");
    require(state.grids.size() == state.cuts.size() + 1 &&
            state.sides.size() == state.grids.size());
    require(phase >= 0 && phase <= count_of(state.grids) && state.done >= 0);
    state.phase = static_cast<int>(phase);
    require(state.done < (phase < count_of(state.grids) ? state.grids[phase].cells() : 1));
    return state;
  }

 private:
  void require(bool holds) const {
    if (!holds) refuse_rank_state(folder_, "is damaged");
  }

  template <class T>
  const T& member(const Json& object, std::string_view key) const {
    const Json* found = find_member(object, key);
    if (found == nullptr || found->get_ptr<const T*>() == nullptr)
      refuse_rank_state(folder_, "is damaged");
    return *found->get_ptr<const T*>();
  }

  template <class T>
  std::vector<T> numbers(const Json& object, std::string_view key, Index bound) const {
    std::vector<T> all;
    for (const Json& item : member<Json::array_t>(object, key)) {
      const Index number = whole_number(item).value_or(-1);
      require(number >= 0 && number < bound);
      all.push_back(static_cast<T>(number));
    }
    return all;
  }

  Grid read_grid(const Json& cuts) const {
    const Shape extents = SpreadJob::extents_of(job_);
    Grid grid;
    for (const Json& item : cuts) {
      const Index label = member<Index>(item, "label");
      require(label >= 0 && label < count_of(extents) &&
              grid.find(static_cast<Label>(label)) == nullptr);
      const Cut cut{static_cast<Label>(label), numbers<Index>(item, "edges", extents[label] + 1),
                    member<Index>(item, "rounds")};
      require(cut.ways() > 0 && cut.edges.front() == 0 && cut.edges.back() == extents[label] &&
              std::ranges::is_sorted(cut.edges));
      require(cut.rounds > 0 && cut.rounds <= most_cells / cut.ways() / grid.cells());
      grid.cuts.push_back(cut);
    }
    return grid;
  }

  const std::string& folder_;
  const Job& job_;
};

}  // namespace

std::string rank_state_path(const std::string& folder) { return folder + "/einfold.ranks.state"; }

void refuse_rank_state(const std::string& folder, std::string_view reason) {
  fail_value("the checkpoint in ", folder, " ", reason,
             ".\n  To start afresh, name another folder, or delete ", rank_state_path(folder), ".");
}

std::string format_rank_state(const RankState& state) {
  std::vector<int> pairs;
  for (const auto& pair : state.tree.pairs) pairs.insert(pairs.end(), pair.begin(), pair.end());
  Json grids = Json::array();
  for (const Grid& grid : state.grids) {
    Json cuts = Json::array();
    for (const Cut& cut : grid.cuts) {
      cuts.push_back({{"label", cut.label}, {"edges", cut.edges}, {"rounds", cut.rounds}});
    }
    grids.emplace_back(std::move(cuts));
  }
  const std::string line = format_json({{"job", state.job_digest},
                                        {"data", state.data_digest},
                                        {"pass", state.phase},
                                        {"done", state.done},
                                        {"sides", state.sides},
                                        {"cuts", state.cuts},
                                        {"grids", grids},
                                        {"keeps_slices", state.keeps_slices},
                                        {"sliced", state.tree.sliced},
                                        {"pairs", pairs}});
  return concat(rank_signature, rank_version, " ", digest_of_text(line), "\n", line, "\n");
}

RankState parse_rank_state(const std::string& text, const std::string& folder, const Job& job) {
  const std::vector<std::string> lines = split(text, '\n');
  const std::vector<std::string> words = split(lines.empty() ? "" : lines.front(), ' ');
  if (!text.starts_with(rank_signature) || lines.size() < 2 || words.size() < 4) {
    refuse_rank_state(folder, "is damaged");
  }
  if (words[2] != std::to_string(rank_version)) {
    refuse_rank_state(folder,
                      concat("has version ", words[2], ", and this einfold reads ", rank_version));
  }
  if (words[3] != digest_of_text(lines[1])) refuse_rank_state(folder, "is damaged");
  return RankStateReader(folder, job).read(parse_json(lines[1], rank_state_path(folder)));
}

std::optional<RankState> read_rank_state(Group& group, const std::string& folder, const Job& job) {
  std::error_code error;
  const bool reads = group.rank() == 0 && std::filesystem::exists(rank_state_path(folder), error);
  const std::string text =
      group.broadcast_text(reads ? "+" + read_text_file(rank_state_path(folder)) : "", 0);
  if (text.empty()) return std::nullopt;
  return parse_rank_state(text.substr(1), folder, job);
}

}  // namespace einfold
