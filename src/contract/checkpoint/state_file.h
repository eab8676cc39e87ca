// What the checkpoints of one process and of ranks share: the file that says how far a run has
// come. It has a line with the format's version and a digest of the next, and a line of JSON.
#pragma once

#include <functional>
#include <limits>

#include "base/json.h"
#include "contract/schedule/job.h"
#include "path/tree.h"
#include "store/file.h"

namespace einfold {

struct SavedRun {
  std::string job_digest{};
  std::string data_digest{};
  Tree tree{};
  bool keeps_slices = false;

  // For each stage or phase, that of the tiles which are done. Version 1 has none.
  std::vector<std::uint64_t> checksums{};
};

struct StateFile {
  std::string folder{};
  bool of_ranks = false;

  std::string path() const;
  std::string data_path() const;
  bool exists() const;

  // Makes the folder, and opens its data file for this process alone.
  File take_data_file() const;

  // Replaces the state as a whole. `append` may add to the lines.
  void write(const std::string& lines, const std::function<void(const File&)>& append = {}) const;
  void remove() const;  // the data too

  // The two lines, with `own` among the members of the second.
  std::string format(const SavedRun& run, const Json& own) const;

  // False if the lines are damaged. Throws if they are of a later version, or of another job.
  bool parse(const std::string& lines, const Job& job, SavedRun& run,
             const std::function<void(const Json& members, int version)>& read_own) const;

  // Both go on from "the checkpoint in FOLDER".
  [[noreturn]] void refuse(std::string_view reason) const;
  void warn_of_redo(std::string_view reason, std::string_view redone = "all the work") const;
};

// Its first two lines, or what it has of them.
std::string read_state_lines(const File& file);

// For `read_own`. These three end the parse unless the value is as it should be.
void require_sound(bool holds);
Index number_in(const Json& value, Index least = 0, Index most = size_limit);
std::vector<Index> numbers_in(const Json& list, Index least, Index most);

template <class T>
std::vector<T> numbers_in(const Json& list, Index most = std::numeric_limits<Index>::max()) {
  const std::vector<Index> all =
      numbers_in(list, std::is_signed_v<T> ? 0 : std::numeric_limits<Index>::min(), most);
  return {all.begin(), all.end()};
}

}  // namespace einfold
