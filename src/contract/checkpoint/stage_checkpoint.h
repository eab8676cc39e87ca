// The checkpoint of one process. No stage overwrites its inputs, so a portion of a stage can safely
// run twice. The exception is a sum that spans portions, which is kept in the state file.
#pragma once

#include <list>

#include "contract/checkpoint/checkpoint.h"
#include "contract/schedule/report.h"
#include "contract/schedule/shares.h"
#include "einfold/einfold.hpp"

namespace einfold {

class StageCheckpoint : public Checkpoint {
 public:
  // Locks the folder. Throws if the saved work belongs to other inputs. Saved work that is damaged,
  // or whose plan cannot be rebuilt, is dropped with a warning.
  StageCheckpoint(std::shared_ptr<const Schedule> planned, std::span<const Storage> storages,
                  const RunControl& control);

  // The plan with which the checkpoint was begun.
  const std::shared_ptr<const Schedule>& schedule() const { return schedule_; }

  const std::vector<Index>& done() const { return state_.done; }

  // The iterations that a device may run before the next save(). The limit comes from the model,
  // not from a clock, so that sums are rounded alike however often the run is interrupted.
  Index portion_limit(const Shares& shares) const;

  // Records that these portions of the current stage have been run.
  void save(const Shares& shares, std::span<const Portion> portions);

 private:
  void open_storages();
  std::optional<Program> saved_program(const Job& job) const;
  bool resume(const std::function<bool()>& should_stop);
  std::uint64_t saved_checksum(int stage, const std::function<bool()>& should_stop);
  std::uint64_t checksum(int stage, int device, Span iterations) const;
  std::uint64_t idle_checksum(int stage, const Shares& shares) const;
  bool is_sum_intact(int device, Index iteration) const;
  std::uint64_t digest(const StoredTile& tile) const;

  std::shared_ptr<const Schedule> schedule_;

  std::vector<Storage> storages_;  // by storage number; all are in the data file
  std::list<PackedArray> packed_;
  bool has_lost_sum_ = false;
};

}  // namespace einfold
