// A result on its way to a file. Its elements lie there in C order, and appear whole or not at all.
#pragma once

#include <optional>

#include "store/hdf5_output.h"
#include "store/pending_file.h"

namespace einfold {

// A .npy file, or for a name such as "a.h5:/x" a dataset.
class OutputFile {
 public:
  // Claims the space. Throws for a name that promises a format which is not written.
  OutputFile(const std::string& path, DType dtype, const std::vector<Index>& shape);

  const File& file() const { return npy_ ? npy_->file() : dataset_->file(); }
  Index data_offset() const { return data_offset_; }

  // As PendingFile's.
  const std::string& give_name() { return npy_ ? npy_->give_name() : file().name(); }
  void prepare() { npy_ ? npy_->prepare() : file().flush(); }
  void commit() { npy_ ? npy_->commit() : dataset_->commit(); }

 private:
  std::optional<PendingFile> npy_;
  std::optional<Hdf5Output> dataset_;
  Index data_offset_;
};

}  // namespace einfold
