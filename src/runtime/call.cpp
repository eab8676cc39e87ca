#include "runtime/call.h"

#include <algorithm>

#include "base/errors.h"
#include "machine/node_share.h"
#include "ranks/join.h"
#include "runtime/borrowing.h"
#include "runtime/call_trace.h"
#include "runtime/packed.h"
#include "runtime/sparse_tensors.h"
#include "store/formats.h"
#include "store/pending_file.h"

namespace einfold {
namespace {

// Throws if --report or --trace names an input or an output, or if both name the same file.
void check_side_files(const Settings& settings, std::span<const Tensor> operands,
                      std::span<const Tensor> results) {
  const auto check = [&](std::string_view option, const std::string& path) {
    if (path.empty()) return;
    const auto keep_off = [&](const std::string& other, std::string_view owner) {
      if (other.empty() || !same_place(path, split_array_name(other).file)) return;
      fail_value(option, " ", path, " is also ", owner, ". Name another file.");
    };
    for (const Tensor& operand : operands) keep_off(data_of(operand).path, "an input");
    for (const Tensor& result : results) keep_off(data_of(result).path, "an output");
    if (option == "--report") keep_off(settings.trace_path, "the --trace");
  };
  check("--report", settings.report_path);
  check("--trace", settings.trace_path);
}

// The host reads these elements itself, outside the caller's stream.
void await_structured(std::span<const Tensor> operands, std::span<const Tensor> results,
                      void* stream) {
  std::vector<Storage> storages;
  for (const auto& tensors : {operands, results}) {
    for (const Tensor& tensor : tensors) {
      if (!tensor.symmetry.groups.empty())
        storages.push_back({.device = location_of(data_of(tensor))});
      if (const SparseSource* source = sparse_of(tensor))
        storages.push_back({.device = location_of_entries(*source)});
    }
  }
  await_stream(storages, stream);
}

}  // namespace

Call Call::nested(std::shared_ptr<const Settings> settings, void* stream) const {
  Call inner(std::move(settings), {.stream = stream, .should_stop = control_.should_stop});
  inner.is_nested_ = true;
  return inner;
}

bool Call::wants_ranks(std::span<const Tensor> operands, std::span<const Tensor> results) const {
  return std::ranges::any_of(operands, &Tensor::is_block) ||
         std::ranges::any_of(results, &Tensor::is_block) || settings_->forecast_ranks > 0 ||
         (settings_->comm && join_group(settings_->comm)->size() > 1);
}

void Call::together(const std::function<void(Group&)>& work, std::shared_ptr<Group> known) {
  if (!group_) {
    group_ = known ? std::move(known) : join_group(settings_->comm);
    control_.should_stop = group_->or_alarmed(control_.should_stop);
  }
  group_->together([&] { work(*group_); });
}

void Call::check_is_no_forecast() const {
  if (settings_->forecast_ranks == 0) return;
  fail_value(
      "--ranks only plans, and is only for a dry run. To run, start that many with mpirun or srun, "
      "and use comm.");
}

Report Call::run(std::string_view name, std::span<const Tensor> operands,
                 std::span<const Tensor> results,
                 const std::function<Report(OpenTensors&)>& work) const {
  const Settings& settings = *settings_;
  check_is_no_forecast();
  check_side_files(settings, operands, results);
  const bool reports =
      !is_nested_ && !settings.report_path.empty() && (!group_ || group_->rank() == 0);
  if (reports) const PendingFile is_writable(settings.report_path);

  CallTrace trace(settings.trace_path, name, group_.get());
  OpenTensors tensors(group_.get(), {scratch_folder(settings), size_limit, control_.should_stop});
  await_structured(operands, results, control_.stream);
  Report report = work(tensors);
  tensors.prepare();
  trace.finish();
  const double seconds = clock_seconds() - start_;
  report.seconds = group_ ? std::ranges::max(group_->gather(seconds)) : seconds;
  if (reports) write_report(report, settings.report_path);
  if (group_) group_->roll_call();
  tensors.commit();
  return report;
}

Demand demand_of(std::span<const Tensor> operands, std::span<const Tensor> results) {
  Demand demand{.operand_gpu = first_gpu(operands, results), .cached_bytes = obtainable_bytes};
  demand.sparse_bytes = bytes_of_sparse(operands);
  for (const auto& tensors : {operands, results}) {
    for (const Tensor& tensor : tensors) {
      if (const Store* store = store_of(data_of(tensor))) {
        demand.store_chunk_bytes =
            std::max(demand.store_chunk_bytes.value_or(0), chunk_bytes_of(*store));
      }
    }
  }
  return demand;
}

std::shared_ptr<const Settings> narrowed(Options options, const Settings& local,
                                         const Remainder& left, Group* group) {
  // A budget is for all the ranks that share its memory, and the nested call divides it again.
  const auto set = [&](std::string_view name, const std::optional<Index>& bytes, Tier tier) {
    const Index own = bytes ? *bytes * sharers_of(local, tier) : size_limit;
    const Index least = group != nullptr ? group->least(own) : own;  // even with no budget here
    if (bytes) options.set(name, concat(least));
  };
  set("device-memory", left.device, Tier::device);
  set("host-memory", left.host, Tier::host);
  return resolve_settings(options);
}

void write_report(const Report& report, const std::string& path) {
  write_text_file(path, report.json() + "\n");
}

}  // namespace einfold
