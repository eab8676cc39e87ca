#include "contract/checkpoint/state_file.h"

#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/json.h"
#include "contract/checkpoint/digest.h"
#include "contract/schedule/packing.h"
#include "contract/schedule/sparse_job.h"

namespace einfold {
namespace {

// Version 3 adds chains and packed intermediates.
constexpr int state_version = 3;
constexpr Index longest_state_lines = 256 * MiB;
constexpr Index most_saved_devices = 4096;
constexpr Index most_saved_threads = std::numeric_limits<int>::max();

struct DamagedState : std::exception {};

void require_sound(bool holds) {
  if (!holds) throw DamagedState();
}

Index number_in(const Json& value, Index least = 0, Index most = size_limit) {
  const std::optional<Index> number = whole_number(value);
  if (!number || *number < least || *number > most) throw DamagedState();
  return *number;
}

// An unsigned number may have been read as a negative one.
template <class T>
std::vector<T> numbers_in(const Json& list, Index most = INT64_MAX) {
  std::vector<T> all;
  for (const Json& item : list)
    all.push_back(static_cast<T>(number_in(item, std::is_signed_v<T> ? 0 : INT64_MIN, most)));
  return all;
}

double real_in(const Json& value) {
  require_sound(value.get<double>() >= 0);
  return value.get<double>();
}

std::string_view signature_of(const StateFile& file) {
  return file.of_ranks ? "einfold ranks " : "einfold checkpoint ";
}

// Each tensor but the last is used once, after the pair that makes it.
Tree read_tree(const Json& members, const Job& job) {
  const int operands = count_of(job.operands);
  const auto tensors = numbers_in<int>(members.at("pairs"), (2 * operands) - 3);
  require_sound(count_of(tensors) == (2 * operands) - 2);
  Tree tree{{}, numbers_in<Label>(members.at("sliced"), count_of(job.expression.extents) - 1)};
  std::vector<bool> used(tensors.size());
  for (int i = 0; i < count_of(tensors); ++i) {
    require_sound(tensors[i] < operands + (i / 2) && !used[tensors[i]]);
    used[tensors[i]] = true;
    if (i % 2 == 1) tree.pairs.push_back({tensors[i - 1], tensors[i]});
  }
  return tree;
}

// Version 1 resumes only if the planner makes the choices that release 0.1.0 made for this Machine.
// So to change a constant of the planner, make it a member of Rates or of Machine, and give that
// member the released value here. The fixtures of version 1 fail where that was forgotten.
void read_version_1_machine(const Json& members, Machine& machine) {
  static_assert(sizeof(Rates) == 7 * sizeof(double), "give the new rate its released value");
  const auto rate = [&](int index) { return real_in(members.at("rates").at(index)); };
  machine.rates = {.float32_flops = rate(0),
                   .float64_flops = rate(1),
                   .memory_bandwidth = rate(2),
                   .link_bandwidth = rate(3),
                   .file_bandwidth = rate(4),
                   .fresh_memory = rate(5),
                   .launches = rate(6)};
  machine.surpluses.clear();
  machine.peer_bandwidth = 0;
  machine.device_budget = number_in(members.at("device_budget"));
  machine.host_budget = number_in(members.at("host_budget"));
  machine.scratch_budget = number_in(members.at("scratch_budget"));
  machine.threads = static_cast<int>(number_in(members.at("threads"), 1, most_saved_threads));
}

// Operands and the output are saved by storage number only, and get their layouts from the job.
class ChoicesReader {
 public:
  ChoicesReader(Job job, const Tree& tree)
      : job_(std::move(job)), extents_(job_.expression.extents) {
    order_entries(job_, tree);
    // Each step of a chain may have another, which transposes its factor.
    whole_ = whole_piece_unarranged(job_, tree, true);
    values_ = count_of(whole_) + (job_.sparse.empty() ? 0 : count_of(tree.pairs));
  }

