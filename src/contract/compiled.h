// One request, planned for this machine, and ready to run on any data of its layouts.
#pragma once

#include <chrono>

#include "contract/request.h"
#include "contract/run/replay.h"
#include "contract/schedule/report.h"

namespace einfold {

struct Call {
  const Subscripts& subscripts;
  const std::vector<Tensor>& operands;
  const Tensor* out;
  const Options& options;
  const std::function<bool()>& should_stop;
  const Schedule* earlier = nullptr;  // a plan for the same shapes, whose tree is to be kept
  Update update = Update::plain;
};

class Compiled {
 public:
  explicit Compiled(const Call& call);

  const Tensor& result() const { return result_; }
  const Report& report() const { return report_; }
  const Schedule& outline() const { return *report_.outline; }
  const Subscripts& subscripts() const { return subscripts_; }
  const Options& options() const { return options_; }
  const std::vector<Tensor>& layouts() const { return layouts_; }

  // It was planned from descriptions, perhaps for devices or budgets that this machine lacks.
  bool is_forecast() const { return forecast_; }

  // Whether it can run on these tensors as it is.
  bool matches(const std::vector<Tensor>& operands, const Tensor& out, Update update) const;

  // Whether the memory that it was planned for is still there.
  bool still_fits() const;

  Report run(const std::vector<Tensor>& operands, const Tensor& out,
             const RunControl& control) const;

  // Runs on bare addresses, if it is brief, and they overlap as was planned: not at all.
  bool try_replay(std::span<const void* const> operands, void* out, const RunControl& control,
                  Report& report) const;

  // It runs on the CPU in so few microseconds that reading the clock would slow it down.
  bool is_instant() const;

  // As try_replay(), with no report.
  bool try_instant(std::span<const void* const> operands, void* out) const;

 private:
  bool are_apart(std::span<const void* const> operands, const void* out) const;
  void check_address(int storage, const void* data) const;
  [[noreturn]] void reject_address(int storage, const void* data) const;
  void finish(Report& report, std::chrono::steady_clock::time_point start) const;

  Subscripts subscripts_;
  Options options_;
  Settings settings_;
  std::vector<Tensor> layouts_;
  Tensor result_;
  bool forecast_ = false;
  Index unallocated_result_ = 0;
  Report report_;

  // For each operand, and last for the output.
  std::vector<Reach> spans_;
  std::vector<std::uintptr_t> alignments_;

  std::optional<Replay> replay_;
};

struct PlanAccess {
  static const Compiled* compiled(const Plan& plan);  // null for a plan over ranks
};

}  // namespace einfold
