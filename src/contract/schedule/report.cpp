#include "contract/schedule/report.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/text.h"

namespace einfold {
namespace {

std::string label_name(const Schedule& schedule, Label label) {
  const auto& names = schedule.job.expression.names;
  return label < count_of(names) ? names[label] : "(device)";
}

std::vector<std::string> label_names(const Schedule& schedule, const Labels& labels) {
  std::vector<std::string> names;
  for (const Label label : labels) names.push_back(label_name(schedule, label));
  return names;
}

// As largest_result(), but a semi-sparse value has only its fibres.
double largest_with_chains(const Job& job, const Tree& tree) {
  Shape slice = job.expression.extents;
  for (const Label label : tree.sliced) slice[label] = 1;
  double largest = 0;
  for (const Value& value : whole_piece_unarranged(job, tree, false)) {
    if (value.operation != EINFOLD_PRODUCT) continue;
    const double row = volume_in(slice, std::span(value.labels).subspan(value.sparse_labels));
    largest = std::max(largest, std::min(volume_in(slice, value.labels),
                                         value.is_sparse() ? value.fibres * row : row));
  }
  return largest;
}

double stage_bytes(const Stage& stage) {
  return stage.ops.empty() ? stage.cost.memory : static_cast<double>(stage.arena_bytes);
}

double visited_iterations(const Stage& stage) {
  const Tiling& tiling = stage.tiling;
  return stage.ordered.visited_units(tiling) *
         tiling.positions(tiling.output_loops, count_of(tiling.loops));
}

std::string result_home(const Stage& stage) {
  if (stage.result_in_output) return "output";
  if (stage.result_home.place == Place::file) return "scratch";
  if (stage.result_home.ordinal == DeviceId::several) return "devices";
  return stage.result_home.is_cpu() ? "host" : stage.result_home.name();
}

JsonMembers stage_json(const Schedule& schedule, const Stage& stage) {
  std::vector<JsonMembers> loops;
  for (const Loop& loop : stage.tiling.loops) {
    loops.push_back({{"label", label_name(schedule, loop.label)},
                     {"extent", loop.extent},
                     {"block", loop.block},
                     {"summed", count_of(loops) >= stage.tiling.output_loops}});
  }
  return {{"steps", stage.steps},
          {"loops", loops},
          {"iterations", visited_iterations(stage)},
          {"devices", stage.cost.devices},
          {"result_labels", label_names(schedule, stage.result_labels)},
          {"result_home", result_home(stage)},
          {"working_bytes", stage_bytes(stage)},
          {"flops", std::round(stage.cost.flops)},
          {"estimated_seconds", stage.cost.seconds}};
}

std::string stage_text(const Schedule& schedule, const Stage& stage, int number) {
  std::string text = concat("stage ", number, ": ", counted(stage.steps, "step"), " -> [",
                            join(label_names(schedule, stage.result_labels), " "), "] in ",
                            result_home(stage), "\n");
  int position = 0;
  for (const Loop& loop : stage.tiling.loops) {
    text += concat(position++ < stage.tiling.output_loops ? "  for each " : "  sum over ",
                   label_name(schedule, loop.label), ": ", loop.count(), " blocks of ", loop.block,
                   " (extent ", loop.extent, ")\n");
  }
  if (!stage.ordered.empty()) {
    text += concat("  only the ", format_number(stage.ordered.visited_units(stage.tiling), 15),
                   " distinct tiles of ", format_number(stage.tiling.units(), 15), "\n");
  }
  for (const Op& op : stage.ops) {
    if (op.kind != OpKind::chain) continue;
    text += concat("  ", counted(count_of(op.chain.levels), "step"),
                   " along the fibres of operand ", op.a.storage, "\n");
  }
  return concat(text, "  ", format_bytes(stage_bytes(stage)), " of working memory, ",
                format_number(stage.cost.flops), " flops, ", format_bytes(stage.cost.bytes_in),
                " loaded, ", format_bytes(stage.cost.bytes_out), " stored, ",
                stage.cost.bytes_between > 0
                    ? format_bytes(stage.cost.bytes_between) + " between GPUs, "
                    : "",
                "about ", format_seconds(stage.cost.seconds), "\n");
}

class ScheduleDetails : public ReportDetails {
 public:
  explicit ScheduleDetails(std::shared_ptr<const Schedule> schedule)
      : schedule_(std::move(schedule)) {}
  explicit ScheduleDetails(std::function<Schedule()> compile) : compile_(std::move(compile)) {}

