#include "runtime/report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "store/pending_file.h"

namespace einfold {
namespace {

struct Account {
  RankFigures figures;
  Index device_budget;  // 0 on the CPU
  Index host_budget;
};

void add_figures(Json& members, const RankFigures& figures) {
  for (const auto& [key, value] : {std::pair("flops", figures.flops),
                                   {"peak_device_bytes", figures.peak_device_bytes},
                                   {"peak_host_bytes", figures.peak_host_bytes},
                                   {"scratch_bytes", figures.scratch_bytes},
                                   {"bytes_to_device", figures.bytes_to_device},
                                   {"bytes_from_device", figures.bytes_from_device},
                                   {"bytes_sent", figures.bytes_sent}}) {
    members[key] = std::round(value);
  }
}

std::string figures_text(const RankFigures& total, const Machine& machine,
                         std::optional<double> seconds) {
  std::string text;
  const auto row = [&](std::string title, const std::string& value) {
    title.resize(16, ' ');
    text += concat(title, value, "\n");
  };
  const auto of_budget = [](double peak, Index budget) {
    return concat(format_bytes(peak), " of ", format_bytes(budget), " on a rank");
  };
  if (!machine.is_cpu()) {
    row("device memory", of_budget(total.peak_device_bytes, machine.device_budget));
  }
  row("host memory", of_budget(total.peak_host_bytes, machine.host_budget));
  row("scratch", total.scratch_bytes == 0 ? "none" : format_bytes(total.scratch_bytes));
  row("flops", format_number(total.flops));
  row("network", format_bytes(total.bytes_sent));
  if (seconds) row("measured time", format_seconds(*seconds));
  return text;
}

}  // namespace

void RankFigures::add(const RankFigures& later) {
  flops += later.flops;
  peak_device_bytes = std::max(peak_device_bytes, later.peak_device_bytes);
  peak_host_bytes = std::max(peak_host_bytes, later.peak_host_bytes);
  scratch_bytes = std::max(scratch_bytes, later.scratch_bytes);
  bytes_to_device += later.bytes_to_device;
  bytes_from_device += later.bytes_from_device;
  bytes_sent += later.bytes_sent;
}

Report tally(Group& group, int ranks, const RankFigures& own, const Machine& machine,
             std::span<const std::string> devices, Json members, std::string heading,
             std::optional<double> seconds) {
  const std::vector<Account> accounts =
      group.gather(Account{own, machine.is_cpu() ? 0 : machine.device_budget, machine.host_budget});
  const std::vector<std::string> names = group.gather_text(join(devices, ","));
  if (seconds) seconds = std::ranges::max(group.gather(*seconds));
  RankFigures total;
  for (int rank = 0; rank < ranks; ++rank) total.add(accounts[rank % group.size()].figures);
  Json per_rank = Json::array();
  for (int rank = 0; rank < group.size(); ++rank) {
    const Account& account = accounts[rank];
    Json one{{"rank", rank},
             {"host", group.host_of(rank)},
             {"devices", split(names[rank], ',')},
             {"host_budget_bytes", account.host_budget}};
    if (account.device_budget > 0) one["device_budget_bytes"] = account.device_budget;
    add_figures(one, account.figures);
    per_rank.emplace_back(std::move(one));
  }
  add_figures(members, total);
  members["devices"] = devices;
  members["ranks"] = ranks;
  if (ranks == group.size()) members["per_rank"] = std::move(per_rank);
  if (seconds) members["seconds"] = *seconds;

  Report report;
  report.flops = std::round(total.flops);
  report.peak_device_bytes = total.peak_device_bytes;
  report.peak_host_bytes = total.peak_host_bytes;
  report.bytes_to_device = total.bytes_to_device;
  report.bytes_from_device = total.bytes_from_device;
  report.seconds = seconds;
  report.summary = std::make_shared<const Report::Summary>(Report::Summary{
      format_json(members), std::move(heading) + figures_text(total, machine, seconds)});
  return report;
}

void write_report(Group& group, const Report& report, const std::string& path) {
  if (group.rank() == 0 && !path.empty()) write_text_file(path, report.json() + "\n");
  group.roll_call();
}

}  // namespace einfold
