#include "contract/spread/spread_report.h"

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

JsonMembers phase_json(const SpreadJob& job, const Phase& phase) {
  std::vector<JsonMembers> cuts;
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

Labels spread_sliced_labels(Group& group, const RankPlan& plan) {
  const SpreadJob& job = plan.job();
  const Spread& spread = plan.spread();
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

Report spread_report(Group& group, const RankPlan& plan, const Labels& sliced, const Usage& own,
                     std::optional<bool> is_gpu_aware) {
  const SpreadJob& job = plan.job();
  const Spread& spread = plan.spread();
  std::vector<JsonMembers> phases;
  std::string text;
  for (const Phase& phase : spread.phases) {
    phases.push_back(phase_json(job, phase));
    text += phase_text(job, phase, count_of(phases));
  }
  JsonMembers members = slice_members(job.job, {spread.tree.pairs, sliced});
  members.emplace_back("passes", phases);
  if (is_gpu_aware) members.emplace_back("gpu_aware_mpi", *is_gpu_aware);
  Report::Outline outline{
      .title = title_of(job.job),
      .usage = own,
      .budgets = Budgets::of(plan.setup().machine),
      .ssa_path = spread.tree.pairs,
      .sliced = names_in(job, sliced),
      .details = std::make_shared<const ReportDetails>(std::move(members), text + "\n")};
  gather_outline(group, job.ranks, outline);
  return make_report(std::move(outline));
}

}  // namespace einfold
