#include "contract/schedule/report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text.h"

namespace einfold {
namespace {

using Outline = Schedule;

std::string label_name(const Outline& outline, Label label) {
  const auto& names = outline.job.expression.names;
  return label < count_of(names) ? names[label] : "(device)";
}

std::vector<std::string> label_names(const Outline& outline, const Labels& labels) {
  std::vector<std::string> names;
  for (const Label label : labels) names.push_back(label_name(outline, label));
  return names;
}

std::vector<std::string> device_names(const Outline& outline) {
  std::vector<std::string> names;
  for (const DeviceId device : outline.program.devices) names.push_back(device.name());
  return names;
}

double estimated_seconds(const Outline& outline) {
  double seconds = 0;
  for (const Stage& stage : outline.program.stages) seconds += stage.cost.seconds;
  return seconds;
}

double stage_bytes(const Stage& stage) {
  return stage.ops.empty() ? stage.cost.memory : static_cast<double>(stage.arena_bytes);
}

std::string result_home(const Stage& stage) {
  if (stage.result_in_output) return "output";
  if (stage.result_home.place == Place::file) return "scratch";
  return stage.result_home.is_cpu() ? "host" : stage.result_home.name();
}

Json stage_json(const Outline& outline, const Stage& stage) {
  Json loops = Json::array();
  for (const Loop& loop : stage.tiling.loops) {
    loops.push_back({{"label", label_name(outline, loop.label)},
                     {"extent", loop.extent},
                     {"block", loop.block},
                     {"summed", count_of(loops) >= stage.tiling.output_loops}});
  }
  return {{"steps", stage.steps},
          {"loops", loops},
          {"iterations", stage.tiling.iterations()},
          {"devices", stage.cost.devices},
          {"result_labels", label_names(outline, stage.result_labels)},
          {"result_home", result_home(stage)},
          {"working_bytes", stage_bytes(stage)},
          {"flops", std::round(stage.cost.flops)},
          {"estimated_seconds", stage.cost.seconds}};
}

std::string stage_text(const Outline& outline, const Stage& stage, int number) {
  std::string text = concat("stage ", number, ": ", counted(stage.steps, "step"), " -> [",
                            join(label_names(outline, stage.result_labels), " "), "] in ",
                            result_home(stage), "\n");
  int position = 0;
  for (const Loop& loop : stage.tiling.loops) {
    text += concat(position++ < stage.tiling.output_loops ? "  for each " : "  sum over ",
                   label_name(outline, loop.label), ": ", loop.count(), " blocks of ", loop.block,
                   " (extent ", loop.extent, ")\n");
  }
  return concat(text, "  ", format_bytes(stage_bytes(stage)), " of working memory, ",
                format_number(stage.cost.flops), " flops, ", format_bytes(stage.cost.bytes_in),
                " loaded, ", format_bytes(stage.cost.bytes_out), " stored, about ",
                format_seconds(stage.cost.seconds), "\n");
}

std::string row(std::string_view title, const std::string& value) {
  std::string line(title);
  line.resize(16, ' ');
  return concat(line, value, "\n");
}

std::string memory_text(const Outline& outline, double peak, Index budget) {
  if (!outline.budgeted || budget >= size_limit) return format_bytes(peak);
  return concat(format_bytes(peak), " of ", format_bytes(budget));
}

}  // namespace

Labels sliced_labels(const Outline& outline) {
  if (outline.job.keeps_slices) return outline.tree.sliced;
  // Those with blocks of 1 in a stage that holds the whole tree. Any after it only sum or copy.
  const auto multiplies = [](const Stage& stage) {
    return std::ranges::count(stage.ops, EINFOLD_PRODUCT, &Op::operation) > 0;
  };
  const auto& stages = outline.program.stages;
  Labels sliced;
  if (stages.empty() || std::any_of(stages.begin() + 1, stages.end(), multiplies)) return sliced;
  for (const Loop& loop : stages.front().tiling.loops) {
    if (loop.block == 1) sliced.push_back(loop.label);
  }
  return sliced;
}

Report planned_report(std::shared_ptr<const Outline> outline) {
  const Program& program = outline->program;
  Report report;
  report.peak_device_bytes = static_cast<double>(program.device_bytes());
  report.peak_host_bytes = static_cast<double>(program.host_bytes());
  for (const Stage& stage : program.stages) {
    report.flops += std::round(stage.cost.flops);
    double& peak = program.on_cpu() ? report.peak_host_bytes : report.peak_device_bytes;
    peak = std::max(peak, stage_bytes(stage));
    if (program.on_cpu()) continue;
    report.bytes_to_device += std::round(stage.cost.bytes_in);
    report.bytes_from_device += std::round(stage.cost.bytes_out);
  }
  report.outline = std::move(outline);
  return report;
}

std::string Report::json() const {
  if (!outline) return summary ? summary->json : "{}";
  Json stages = Json::array();
  for (const Stage& stage : outline->program.stages) stages.push_back(stage_json(*outline, stage));
  const Labels sliced = sliced_labels(*outline);
  Json members{{"ssa_path", outline->tree.pairs},
               {"sliced", label_names(*outline, sliced)},
               {"slices", outline->job.expression.volume(sliced)},
               {"largest_intermediate",
                largest_result(outline->job.expression, {outline->tree.pairs, sliced})},
               {"flops", flops},
               {"peak_device_bytes", peak_device_bytes},
               {"peak_host_bytes", peak_host_bytes},
               {"scratch_bytes", outline->program.rest(Rest::scratch)},
               {"bytes_to_device", bytes_to_device},
               {"bytes_from_device", bytes_from_device},
               {"devices", device_names(*outline)},
               {"ranks", 1},
               {"estimated_seconds", estimated_seconds(*outline)},
               {"stages", stages}};
  if (seconds) members["seconds"] = *seconds;
  if (exponent) members["exponent"] = *exponent;
  return format_json(members);
}

std::string Report::text() const {
  if (!outline) return summary ? summary->text : "";
  const Program& program = outline->program;
  const Machine& machine = outline->machine;
  std::string text = concat(counted(count_of(outline->job.operands), "operand"), " -> ",
                            name_of(outline->job.output.dtype), " of shape ",
                            format_shape(outline->job.expression.output_shape()), ", on ",
                            join(device_names(*outline), ", "), "\n\n");
  for (int i = 0; i < count_of(program.stages); ++i) {
    text += stage_text(*outline, program.stages[i], i + 1);
  }
  text += "\n";
  if (!program.on_cpu()) {
    text += row("device memory", memory_text(*outline, peak_device_bytes, machine.device_budget));
  }
  text += row("host memory", memory_text(*outline, peak_host_bytes, machine.host_budget));
  const Index scratch = program.rest(Rest::scratch);
  text += row("scratch",
              scratch == 0 ? "none" : concat(format_bytes(scratch), " in ", program.scratch));
  if (const Labels sliced = sliced_labels(*outline); !sliced.empty()) {
    text += row("slices", concat(format_number(outline->job.expression.volume(sliced), 15),
                                 ", over ", join(label_names(*outline, sliced), " ")));
  }
  text += row("flops", format_number(flops));
  if (!program.on_cpu()) {
    text += row("traffic", concat(format_bytes(bytes_to_device), " to the devices, ",
                                  format_bytes(bytes_from_device), " back"));
  }
  text += row("estimated time", format_seconds(estimated_seconds(*outline)));
  if (seconds) text += row("measured time", format_seconds(*seconds));
  if (!outline->budgeted) {
    text += "\nThis is the job in core. Give --device-memory or --host-memory to see it tiled.\n";
  }
  return text;
}

}  // namespace einfold
