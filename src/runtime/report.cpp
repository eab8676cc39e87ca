#include "runtime/report.h"

#include <cmath>

#include "base/fork_safe_mutex.h"
#include "base/text.h"

namespace einfold {
namespace {

void add_usage(JsonMembers& members, const Usage& usage) {
  for (const auto& [key, value] : {std::pair("flops", usage.flops),
                                   {"peak_device_bytes", usage.peak_device_bytes},
                                   {"peak_host_bytes", usage.peak_host_bytes},
                                   {"scratch_bytes", usage.scratch_bytes},
                                   {"bytes_to_device", usage.bytes_to_device},
                                   {"bytes_from_device", usage.bytes_from_device},
                                   {"bytes_between_devices", usage.bytes_between_devices},
                                   {"bytes_sent", usage.bytes_sent}}) {
    members.emplace_back(key, std::round(value));
  }
  members.emplace_back("devices", usage.devices);
  members.emplace_back("estimated_seconds", usage.estimated_seconds);
}

void add_budgets(JsonMembers& members, const Budgets& budgets) {
  if (budgets.device < size_limit) members.emplace_back("device_budget_bytes", budgets.device);
  if (budgets.host < size_limit) members.emplace_back("host_budget_bytes", budgets.host);
}

}  // namespace

Report make_report(Report::Outline outline) {
  const Usage& usage = outline.usage;
  Report report;
  report.flops = std::round(usage.flops);
  report.peak_device_bytes = usage.peak_device_bytes;
  report.peak_host_bytes = usage.peak_host_bytes;
  report.bytes_to_device = usage.bytes_to_device;
  report.bytes_from_device = usage.bytes_from_device;
  report.bytes_between_devices = usage.bytes_between_devices;
  report.outline = std::make_shared<const Report::Outline>(std::move(outline));
  if (!report.outline->operation.empty() || report.outline->ranks > 0)
    report.summary.outline = report.outline;
  return report;
}

void gather_outline(Group& group, int ranks, Report::Outline& outline) {
  Usage& usage = outline.usage;
  const std::vector<Figures> figures = group.gather<Figures>(usage);
  const std::vector<Budgets> budgets = group.gather(outline.budgets);
  const std::vector<std::string> devices = group.gather_text(join(usage.devices, ","));
  const std::vector<std::string> methods = group.gather_text(join(usage.methods, "\n"));
  usage = {{}, usage.devices};
  for (int rank = 0; rank < ranks; ++rank) usage.Figures::add(figures[rank % group.size()]);
  usage.estimated_seconds =
      std::ranges::max(figures, {}, &Figures::estimated_seconds).estimated_seconds;
  outline.ranks = ranks;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (!methods[rank].empty()) Usage::merge(usage.methods, split(methods[rank], '\n'));
    if (ranks != group.size()) continue;
    outline.per_rank.push_back(
        {group.host_of(rank), {figures[rank], split(devices[rank], ',')}, budgets[rank]});
  }
}

std::string report_row(std::string title, std::string_view value) {
  title.resize(16, ' ');
  return concat(title, value, "\n");
}

std::string Report::json() const {
  if (!outline) return "{}";
  JsonMembers members;
  if (!outline->operation.empty()) {
    members.emplace_back("operation", outline->operation);
    members.emplace_back("methods", outline->usage.methods);
    add_budgets(members, outline->budgets);
  }
  members.emplace_back("ssa_path", outline->ssa_path);
  members.emplace_back("sliced", outline->sliced);
  add_usage(members, outline->usage);
  members.emplace_back("ranks", std::max(outline->ranks, 1));
  if (outline->details) std::ranges::move(outline->details->members(), std::back_inserter(members));
  std::vector<JsonMembers> per_rank;
  for (const auto& [host, usage, budgets] : outline->per_rank) {
    JsonMembers& one =
        per_rank.emplace_back(JsonMembers{{"rank", per_rank.size()}, {"host", host}});
    add_budgets(one, budgets);
    add_usage(one, usage);
  }
  if (!per_rank.empty()) members.emplace_back("per_rank", per_rank);
  if (seconds) members.emplace_back("seconds", *seconds);
  if (exponent) members.emplace_back("exponent", *exponent);
  return JsonText(members).text();
}

std::string Report::text() const {
  if (!outline) return "";
  const Usage& usage = outline->usage;
  const bool has_ranks = outline->ranks > 0;
  std::string text = concat(
      outline->title, ", on ", has_ranks ? counted(outline->ranks, "rank") + "; this one has " : "",
      join(usage.devices, ", "), "\n\n", outline->details ? outline->details->text() : "");
  const auto add_peak = [&](const char* title, double peak, Index budget) {
    text += report_row(
        title, concat(format_bytes(peak), budget < size_limit ? " of " + format_bytes(budget) : "",
                      has_ranks ? " on a rank" : ""));
  };
  const bool on_gpus = std::ranges::any_of(
      usage.devices, [](const std::string& name) { return name != DeviceId{}.name(); });
  if (!usage.methods.empty()) text += report_row("methods", join(usage.methods, "; "));
  if (on_gpus) add_peak("device memory", usage.peak_device_bytes, outline->budgets.device);
  add_peak("host memory", usage.peak_host_bytes, outline->budgets.host);
  text +=
      report_row("scratch", usage.scratch_bytes == 0 ? "none" : format_bytes(usage.scratch_bytes));
  text += report_row("flops", format_number(usage.flops));
  if (on_gpus) {
    text += report_row(
        "traffic",
        concat(format_bytes(usage.bytes_to_device), " to the devices, ",
               format_bytes(usage.bytes_from_device), " back",
               usage.bytes_between_devices > 0
                   ? concat(", ", format_bytes(usage.bytes_between_devices), " between them")
                   : ""));
  }
  if (has_ranks) text += report_row("network", format_bytes(usage.bytes_sent));
  text += report_row("estimated time", format_seconds(usage.estimated_seconds));
  if (seconds) text += report_row("measured time", format_seconds(*seconds));
  return text;
}

const Report::Summary& Report::LazySummary::operator*() const {
  static auto* const mutex = new ForkSafeMutex;
  const std::scoped_lock lock(*mutex);
  Report report;
  report.outline = outline;
  if (!made) made = std::make_shared<const Summary>(Summary{report.json(), report.text()});
  return *made;
}

}  // namespace einfold
