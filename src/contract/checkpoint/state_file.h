// The file that records a run's progress, for single-process and multi-rank checkpoints alike. A
// header line holds the format's version and a digest of the second line, which is JSON.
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

  // For each stage or phase, the checksum of its finished tiles. Empty in version 1.
  std::vector<std::uint64_t> checksums{};
};

struct StateFile {
  std::string folder{};
  bool of_ranks = false;

  std::string path() const;
  std::string data_path() const;
  bool exists() const;

  // Creates the folder, then opens and locks the data file.
  File take_data_file() const;

  // Replaces the state file atomically. `append` may write more bytes after `lines`.
  void write(const std::string& lines, const std::function<void(const File&)>& append = {}) const;
  void remove() const;  // deletes the data file too

  // The header line and the JSON line, which also gets the members of `own`.
  std::string format(const SavedRun& run, const Json& own) const;

  // False if the lines are damaged. Throws for a later version or for another job.
  bool parse(const std::string& lines, const Job& job, SavedRun& run,
             const std::function<void(const Json& members, int version)>& read_own) const;

  // `reason` completes the sentence "the checkpoint in FOLDER ...".
  [[noreturn]] void refuse(std::string_view reason) const;
  void warn_of_redo(std::string_view reason, std::string_view redone = "all the work") const;
};

// The file's first two lines, or all the text read if the second line never ends.
std::string read_state_lines(const File& file);

// Checks for use in `read_own`. A failed check makes parse() return false.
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
