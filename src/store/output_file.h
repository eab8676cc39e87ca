// A result on its way to a file. Its elements lie there in C order, and appear whole or not at all.
#pragma once

#include "base/dtype.h"
#include "store/pending_file.h"

namespace einfold {

class OutputFile {
 public:
  // Claims the space. Throws for a name that promises a format which is not written.
  OutputFile(const std::string& path, DType dtype, const std::vector<Index>& shape);

  const File& file() const { return pending_.file(); }
  Index data_offset() const { return data_offset_; }

  // As PendingFile's.
  const std::string& give_name() { return pending_.give_name(); }
  void prepare() { pending_.prepare(); }
  void commit() { pending_.commit(); }

 private:
  PendingFile pending_;
  Index data_offset_;
};

}  // namespace einfold