  ProgramChoices read(const Json& members) {
    choices_ = {static_cast<int>(number_in(members.at("threads"), 1, most_saved_threads)),
                number_in(members.at("working_bytes")), number_in(members.at("data_bytes"))};
    const Json& stages = members.at("stages");
    require_sound(stages.size() > 1);
    for (const Json& stage : stages) read_stage(stage, &stage == &stages.back());
    return std::move(choices_);
  }

 private:
  void read_stage(const Json& members, bool is_last) {
    StageChoices& stage = choices_.stages.emplace_back(StageChoices{
        .limits = {number_in(members.at("memory")), number_in(members.at("partial_bytes"))},
        .devices = static_cast<int>(number_in(members.at("devices"), 1, most_saved_devices)),
        .parts = static_cast<int>(number_in(members.at("parts"), 1, most_saved_devices)),
        .seconds = real_in(members.at("seconds")),
        .pause_seconds = real_in(members.at("pause_seconds"))});
    stage.limits.widens_sums = members.value("widens_sums", false);
    stage.limits.keeps_operand_types = members.value("keeps_operand_types", false);
    const Json& values = members.at("values");
    Piece& piece = stage.piece;
    std::vector<int> readers(values.size());
    for (const Json& item : values) {
      const bool is_result = &item == &values.back();
      Value value = read_value(item, piece, is_result ? stage.parts : 1);
      read_fibres(item, piece, value);
      const bool is_output = value.home && value.home->storage == job_.output_storage();
      const bool is_operand = value.home && value.home->storage < job_.output_storage();
      require_sound(value.is_input() ? value.home && !is_result
                                     : value.home.has_value() == is_result && !is_operand);
      require_sound(is_output == (is_result && is_last));
      for (const int child : {value.left, value.right}) {
        if (child != no_value) ++readers[child];
      }
      piece.push_back(value);
    }
    require_sound(std::ranges::count(readers, 1) == count_of(piece) - 1);
    Tiling& tiling = stage.tiling;
    members.at("pipelined").get_to(tiling.pipelined);
    tiling.max_hoisted_bytes = static_cast<double>(number_in(members.at("hoisted_bytes")));
    for (const Json& loop : members.at("loops")) {
      const auto label = static_cast<Label>(number_in(loop.at(0), 0, count_of(extents_) - 1));
      const bool is_summed = !has(piece.back().labels, label);
      require_sound(std::ranges::count(tiling.loops, label, &Loop::label) == 0 &&
                    (is_summed || tiling.output_loops++ == count_of(tiling.loops)));
      tiling.loops.push_back({label, extents_[label], number_in(loop.at(1), 1, extents_[label])});
    }
    if (stage.parts > 1) extents_.push_back(stage.parts);  // the next stage sums over this label
  }

  // A step keeps the leading sparse labels of its operand, and sums the others.
  void read_fibres(const Json& item, const Piece& earlier, Value& value) const {
    require_sound(value.right == no_value || !earlier[value.right].is_sparse());
    if (!item.contains("fibres")) return require_sound(!is_level(earlier, value));
    value.fibres = real_in(item.at("fibres"));
    value.sparse_labels =
        static_cast<int>(number_in(item.at("sparse_labels"), 0, count_of(value.labels)));
    if (value.is_input()) {
      return require_sound(value.sparse_labels == count_of(value.labels) && value.home &&
                           value.home->storage < job_.output_storage());
    }
    require_sound(is_level(earlier, value) && !(value.is_sparse() && value.home));
    const Value& child = earlier[value.left];
    const auto kept =
        std::ranges::count_if(value.labels, [&](Label label) { return child.is_sparse_in(label); });
    require_sound(!value.is_sparse() || value.sparse_labels == kept);
    // Where the operand is dense now, the digest of the data refuses the checkpoint.
    for (int i = 0; i < kept && !job_.sparse.empty(); ++i)
      require_sound(has(value.labels, child.labels[i]));
  }

