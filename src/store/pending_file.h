// An output file that appears whole or not at all.
#pragma once

#include <string_view>

#include "store/file.h"

namespace einfold {

// Until commit(), whatever is at `path` stays as it was. Where the file system allows, the new file
// has no name until then, so that not even a killed process leaves it behind.
class PendingFile {
 public:
  explicit PendingFile(const std::string& path);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  const File& file() const { return file_; }

  // All of commit() that a full disk can fail. Of several files, prepare all before committing any.
  void prepare();
  void commit();

  // Gives the file a temporary name, by which other processes can open it until commit().
  const std::string& give_name();

 private:
  File create(const std::string& path);

  std::string target_;     // with links resolved, so that a link to the output stays one
  std::string temporary_;  // the name before the rename
  bool named_ = false;
  bool prepared_ = false;
  File file_;
};

void write_text_file(const std::string& path, std::string_view text);

}  // namespace einfold
