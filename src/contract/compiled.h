// One request, planned for this machine, and ready to run on any data of its layouts.
#pragma once

#include "contract/request.h"
#include "contract/run/replay.h"
#include "contract/schedule/estimate.h"
#include "runtime/call.h"

namespace einfold {

class CompressedProduct;
class StageCheckpoint;

class Compiled {
 public:
  // Reuses a cached plan if the memory that the plan needs is still available.
  static std::shared_ptr<const Compiled> find_or_make(const Call& call, const Einsum& einsum);
  Compiled(const Call& call, const Einsum& einsum, bool sorts_entries = false);

  const Tensor& result() const { return result_; }
  const Report& report() const { return report_; }
  const Schedule& schedule() const { return is_small() ? schedule_of(report_) : *schedule_; }
  const std::vector<Tensor>& layouts() const { return layouts_; }

  // A small plan is made without the planner. Its schedule() is compiled on first use.
  bool is_small() const { return schedule_ == nullptr; }

  // A forecast is planned without data, perhaps for devices or budgets that this machine lacks.
  bool is_forecast() const { return forecast_; }

  // Whether the plan can run on these tensors without being compiled again.
  bool matches(const std::vector<Tensor>& operands, const Tensor& out, Update update) const;

  Report run(const Call& call, const std::vector<Tensor>& operands, const Tensor& out) const;

  // Runs on raw pointers. False if the plan has no Replay, `control` asks for another kind of
  // update, or the output overlaps an operand.
  bool try_replay(std::span<const void* const> operands, void* out, const RunControl& control,
                  Report& report) const;

  // Whether the plan is so brief, on the CPU, that reading the clock would slow a run noticeably.
  bool is_instant() const;

  // As try_replay(), with no report.
  bool try_instant(std::span<const void* const> operands, void* out) const;

 private:
  void use_planner(const Call& call, const Einsum& einsum);
  bool still_fits() const;  // whether the memory that the plan needs is still available
  bool has_pages_of(const Einsum& einsum) const;
  Report execute(const Call& call, const std::vector<Storage>& storages,
                 std::optional<StageCheckpoint>& checkpoint) const;
  bool are_apart(std::span<const void* const> operands, const void* out) const;
  void check_address(int storage, const void* data) const;
  [[noreturn]] void reject_address(int storage, const void* data) const;

  std::vector<Tensor> layouts_;
  Tensor result_;
  bool forecast_ = false;
  Index unallocated_result_ = 0;
  Update update_;
  std::vector<Overlap> overlaps_;
  std::vector<int> twins_;    // as find_twins() gave them, if the plan relies on equal operands
  std::vector<Pages> pages_;  // which the estimate assumes
  std::shared_ptr<const Schedule> schedule_;
  Report report_;

  struct Footprint {
    Reach span;
    std::uintptr_t alignment;
  };
  std::vector<Footprint> footprints_;  // of each operand, and last of the output

  std::optional<Replay> replay_;

  // A run tries this first. Unless `schedule_` is the planner's, it plans anew if this declines.
  std::shared_ptr<const CompressedProduct> compressed_;
};

}  // namespace einfold