  // A stage's result gets the next storage, and an input that of the latest result at its offset.
  Home read_packed_home(const Json& item, const Labels& labels) const {
    PackedLayout layout{{}, true, false, number_in(item.at("offset"))};
    Labels grouped;
    for (const Json& group : item.at("packed")) {
      const Labels& own = layout.groups.emplace_back(numbers_in<Label>(group)).labels;
      require_sound(own.size() > 1 && !std::ranges::search(labels, own).empty());
      for (const Label label : own) {
        require_sound(!has(grouped, label) && extents_[label] == extents_[own.front()]);
        grouped.push_back(label);
      }
    }
    const Shape& extents = job_.expression.extents;
    require_sound(!grouped.empty() && std::ranges::max(labels) < count_of(extents) &&
                  volume_in(extents, labels) <= static_cast<double>(size_limit) / 16);
    require_sound(std::llround(distinct_elements(labels, layout.groups, extents)) <=
                  (choices_.data_bytes - layout.tier_offset) / size_of(job_.work_type));
    int storage = job_.striped_storage(0);
    std::optional<Home> written;
    for (const StageChoices& stage : std::span(choices_.stages).first(choices_.stages.size() - 1)) {
      const Value& result = stage.piece.back();
      if (!result.home || !result.home->packing) continue;
      ++storage;
      if (result.home->packing->tier_offset == layout.tier_offset && result.labels == labels)
        written = result.home;
    }
    if (item.contains("operation")) return packed_home(job_, labels, std::move(layout), storage);
    if (!written) throw DamagedState();
    return *written;
  }

  Value read_value(const Json& item, const Piece& earlier, int parts) const {
    Value value{numbers_in<Label>(item.at("labels"), count_of(extents_) - 1)};
    for (const Label label : value.labels)
      require_sound(std::ranges::count(value.labels, label) == 1);
    const double bytes =
        static_cast<double>(parts * size_of(job_.work_type)) * volume_in(extents_, value.labels);
    const Expression& expression = job_.expression;
    if (item.contains("packed")) {
      require_sound(parts == 1);
      value.home = read_packed_home(item, value.labels);
    } else if (item.contains("offset")) {
      const Index offset = number_in(item.at("offset"));
      require_sound(bytes <= static_cast<double>(choices_.data_bytes - offset));
      value.home = {DeviceId{Place::file}, job_.work_type, job_.tier_storage(Tier::scratch), offset,
                    c_order_strides(project(extents_, value.labels))};
    } else if (item.contains("storage")) {
      const Index storage = number_in(item.at("storage"), 0, job_.output_storage());
      value = storage == job_.output_storage()
                  ? value_at(expression.output.labels, job_.output)
                  : value_at(expression.inputs[storage].labels, job_.operands[storage]);
    }
    if (!item.contains("operation")) return value;
    value.operation = static_cast<einfold_operation>(
        number_in(item.at("operation"), EINFOLD_CONVERT, EINFOLD_PRODUCT));
    value.number = static_cast<int>(number_in(item.at("number"), 0, values_ - 1));
    const auto from = numbers_in<int>(item.at("from"), count_of(earlier) - 1);
    require_sound(count_of(from) == (value.operation == EINFOLD_PRODUCT ? 2 : 1));
    value.left = from.front();
    if (from.size() > 1) value.right = from.back();
    // A step's symmetry is derived again. Chains number their values otherwise, and go without.
    if (job_.sparse.empty() &&
        std::ranges::is_permutation(value.labels, whole_[value.number].labels))
      value.symmetry = whole_[value.number].symmetry;
    return value;
  }

