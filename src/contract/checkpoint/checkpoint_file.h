// The file in which a checkpoint says how far its run has come. It has a line with the format's
// version and a digest of the next, a line of JSON, and then the bytes of any unfinished sums.
#pragma once

#include <optional>

#include "machine/machine.h"
#include "path/tree.h"
#include "store/file.h"

namespace einfold {

struct CheckpointState {
  std::string job_digest;
  std::string data_digest;
  std::string program_digest;

  // What the program was compiled from, since free memory and a timed search differ between runs.
  Tree tree;
  bool keeps_slices = false;
  Machine machine;

  int stage = 0;                   // those before it are complete
  std::vector<Index> done{};       // for each device, its iterations of that stage
  std::vector<Index> sum_bytes{};  // for each device, those of its unfinished sum
};

struct CheckpointFile {
  CheckpointState state;
  File file;
  Index sums_offset;
};

std::string checkpoint_path(const std::string& folder);

// Nothing if the folder has none. Throws if it is damaged, or of a later version.
std::optional<CheckpointFile> read_checkpoint(const std::string& folder);

// The two lines.
std::string format_checkpoint(const CheckpointState& state);

[[noreturn]] void refuse_checkpoint(const std::string& folder, std::string_view reason);

}  // namespace einfold
