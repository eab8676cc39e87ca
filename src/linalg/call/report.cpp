#include "linalg/call/report.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text.h"

namespace einfold::linalg {

std::string title_of(const Task& task) {
  return concat(task.name(), " of ", name_of(task.dtype), " of shape ",
                format_shape(task.operands[0].tensor.shape));
}

Report report_of(const Task& task, const Machine& machine, const Usage& usage) {
  Report report;
  report.flops = std::round(usage.flops);
  report.peak_device_bytes = static_cast<double>(usage.device_bytes);
  report.peak_host_bytes = static_cast<double>(usage.host_bytes);
  report.bytes_to_device = usage.bytes_to_device;
  report.bytes_from_device = usage.bytes_from_device;
  Json members{{"operation", std::string(task.name())},
               {"methods", usage.methods},
               {"ssa_path", Json::array()},
               {"sliced", Json::array()},
               {"flops", report.flops},
               {"peak_device_bytes", usage.device_bytes},
               {"peak_host_bytes", usage.host_bytes},
               {"scratch_bytes", usage.scratch_bytes},
               {"bytes_to_device", usage.bytes_to_device},
               {"bytes_from_device", usage.bytes_from_device},
               {"devices", usage.devices},
               {"ranks", 1}};
  const auto add_budget = [&](const char* key, Index bytes) {
    if (bytes < size_limit) members[key] = bytes;
  };
  if (!machine.is_cpu()) add_budget("device_budget_bytes", machine.device_budget);
  add_budget("host_budget_bytes", machine.host_budget);
  std::string text = concat(title_of(task), ", on ", join(usage.devices, ", "), "\n\n");
  const auto row = [&](std::string title, const std::string& value) {
    title.resize(16, ' ');
    text += concat(title, value, "\n");
  };
  row("methods", join(usage.methods, "; "));
  if (!machine.is_cpu()) {
    row("device memory",
        concat(format_bytes(usage.device_bytes), " of ", format_bytes(machine.device_budget)));
    row("traffic", concat(format_bytes(usage.bytes_to_device), " in, ",
                          format_bytes(usage.bytes_from_device), " out"));
  }
  row("host memory",
      concat(format_bytes(usage.host_bytes), " of ", format_bytes(machine.host_budget)));
  row("scratch", usage.scratch_bytes == 0 ? "none" : format_bytes(usage.scratch_bytes));
  row("flops", format_number(usage.flops));
  report.summary =
      std::make_shared<const Report::Summary>(Report::Summary{format_json(members), text});
  return report;
}

Report timed_report(Prepared& call, Usage usage, double seconds) {
  if (!call.report.summary || usage != call.usage) {
    call.report = report_of(call.task, call.machine, usage);
    call.usage = std::move(usage);
  }
  Report report = call.report;
  Report::Summary summary = *report.summary;
  summary.json.insert(summary.json.size() - 1, ", \"seconds\": " + format_json(seconds));
  summary.text += "measured time   " + format_seconds(seconds) + "\n";
  report.summary = std::make_shared<const Report::Summary>(std::move(summary));
  report.seconds = seconds;
  return report;
}

}  // namespace einfold::linalg
