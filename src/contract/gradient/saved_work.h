// The checkpoint of a gradient. Each rank has a data file, and a state file that is replaced
// atomically and says which regions of the data are finished.
#pragma once

#include "contract/gradient/sweep.h"
#include "store/storage.h"

namespace einfold::gradient {

struct SavedState {
  struct Region {
    Index offset;
    Index bytes;
    std::uint64_t checksum;
  };

  Nest nest{};
  std::string steps{};            // a digest of the separate steps, or empty for a sweep in core
  Index done = 0;                 // iterations of a sweep
  std::vector<Region> regions{};  // a sweep's totals, or the result of each finished step
};

class SavedWork {
 public:
  // Locks this rank's files against other runs. Throws if they belong to another job.
  SavedWork(std::string folder, int rank, const Task& task);

  // The state's text, for the other ranks to parse(). Empty if there is no sound one.
  const std::string& text() const { return text_; }
  std::optional<SavedState> parse(const std::string& text) const;

  // The state without its damaged regions, and those that follow them. Throws if it is of other
  // data.
  std::optional<SavedState> resume(const CallTensors& tensors, std::span<const Storage> storages,
                                   int threads, const std::function<bool()>& should_stop);

  const File& data() const { return data_; }
  SavedState::Region region(Index offset, Index bytes) const;
  void commit(const SavedState& state) const;
  void remove() const;

  // `reason` completes the sentence "the checkpoint in FOLDER ...".
  [[noreturn]] void refuse(std::string_view reason) const;
  void warn_of_redo(std::string_view reason) const;

 private:
  std::string path(std::string_view suffix) const;

  std::string folder_;
  int rank_;
  const Task& task_;
  File data_;
  std::string text_;
  std::string saved_inputs_;  // digests
  std::string inputs_;
  int threads_ = 1;
};

}  // namespace einfold::gradient
