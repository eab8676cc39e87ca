#include "contract/spread/spread_report.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace einfold {
namespace {

std::string name_in(const SpreadJob& job, Label label) {
  return label < job.unit_label() ? job.job.expression.names[label] : "(slices)";
}

std::vector<std::string> names_in(const SpreadJob& job, const Labels& labels) {
  std::vector<std::string> names;
  for (const Label label : labels) {
    if (label != job.unit_label()) names.push_back(name_in(job, label));
  }
  return names;
}

const char* layout_name(Layout layout) {
  return std::array{"on every rank", "in a file", "in blocks"}.at(static_cast<size_t>(layout));
}

Json phase_json(const SpreadJob& job, const Phase& phase) {
  Json cuts = Json::array();
  for (const Cut& cut : phase.grid.cuts) {
    cuts.push_back({{"label", name_in(job, cut.label)},
                    {"ways", cut.ways()},
                    {"rounds", cut.rounds},
                    {"summed", !has(phase.target.labels, cut.label)}});
  }
  return {{"steps", phase.tree.pairs.size()},
          {"cuts", cuts},
          {"cells", phase.grid.cells()},
          {"result_labels", names_in(job, phase.target.labels)},
          {"result_layout", layout_name(phase.target.layout)},
          {"network_seconds", phase.network_seconds}};
}

std::string phase_text(const SpreadJob& job, const Phase& phase, int number) {
  std::string text = concat("pass ", number, ": ", counted(count_of(phase.tree.pairs), "step"),
                            " -> [", join(names_in(job, phase.target.labels), " "), "] ",
                            layout_name(phase.target.layout), "\n");
  for (const Cut& cut : phase.grid.cuts) {
    text += concat(has(phase.target.labels, cut.label) ? "  for each " : "  sum over ",
                   name_in(job, cut.label), ": ", counted(cut.ways(), "way"), " of ",
                   counted(cut.rounds, "round"), " (extent ", cut.edges.back(), ")\n");
  }
  return concat(text, "  ", counted(phase.grid.cells(), "cell"), " on ",
                counted(std::min<Index>(phase.grid.active, phase.grid.cells()), "rank"),
                ", each of which sends about ", format_bytes(phase.bytes_sent), "\n");
}

}  // namespace

Labels spread_sliced_labels(Group& group, const SpreadJob& job, const Spread& spread,
                            const RankPlan& plan) {
  if (job.job.keeps_slices) return spread.tree.sliced;
  if (spread.phases.size() != 1) return {};
  std::string own;
  if (const Schedule* local = plan.costliest_plan()) {
    for (const Label label : sliced_labels(*local))
      own += local->job.expression.names[label] + '\0';
  }
  const std::vector<std::string> names = split(group.broadcast_text(own, 0), '\0');
  const Shape cell = spread.phases.front().grid.largest_cell(job.extents());
  Labels sliced;
  for (Label label = 0; label < job.unit_label(); ++label) {
    if (cell[label] == 1 || std::ranges::count(names, name_in(job, label)) > 0)
      sliced.push_back(label);
  }
  put_output_first(sliced, job.job.expression);
  return sliced;
}

Report spread_report(Group& group, const SpreadJob& job, const Spread& spread, const RankPlan& plan,
                     const Labels& sliced, SpreadFigures figures) {
  const Expression& expression = job.job.expression;
  const double estimate = std::ranges::max(group.gather(plan.seconds()));
  std::string text =
      concat(counted(count_of(job.operands), "operand"), " -> ", name_of(job.output.dtype),
             " of shape ", format_shape(expression.output_shape()), ", on ",
             counted(job.ranks, "rank"), "; this one has ", join(plan.devices(), ", "), "\n\n");
  Json phases = Json::array();
  for (const Phase& phase : spread.phases) {
    phases.push_back(phase_json(job, phase));
    text += phase_text(job, phase, count_of(phases));
  }
  text += concat("\nestimated time  ", format_seconds(estimate), "\n");
  Json members{{"ssa_path", spread.tree.pairs},
               {"sliced", names_in(job, sliced)},
               {"slices", expression.volume(sliced)},
               {"largest_intermediate", largest_result(expression, {spread.tree.pairs, sliced})},
               {"estimated_seconds", estimate},
               {"passes", phases}};
  if (figures.is_gpu_aware) members["gpu_aware_mpi"] = *figures.is_gpu_aware;
  if (figures.exponent) members["exponent"] = *figures.exponent;
  return tally(group, job.ranks, figures.own, plan.setup().machine, plan.devices(),
               std::move(members), std::move(text), figures.seconds);
}

}  // namespace einfold
