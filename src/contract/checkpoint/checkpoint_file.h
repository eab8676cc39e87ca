// The state of a single-process checkpoint. In the state file, the bytes of any unfinished sums
// follow the header line and the JSON line.
#pragma once

#include "contract/checkpoint/state_file.h"
#include "contract/schedule/program.h"

namespace einfold {

struct CheckpointState : SavedRun {
  // Version 2 stores the planner's choices and the machine's devices. Version 1 stores the whole
  // machine, to plan for again, and the digest that the new program must have.
  std::shared_ptr<const ProgramChoices> choices{};
  Machine machine{};
  std::string program_digest{};

  int stage = 0;                   // earlier stages are complete
  std::vector<Index> done{};       // for each device, its finished iterations of `stage`
  std::vector<Index> sum_bytes{};  // for each device, the size of its unfinished sum
  std::vector<std::uint64_t> sum_checksums{};
};

struct CheckpointFile {
  CheckpointState state;
  File file;
  Index sums_offset;
};

// Nothing if the checkpoint is missing or damaged. Throws if the checkpoint belongs to another job
// or has a later version.
std::optional<CheckpointFile> find_checkpoint(const std::string& folder, const Job& job);

// The state file's header line and JSON line.
std::string format_checkpoint(const CheckpointState& state, const Job& job);

}  // namespace einfold
