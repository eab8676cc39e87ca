#include "runtime/side_files.h"

#include "base/errors.h"
#include "store/formats.h"
#include "store/pending_file.h"

namespace einfold {

void check_side_files(const Settings& settings, std::span<const Tensor> operands,
                      std::span<const Tensor> results) {
  const auto check = [&](std::string_view option, const std::string& path) {
    if (path.empty()) return;
    const auto keep_off = [&](const std::string& other, std::string_view owner) {
      if (other.empty() || !same_place(path, other)) return;
      fail_value(option, " ", path, " is also ", owner, ". Name another file.");
    };
    for (const Tensor& operand : operands) {
      if (operand.place == Place::file) keep_off(split_array_name(operand.path).file, "an input");
    }
    for (const Tensor& result : results) keep_off(result.path, "an output");
    if (option == "--report") keep_off(settings.trace_path, "the --trace");
  };
  check("--report", settings.report_path);
  check("--trace", settings.trace_path);
}

void probe_report_file(const Settings& settings) {
  if (!settings.report_path.empty()) const PendingFile is_writable(settings.report_path);
}

}  // namespace einfold