  const Schedule& schedule() const {
    if (!compile_) return *schedule_;
    const std::scoped_lock lock(mutex_);
    if (!schedule_) schedule_ = std::make_shared<const Schedule>(compile_());
    return *schedule_;
  }

  JsonMembers members() const override {
    const Schedule& planned = schedule();
    std::vector<JsonMembers> stages;
    for (const Stage& stage : planned.program.stages) stages.push_back(stage_json(planned, stage));
    JsonMembers all = slice_members(planned.job, {planned.tree.pairs, sliced_labels(planned)});
    all.emplace_back("stages", stages);
    return all;
  }

  std::string text() const override {
    const Schedule& planned = schedule();
    const Program& program = planned.program;
    std::string text;
    for (int i = 0; i < count_of(program.stages); ++i)
      text += stage_text(planned, program.stages[i], i + 1);
    if (!planned.budgeted) {
      text += "\nThis is the job in core. Give --device-memory or --host-memory to see it tiled.\n";
    }
    text += "\n";
    if (const Labels sliced = sliced_labels(planned); !sliced.empty()) {
      text += report_row("slices", concat(format_number(planned.job.expression.volume(sliced), 15),
                                          ", over ", join(label_names(planned, sliced), " ")));
    }
    return program.rest(Tier::scratch) == 0 ? text
                                            : text + report_row("scratch folder", program.scratch);
  }

 private:
  std::function<Schedule()> compile_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Schedule> schedule_;
};

}  // namespace

Labels sliced_labels(const Schedule& schedule) {
  if (schedule.job.keeps_slices) return schedule.tree.sliced;
  // Labels with blocks of 1 count as sliced, if the first stage holds all the tree's products.
  const auto multiplies = [](const Stage& stage) {
    return std::ranges::count(stage.ops, EINFOLD_PRODUCT, &Op::operation) > 0;
  };
  const auto& stages = schedule.program.stages;
  Labels sliced;
  if (stages.empty() || std::any_of(stages.begin() + 1, stages.end(), multiplies)) return sliced;
  for (const Loop& loop : stages.front().tiling.loops) {
    if (loop.block == 1) sliced.push_back(loop.label);
  }
  return sliced;
}

Usage planned_usage(const Schedule& schedule) {
  const Program& program = schedule.program;
  Usage usage{{.peak_device_bytes = static_cast<double>(program.device_bytes()),
               .peak_host_bytes =
                   static_cast<double>(program.host_bytes() + schedule.machine.store_bytes()),
               .scratch_bytes = static_cast<double>(program.rest(Tier::scratch))}};
  for (const DeviceId device : program.devices) usage.devices.push_back(device.name());
  for (const Stage& stage : program.stages) {
    Figures figures{.flops = std::round(stage.cost.flops), .estimated_seconds = stage.cost.seconds};
    (program.on_cpu() ? figures.peak_host_bytes : figures.peak_device_bytes) = stage_bytes(stage);
    if (!program.on_cpu()) {
      figures.bytes_to_device = std::round(stage.cost.bytes_in);
      figures.bytes_from_device = std::round(stage.cost.bytes_out);
      figures.bytes_between_devices = std::round(stage.cost.bytes_between);
    }
    usage.Figures::add(figures);
  }
  return usage;
}

Report planned_report(std::shared_ptr<const Schedule> schedule) {
  return make_report({.title = title_of(schedule->job),
                      .usage = planned_usage(*schedule),
                      .budgets = schedule->budgeted ? Budgets::of(schedule->machine) : Budgets{},
                      .ssa_path = schedule->tree.pairs,
                      .sliced = label_names(*schedule, sliced_labels(*schedule)),
                      .details = std::make_shared<const ScheduleDetails>(std::move(schedule))});
}

Report deferred_report(Report::Outline outline, std::function<Schedule()> compile) {
  outline.details = std::make_shared<const ScheduleDetails>(std::move(compile));
  return make_report(std::move(outline));
}

const Schedule& schedule_of(const Report& report) {
  return dynamic_cast<const ScheduleDetails&>(*report.outline->details).schedule();
}

std::string title_of(int operands, DType dtype, const Shape& shape) {
  return concat(counted(operands, "operand"), " -> ", name_of(dtype), " of shape ",
                format_shape(shape));
}

std::string title_of(const Job& job) {
  return title_of(count_of(job.operands), job.output.dtype, job.expression.output_shape());
}

JsonMembers slice_members(const Job& job, const Tree& tree) {
  return {{"slices", job.expression.volume(tree.sliced)},
          {"largest_intermediate", job.chain_steps.empty() ? largest_result(job.expression, tree)
                                                           : largest_with_chains(job, tree)}};
}

}  // namespace einfold
