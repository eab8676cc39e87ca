#include "contract/checkpoint/checkpoint_file.h"

#include <nlohmann/json.hpp>

namespace einfold {
namespace {

constexpr Index most_saved_devices = 4096;
constexpr Index most_saved_threads = std::numeric_limits<int>::max();

double real_in(const Json& value) {
  require_sound(value.get<double>() >= 0);
  return value.get<double>();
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
  machine.device_budget = number_in(members.at("device_budget"));
  machine.host_budget = number_in(members.at("host_budget"));
  machine.scratch_budget = number_in(members.at("scratch_budget"));
  machine.threads = static_cast<int>(number_in(members.at("threads"), 1, most_saved_threads));
}

// Operands and the output are saved by storage number only, and get their layouts from the job.
class ChoicesReader {
 public:
  ChoicesReader(const Job& job, const Tree& tree)
      : job_(job),
        extents_(job.expression.extents),
        values_(count_of(whole_piece_unarranged(job, tree, true))) {}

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
      const Value value = read_value(item, piece, is_result ? stage.parts : 1);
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

  Value read_value(const Json& item, const Piece& earlier, int parts) const {
    Value value{numbers_in<Label>(item.at("labels"), count_of(extents_) - 1)};
    Shape shape;
    auto bytes = static_cast<double>(parts * size_of(job_.work_type));
    for (const Label label : value.labels) {
      require_sound(std::ranges::count(value.labels, label) == 1);
      bytes *= static_cast<double>(shape.emplace_back(extents_[label]));
    }
    const Expression& expression = job_.expression;
    if (item.contains("offset")) {
      const Index offset = number_in(item.at("offset"));
      require_sound(bytes <= static_cast<double>(choices_.data_bytes - offset));
      value.home = {DeviceId{Place::file}, job_.work_type, job_.tier_storage(Tier::scratch), offset,
                    c_order_strides(shape)};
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
    return value;
  }

  const Job& job_;
  Shape extents_;
  int values_;
  ProgramChoices choices_;
};

Json json_of(const StageChoices& stage, const Job& job) {
  Json values = Json::array();
  for (const Value& value : stage.piece) {
    Json& item = values.emplace_back(Json{{"labels", value.labels}});
    if (value.home && value.home->storage > job.output_storage()) {
      item["offset"] = value.home->offset;
    } else if (value.home) {
      item["storage"] = value.home->storage;
    }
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

}  // namespace

std::optional<CheckpointFile> find_checkpoint(const std::string& folder, const Job& job) {
  const StateFile state_file{folder};
  if (!state_file.exists()) return std::nullopt;
  File file = File::open(state_file.path());
  const std::string lines = read_state_lines(file);
  CheckpointState state;
  const bool is_sound = state_file.parse(lines, job, state, [&](const Json& members, int version) {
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
  });
  if (!is_sound) return std::nullopt;
  return CheckpointFile{std::move(state), std::move(file), count_of(lines)};
}

std::string format_checkpoint(const CheckpointState& state, const Job& job) {
  const ProgramChoices& choices = *state.choices;
  Json stages = Json::array();
  for (const StageChoices& stage : choices.stages) stages.push_back(json_of(stage, job));
  return StateFile{}.format(state, {{"stage", state.stage},
                                    {"done", state.done},
                                    {"sum_bytes", state.sum_bytes},
                                    {"sum_checksums", state.sum_checksums},
                                    {"place", state.machine.devices.front().place},
                                    {"devices", state.machine.device_count()},
                                    {"threads", choices.threads},
                                    {"working_bytes", choices.working_bytes},
                                    {"data_bytes", choices.data_bytes},
                                    {"stages", stages}});
}

}  // namespace einfold
