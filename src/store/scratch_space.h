// Room in the scratch folder, for any number of tensors.
#pragma once

#include <memory>

#include "store/file.h"

namespace einfold {

// Has a file of its own, which any file system frees at once. When descriptors are scarce, it is a
// range of the folder's latest file instead.
class ScratchSpace {
 public:
  ScratchSpace(const std::string& folder, Index bytes);
  ScratchSpace(const ScratchSpace&) = delete;
  ScratchSpace& operator=(const ScratchSpace&) = delete;
  ~ScratchSpace();

  const File& file() const;
  Index offset() const { return offset_; }

 private:
  struct SharedScratch;

  void release();

  std::shared_ptr<SharedScratch> shared_;
  Index offset_ = 0;
};

}  // namespace einfold
