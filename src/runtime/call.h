// One call of any engine: its settings, its ranks, its budgets, and the order in which it opens
// tensors, traces, reports and commits its results.
#pragma once

#include "einfold/einfold.hpp"
#include "machine/discover.h"
#include "runtime/open_tensors.h"
#include "runtime/report.h"

namespace einfold {

// What is left of each budget that was given, beside the tensors that a call holds in memory.
struct Remainder {
  std::optional<Index> device{};
  std::optional<Index> host{};
};

class Call {
 public:
  Call(const Options& options, RunControl control)
      : Call(resolve_settings(options), std::move(control)) {}
  Call(std::shared_ptr<const Settings> settings, RunControl control)
      : settings_(std::move(settings)), control_(std::move(control)) {}

  // For work within this call, which gets no report file, and whose options have been checked.
  Call nested(std::shared_ptr<const Settings> settings, void* stream = nullptr) const;
  bool is_nested() const { return is_nested_; }

  const Settings& settings() const { return *settings_; }
  const std::shared_ptr<const Settings>& shared_settings() const { return settings_; }
  const RunControl& control() const { return control_; }

  // Whether the call has several ranks, a tensor that is a rank's block, or the option --ranks.
  bool wants_ranks(std::span<const Tensor> operands, std::span<const Tensor> results) const;
  // Runs `work` with the ranks of the option comm, or with this process alone. An error on one rank
  // stops all ranks and is thrown on all. A plan passes its own group as `known`.
  void together(const std::function<void(Group&)>& work, std::shared_ptr<Group> known = nullptr);
  const std::shared_ptr<Group>& group() const { return group_; }  // null until together()

  void check_is_no_forecast() const;

  // Does the work under a trace, times it, and writes its report. The results that the work has
  // opened are committed last, so that any failure leaves older files as they were.
  Report run(std::string_view name, std::span<const Tensor> operands,
             std::span<const Tensor> results,
             const std::function<Report(OpenTensors&)>& work) const;

 private:
  std::shared_ptr<const Settings> settings_;
  RunControl control_;
  std::shared_ptr<Group> group_;
  bool is_nested_ = false;
  double start_ = clock_seconds();
};

// The input of discover_machine(): the tensors' GPU, their stores' chunks, and the cached bytes.
Demand demand_of(std::span<const Tensor> operands, std::span<const Tensor> results);

// The settings for nested work: `options` with the budgets cut to the remainder. `local` are this
// rank's settings. With a group it is collective, and all ranks get the least of their remainders.
std::shared_ptr<const Settings> narrowed(Options options, const Settings& local,
                                         const Remainder& left, Group* group);

void write_report(const Report& report, const std::string& path);

}  // namespace einfold
