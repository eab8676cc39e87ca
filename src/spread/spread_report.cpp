#include "spread/spread_report.h"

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

Json pass_json(const SpreadJob& job, const Pass& pass) {
  Json::Array cuts;
  for (const Cut& cut : pass.grid.cuts) {
    cuts.emplace_back(Json::Object{{"label", name_in(job, cut.label)},
                                   {"ways", cut.ways()},
                                   {"rounds", cut.rounds},
                                   {"summed", !has(pass.target.labels, cut.label)}});
  }
  return Json::Object{{"steps", pass.tree.pairs.size()},
                      {"cuts", cuts},
                      {"cells", pass.grid.cells()},
                      {"result_labels", Json::array_of(names_in(job, pass.target.labels))},
                      {"result_layout", layout_name(pass.target.layout)},
                      {"network_seconds", pass.network_seconds}};
}

std::string pass_text(const SpreadJob& job, const Pass& pass, int number) {
  std::string text = concat("pass ", number, ": ", counted(count_of(pass.tree.pairs), "step"),
                            " -> [", join(names_in(job, pass.target.labels), " "), "] ",
                            layout_name(pass.target.layout), "\n");
  for (const Cut& cut : pass.grid.cuts) {
    text += concat(has(pass.target.labels, cut.label) ? "  for each " : "  sum over ",
                   name_in(job, cut.label), ": ", counted(cut.ways(), "way"), " of ",
                   counted(cut.rounds, "round"), " (extent ", cut.edges.back(), ")\n");
  }
  return concat(text, "  ", counted(pass.grid.cells(), "cell"), " on ",
                counted(std::min<Index>(pass.grid.active, pass.grid.cells()), "rank"),
                ", each of which sends about ", format_bytes(pass.bytes_sent), "\n");
}

}  // namespace

Labels spread_sliced_labels(Group& group, const SpreadJob& job, const Spread& spread,
                            const RankPlan& plan) {
  if (job.job.keeps_slices) return spread.tree.sliced;
  if (spread.passes.size() != 1) return {};
  std::string own;
  if (const Report::Outline* local = plan.costliest_plan()) {
    for (const Label label : sliced_labels(*local))
      own += local->job.expression.names[label] + '\0';
  }
  const std::vector<std::string> names = split(group.broadcast_text(own, 0), '\0');
  const Shape cell = spread.passes.front().grid.largest_cell(job.extents());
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
  Json::Array path;
  for (const auto& pair : spread.tree.pairs) path.push_back(Json::array_of(pair));
  Json::Array passes;
  for (const Pass& pass : spread.passes) {
    passes.push_back(pass_json(job, pass));
    text += pass_text(job, pass, count_of(passes));
  }
  text += concat("\nestimated time  ", format_seconds(estimate), "\n");
  Json::Object members{
      {"ssa_path", path},
      {"sliced", Json::array_of(names_in(job, sliced))},
      {"slices", expression.volume(sliced)},
      {"largest_intermediate", largest_result(expression, {spread.tree.pairs, sliced})},
      {"estimated_seconds", estimate},
      {"passes", passes}};
  members.insert(members.end(), figures.more.begin(), figures.more.end());
  return tally(group, job.ranks, figures.own, plan.site().machine, plan.devices(),
               std::move(members), std::move(text), figures.seconds);
}

}  // namespace einfold
