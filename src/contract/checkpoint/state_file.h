// The file that records a run's progress. A header line holds the format's version and a digest of
// the second line, which is JSON. The bytes of any unfinished sums follow.
#pragma once

#include "contract/schedule/program.h"
#include "contract/spread/spread.h"

namespace einfold {

// A phase over ranks counts as a stage here.
struct CheckpointState {
  std::string job_digest{};
  std::string data_digest{};
  Tree tree{};
  bool keeps_slices = false;
  std::vector<std::uint64_t> checksums{};  // of each stage's finished tiles; empty in version 1
  int stage = 0;                           // earlier stages are complete
  // The finished iterations of `stage` on each device, or one count of its finished cells.
  std::vector<Index> done{};

  // Of one process. Version 2 stores the planner's choices and the machine's devices. Version 1
  // stores the whole machine, to plan for again, and the digest that the new program must have.
  std::shared_ptr<const ProgramChoices> choices{};
  Machine machine{};
  std::string program_digest{};
  std::vector<Index> sum_bytes{};  // for each device, the size of its unfinished sum
  std::vector<std::uint64_t> sum_checksums{};
  Index sums_offset = 0;  // in the state file

  // Of ranks.
  SpreadChoices spread{};
  std::vector<int> sides{};  // for each phase, which of two places holds the result

  // With no work done, and no digest of the data.
  static CheckpointState initial(const Job& job, const Tree& tree, size_t stages);
};

struct StateFile {
  std::string folder{};
  bool of_ranks = false;

  std::string path(std::string_view suffix = "state") const;
  bool exists() const;

  // The header line and the JSON line. Empty if there is no file.
  std::string read_lines() const;
  std::string format(const CheckpointState& state, const Job& job) const;

  // Nothing if the lines are damaged. Throws for a later version or for another job.
  std::optional<CheckpointState> parse(const std::string& lines, const Job& job) const;

  // `reason` completes the sentence "the checkpoint in FOLDER ...".
  [[noreturn]] void refuse(std::string_view reason) const;
};

}  // namespace einfold
