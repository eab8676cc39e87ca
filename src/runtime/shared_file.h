// One .npy file that all ranks write, and that appears whole or not at all.
#pragma once

#include "runtime/box.h"
#include "store/output_file.h"

namespace einfold {

// The constructor, prepare() and commit() are collective. Each rank writes through a SharedPart.
class SharedFile {
 public:
  SharedFile(Group& group, const std::string& path, DType dtype, const Shape& shape);

  const Storage& storage() const { return storage_; }  // of all its elements, in C order
  void prepare();                                      // as PendingFile's
  void commit();

 private:
  bool open_unnamed(const std::string& path);

  Group& group_;
  std::string path_;
  std::optional<OutputFile> pending_;  // on rank 0
  std::optional<File> opened_;         // on the others
  Storage storage_;
  bool is_prepared_ = false;
};

// Opens a file that rank 0 has created. Error messages name the file as `shown`.
File open_shared(const std::string& path, const std::string& shown);

// Collective. Afterwards every rank reads what any rank has written, and may write any page.
void hand_over(Group& group, const File& file);

}  // namespace einfold
