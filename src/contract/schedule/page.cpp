#include "contract/schedule/page.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "contract/schedule/chart.h"
#include "contract/schedule/report.h"

namespace einfold {
namespace {

constexpr std::string_view page_head = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width"><title>einfold plan</title>
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin: 2rem 0 .2rem; font-size: 1.15rem; }
p { margin: .2rem 0 .6rem; opacity: .75; }
pre { overflow: auto; max-height: 24rem; padding: .8rem; background: #8881; font-size: 13px; }
svg { width: 100%; font-size: 12px; fill: currentColor; }
.tick { text-anchor: end; dominant-baseline: middle; }
.leaf { text-anchor: middle; }
.grid { stroke: #8884; }
.edge { stroke: #888a; fill: none; }
rect { shape-rendering: crispEdges; }
.s0 { fill: #3b7dd8; } .s1 { fill: #e39b2d; }
g:hover rect, circle:hover { fill: #c22; }
table { border-collapse: collapse; width: 100%; font-size: 13px; }
th, td { padding: .15rem .6rem; border-bottom: 1px solid #8884; text-align: right; white-space: nowrap; }
th:last-child, td:last-child { text-align: left; white-space: normal; overflow-wrap: anywhere; }
</style></head>
)";

// With more operands than this, their names would overlap under the tree.
constexpr int max_named_leaves = 16;
constexpr int max_leaf_characters = 8;

class Page {
 public:
  Page(const Report& report, std::span<const std::string> files)
      : report_(report),
        schedule_(schedule_of(report)),
        files_(files),
        whole_(whole_piece_unarranged(schedule_.job, schedule_.tree, false)),
        stages_(schedule_.program.stages),
        costs_(whole_.size()) {
    for (Stage& stage : stages_) {
      if (stage.profile.empty()) {  // sketch() leaves the profile empty
        const Job& job = schedule_.job;
        const Problem problem{whole_, job.expression.extents, schedule_.machine, job.work_type, {}};
        stage.profile = TilingModel(problem).profile(stage.tiling);
      }
      for (const StepCost& step : stage.profile) {
        if (step.number >= count_of(costs_) || costs_[step.number].bytes > 0) continue;
        costs_[step.number] = step;
        highest_flops_ = std::max(highest_flops_, step.flops);
      }
    }
    for (const Value& value : whole_) {
      names_.push_back(value.is_input() ? operand_name(value) : concat("step ", ++steps_));
    }
  }

  std::string format() const {
    Markup body = text_element("h1", "einfold plan");
    body += text_element("pre", report_.text());
    const auto section = [&](const char* title, const char* note, const Markup& content) {
      for (const Markup& part : {text_element("h2", title), text_element("p", note), content}) {
        body += part;
        body.source += "\n";
      }
    };
    section("Tree",
            "Operands are at the bottom. A thicker line carries a larger tensor, and a larger, "
            "redder dot costs more. Point at one for its figures.",
            tree());
    section("Cost of each step", "Flops, over all slices and tiles.", cost_chart());
    section("Memory over time",
            "Working memory in blue, and what rests between stages in orange. A stage shows one "
            "pass through its steps, each as wide as its share of the modelled time.",
            memory_chart());
    section("Steps", "A result's size is that of one slice or tile.", table());
    return concat(page_head, element("body", {}, body).source, "</html>\n");
  }

 private:
  std::string operand_name(const Value& value) const {
    const int operand = value.home ? value.home->storage : 0;
    const bool has_file = operand < count_of(files_) && !files_[operand].empty();
    return has_file ? files_[operand] : concat("operand ", operand);
  }

  std::string labels_of(const Value& value) const {
    std::vector<std::string> names;
    for (const Label label : value.labels) names.push_back(schedule_.job.expression.names[label]);
    return concat("[", join(names, " "), "]");
  }

  std::string formula(const Value& step) const {
    std::vector<std::string> operands;
    for (const int child : {step.left, step.right}) {
      if (child != no_value) operands.push_back(names_[child]);
    }
    return concat(join(operands, " × "), " → ", labels_of(step));
  }

  std::string tip(int number) const {
    if (number >= count_of(whole_)) return "the copy to the output";
    const Value& value = whole_[number];
    if (value.is_input()) return concat(names_[number], " ", labels_of(value));
    return concat(names_[number], ": ", formula(value), "\n", format_number(costs_[number].flops),
                  " flops, ", format_bytes(costs_[number].bytes));
  }

  double bytes_of(const Value& value) const { return schedule_.job.bytes_of(value.labels); }

  Markup dot(const Value& value, double x, double y) const {
    // Three decades below the costliest step, a step no longer matters.
    const double decades = std::log10(costs_[value.number].flops / highest_flops_);
    const double heat = decades > -3 ? 1 + (decades / 3) : 0;
    const double least = whole_.size() < 100 ? 4 : 1.5;
    return element(
        "circle",
        {{"cx", coordinate(x)},
         {"cy", coordinate(y)},
         {"r", coordinate(least + (5 * heat))},
         {"fill", value.is_input() ? "#888"
                                   : concat("hsl(", std::lround(215 + (145 * heat)), " 70% 52%)")}},
        text_element("title", tip(value.number)));
  }

  Markup leaf_name(const Value& value, double x, double y) const {
    const std::string name = labels_of(value);
    std::string_view rest = name;
    for (int i = 0; i < max_leaf_characters && !rest.empty(); ++i) take_utf8(rest);
    return element(
        "text", {{"class", "leaf"}, {"x", coordinate(x)}, {"y", coordinate(y + 18)}},
        text_markup(name.substr(0, name.size() - rest.size()) + (rest.empty() ? "" : "…")));
  }

  Markup tree() const {
    const int leaves = count_of(whole_) - steps_;
    std::vector<double> xs;
    std::vector<int> levels;
    double largest = 2;
    int leaf = 0;
    for (const Value& value : whole_) {
      const int right = value.right == no_value ? value.left : value.right;
      const bool is_leaf = value.left == no_value;
      xs.push_back(is_leaf ? picture_width * (leaf++ + 1) / (std::max(leaves, 1) + 1)
                           : (xs[value.left] + xs[right]) / 2);
      levels.push_back(is_leaf ? 0 : 1 + std::max(levels[value.left], levels[right]));
      largest = std::clamp(costs_[value.number].bytes, largest, 1e300);
    }
    const double height = std::clamp(40.0 * levels.back(), 60.0, 420.0);
    const auto y_of = [&](int i) {
      return 12 + height - (height * levels[i] / std::max(levels.back(), 1));
    };
    Markup edges;
    Markup dots;
    for (const Value& value : whole_) {
      const int i = value.number;
      for (const int child : {value.left, value.right}) {
        if (child == no_value) continue;
        const double bytes =
            whole_[child].is_input() ? bytes_of(whole_[child]) : costs_[child].bytes;
        const double share = std::log(std::clamp(bytes, 1.0, largest)) / std::log(largest);
        edges +=
            element("path", {{"class", "edge"},
                             {"stroke-width", coordinate(0.5 + (4 * share * share))},
                             {"d", concat("M", coordinate(xs[child]), " ", coordinate(y_of(child)),
                                          "V", coordinate(y_of(i)), "H", coordinate(xs[i]))}});
      }
      dots += dot(value, xs[i], y_of(i));
      if (value.is_input() && leaves <= max_named_leaves) dots += leaf_name(value, xs[i], y_of(i));
    }
    return picture(height + 38, edges += dots);
  }

  Markup cost_chart() const {
    std::vector<Bar> bars;
    for (const Value& value : whole_) {
      if (!value.is_input()) bars.push_back({1, {costs_[value.number].flops}, tip(value.number)});
    }
    return bar_chart(bars, {true, [](double flops) { return format_number(flops); }},
                     concat("steps 1 to ", steps_));
  }

  Markup memory_chart() const {
    std::vector<Bar> bars;
    std::vector<double> resting(whole_.size());
    double held = 0;
    double seconds = 0;
    for (const Stage& stage : stages_) {
      const int result = stage.profile.back().number;
      if (!stage.result_in_output && !schedule_.stepwise && resting[result] == 0) {
        held += resting[result] = bytes_of(whole_[result]);
      }
      double freed = 0;
      double computing = 0;
      for (const StepCost& step : stage.profile) computing += step.seconds;
      for (const StepCost& step : stage.profile) {
        bars.push_back({stage.cost.seconds * (step.seconds / computing),
                        {step.live_bytes, held},
                        concat(tip(step.number), "\n", format_bytes(step.live_bytes), " in use")});
        if (step.number >= count_of(whole_)) continue;
        for (const int child : {whole_[step.number].left, whole_[step.number].right}) {
          if (child != no_value) freed += std::exchange(resting[child], 0);
        }
      }
      held -= freed;
      seconds += stage.cost.seconds;
    }
    return bar_chart(bars, {false, [](double bytes) { return format_bytes(bytes); }},
                     concat("0 to ", format_seconds(seconds)));
  }

  Markup table() const {
    const auto row = [](const char* tag, std::initializer_list<std::string> cells) {
      Markup markup;
      for (const std::string& cell : cells) markup += text_element(tag, cell);
      return Markup{element("tr", {}, markup).source + "\n"};
    };
    Markup rows = row("th", {"", "flops", "time", "result", "contraction"});
    for (const Value& value : whole_) {
      const StepCost& cost = costs_[value.number];
      if (value.is_input()) continue;
      rows += row("td", {names_[value.number], format_number(cost.flops),
                         format_seconds(cost.seconds), format_bytes(cost.bytes), formula(value)});
    }
    return element("table", {}, rows);
  }

  const Report& report_;
  const Schedule& schedule_;
  std::span<const std::string> files_;
  Piece whole_;
  std::vector<Stage> stages_;
  std::vector<StepCost> costs_;  // for each value
  std::vector<std::string> names_;
  double highest_flops_ = 1;
  int steps_ = 0;
};

}  // namespace

std::string format_page(const Report& report, std::span<const std::string> files) {
  return Page(report, files).format();
}

}  // namespace einfold
