// The state of one process's checkpoint. In its file, the bytes of any unfinished sums follow the
// two lines.
#pragma once

#include "contract/checkpoint/state_file.h"
#include "contract/schedule/program.h"

namespace einfold {

struct CheckpointState : SavedRun {
  // Version 2 stores the choices, and of the machine only its devices. Version 1 stores a whole
  // machine for which to plan again, and a digest of the program that this must give.
  std::shared_ptr<const ProgramChoices> choices{};
  Machine machine{};
  std::string program_digest{};

  int stage = 0;                   // those before it are complete
  std::vector<Index> done{};       // for each device, its iterations of that stage
  std::vector<Index> sum_bytes{};  // for each device, those of its unfinished sum
  std::vector<std::uint64_t> sum_checksums{};
};

struct CheckpointFile {
  CheckpointState state;
  File file;
  Index sums_offset;
};

// Nothing if the folder has none, or a damaged one. Throws if it is of another job, or of a later
// version.
std::optional<CheckpointFile> find_checkpoint(const std::string& folder, const Job& job);

// The two lines.
std::string format_checkpoint(const CheckpointState& state, const Job& job);

}  // namespace einfold