  Job job_;
  Shape extents_;
  Piece whole_;
  int values_ = 0;
  ProgramChoices choices_;
};

Json json_of(const StageChoices& stage, const Job& job) {
  Json values = Json::array();
  for (const Value& value : stage.piece) {
    Json& item = values.emplace_back(Json{{"labels", value.labels}});
    if (value.home && value.home->storage > job.output_storage() && value.home->packing) {
      item["offset"] = value.home->packing->tier_offset;
      for (const LabelGroup& group : value.home->packing->groups)
        item["packed"].push_back(group.labels);
    } else if (value.home && value.home->storage > job.output_storage()) {
      item["offset"] = value.home->offset;
    } else if (value.home) {
      item["storage"] = value.home->storage;
    }
    if (value.is_sparse() || is_level(stage.piece, value))
      item.update({{"fibres", value.fibres}, {"sparse_labels", value.sparse_labels}});
    if (!value.operation) continue;
    item.update({{"operation", *value.operation}, {"number", value.number}});
    for (const int child : {value.left, value.right}) {
      if (child != no_value) item["from"].push_back(child);
    }
  }
  Json loops = Json::array();
  for (const Loop& loop : stage.tiling.loops) loops.push_back({loop.label, loop.block});
  return {
      {"values", values},
      {"loops", loops},
      {"pipelined", stage.tiling.pipelined},
      {"hoisted_bytes", std::floor(std::min<double>(stage.tiling.max_hoisted_bytes, size_limit))},
      {"memory", stage.limits.memory},
      {"partial_bytes", stage.limits.partial_bytes},
      {"widens_sums", stage.limits.widens_sums},
      {"keeps_operand_types", stage.limits.keeps_operand_types},
      {"devices", stage.devices},
      {"parts", stage.parts},
      {"seconds", stage.seconds},
      {"pause_seconds", stage.pause_seconds}};
}

void read_stages(const Json& members, int version, const Job& job, CheckpointState& state) {
  state.machine.devices.assign(
      number_in(members.at("devices"), 1, most_saved_devices),
      {static_cast<Place>(number_in(members.at("place"), 0, static_cast<Index>(Place::hip)))});
  state.stage = static_cast<int>(number_in(members.at("stage"), 0, 8 * std::ssize(job.operands)));
  state.done = numbers_in<Index>(members.at("done"), size_limit);
  state.sum_bytes = numbers_in<Index>(members.at("sum_bytes"), size_limit / most_saved_devices);
  if (version == 1) {
    members.at("program").get_to(state.program_digest);
    return read_version_1_machine(members, state.machine);
  }
  state.choices =
      std::make_shared<const ProgramChoices>(ChoicesReader(job, state.tree).read(members));
  state.sum_checksums = numbers_in<std::uint64_t>(members.at("sum_checksums"));
  require_sound(state.checksums.size() == state.choices->stages.size());
}

Json stages_json(const CheckpointState& state, const Job& job) {
  const ProgramChoices& choices = *state.choices;
  Json stages = Json::array();
  for (const StageChoices& stage : choices.stages) stages.push_back(json_of(stage, job));
  return {{"stage", state.stage},
          {"done", state.done},
          {"sum_bytes", state.sum_bytes},
          {"sum_checksums", state.sum_checksums},
          {"place", state.machine.devices.front().place},
          {"devices", state.machine.device_count()},
          {"threads", choices.threads},
          {"working_bytes", choices.working_bytes},
          {"data_bytes", choices.data_bytes},
          {"stages", stages}};
}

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

void read_phases(const Json& members, int version, const Job& job, CheckpointState& state) {
  const int operands = count_of(job.operands);
  const Shape extents = SpreadJob::extents_of(job);
  auto& [cuts, grids, layouts, wide] = state.spread;
  cuts = numbers_in<int>(members.at("cuts"), (2 * operands) - 3);
  require_sound(std::ranges::adjacent_find(cuts, std::greater_equal{}) == cuts.end());
  require_sound(cuts.empty() || (cuts[0] >= operands && state.tree.sliced.empty()));
  for (const Json& grid : members.at("grids")) grids.push_back(read_grid(grid, extents));
  state.sides = numbers_in<int>(members.at("sides"), 1);
  const int phases = count_of(cuts) + 1;
  require_sound(count_of(grids) == phases && count_of(state.sides) == phases);
  state.stage = static_cast<int>(number_in(members.at("pass"), 0, phases));
  state.done = {
      number_in(members.at("done"), 0, state.stage < phases ? grids[state.stage].cells() - 1 : 0)};
  if (version == 1) return;
  for (const Json& labels : members.at("layouts"))
    layouts.push_back(numbers_in<Label>(labels, count_of(extents) - 1));
  if (members.contains("wide")) wide = numbers_in<int>(members.at("wide"), phases - 1);
  require_sound(count_of(layouts) == phases && count_of(state.checksums) == phases);
}

Json phases_json(const CheckpointState& state) {
  Json grids = Json::array();
  for (const Grid& grid : state.spread.grids) {
    Json& cuts = grids.emplace_back(Json::array());
    for (const Cut& cut : grid.cuts) {
      cuts.push_back({{"label", cut.label}, {"edges", cut.edges}, {"rounds", cut.rounds}});
    }
  }
  Json members{{"pass", state.stage},  {"done", state.done.empty() ? 0 : state.done.front()},
               {"sides", state.sides}, {"cuts", state.spread.cuts},
               {"grids", grids},       {"layouts", state.spread.layouts}};
  if (!state.spread.wide.empty()) members["wide"] = state.spread.wide;
  return members;
}

}  // namespace

CheckpointState CheckpointState::initial(const Job& job, const Tree& tree, size_t stages) {
  return {digest_of_job(job), "", tree, job.keeps_slices, std::vector<std::uint64_t>(stages)};
}

std::string StateFile::path(std::string_view suffix) const {
  return concat(folder, of_ranks ? "/einfold.ranks." : "/einfold.", suffix);
}

bool StateFile::exists() const {
  std::error_code error;
  return std::filesystem::exists(path(), error);
}

std::string StateFile::read_lines() const {
  if (!exists()) return "";
  const File file = File::open(path());
  for (Index bytes = 64 * KiB;; bytes *= 4) {
    std::string text(std::min(bytes, file.size()), '\0');
    file.read(text.data(), count_of(text), 0);
    const size_t end = text.find('\n', text.find('\n') + 1);
    if (end != std::string::npos) return text.substr(0, end + 1);
    if (bytes >= std::min(file.size(), longest_state_lines)) return text;
  }
}

std::string StateFile::format(const CheckpointState& state, const Job& job) const {
  std::vector<int> pairs;
  for (const auto& pair : state.tree.pairs) pairs.insert(pairs.end(), pair.begin(), pair.end());
  Json members{{"job", state.job_digest},      {"data", state.data_digest},
               {"checksums", state.checksums}, {"keeps_slices", state.keeps_slices},
               {"sliced", state.tree.sliced},  {"pairs", pairs}};
  members.update(of_ranks ? phases_json(state) : stages_json(state, job));
  const std::string line = format_json(members);
  return concat(signature_of(*this), state_version, " ", digest_of_text(line), "\n", line, "\n");
}

std::optional<CheckpointState> StateFile::parse(const std::string& lines, const Job& job) const {
  if (!lines.starts_with(signature_of(*this))) return std::nullopt;
  int version = 0;
  std::from_chars(lines.data() + signature_of(*this).size(), lines.data() + lines.size(), version);
  if (version > state_version) {
    refuse(concat("has version ", version, ", and this einfold reads up to ", state_version));
  }
  const std::vector<std::string> parts = split(lines, '\n');
  if (version < 1 || parts.size() < 2 || !parts[0].ends_with(" " + digest_of_text(parts[1]))) {
    return std::nullopt;
  }
  try {
    CheckpointState state{.sums_offset = count_of(lines)};
    const Json members = parse_json(parts[1], path());
    if (members.at("job").get_to(state.job_digest) != digest_of_job(job)) {
      refuse("is of other inputs: its subscripts, shapes, types, precision or slices differ");
    }
    members.at("data").get_to(state.data_digest);
    members.at("keeps_slices").get_to(state.keeps_slices);
    state.tree = read_tree(members, job);
    if (version > 1) state.checksums = numbers_in<std::uint64_t>(members.at("checksums"));
    (of_ranks ? read_phases : read_stages)(members, version, job, state);
    return state;
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const DamagedState&) {
    return std::nullopt;
  }
}

void StateFile::refuse(std::string_view reason) const {
  fail_value("the checkpoint in ", folder, " ", reason,
             ".\n  To start afresh, name another folder, or delete ", path(), ".");
}

}  // namespace einfold
